"""Turns our errors into the Airflow exceptions that decide whether a task is tried again."""

from collections.abc import Iterator
from contextlib import contextmanager

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.provider.compat.sdk import AirflowException, AirflowFailException, Context
from airflow_sqlx.provider.operators.alerts import remember_cause
from airflow_sqlx.warehouse.errors import ActionFailed


@contextmanager
def failing_the_task(context: Context) -> Iterator[None]:
    """Fail the task on a SqlxError, leaving it its retries only if the error may pass."""
    try:
        yield
    except SqlxError as error:
        retryable = isinstance(error, ActionFailed) and error.retryable
        remember_cause(context, error)
        raise (AirflowException if retryable else AirflowFailException)(str(error)) from None
