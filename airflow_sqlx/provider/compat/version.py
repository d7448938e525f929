"""Which Airflow is installed, and the error for one whose private names have changed."""

from collections.abc import Iterator
from contextlib import contextmanager

from airflow import __version__

from airflow_sqlx.errors import SqlxError

IS_AIRFLOW_2 = __version__.startswith("2.")


@contextmanager
def private_names() -> Iterator[None]:
    """Raise SqlxError if a name that the block takes from Airflow is missing. It is also a decorator."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise SqlxError(
            f"This airflow-sqlx does not work with Airflow {__version__}, which lacks a name that it needs: {error}. "
            "Upgrade airflow-sqlx, or go back to a version of Airflow that its README lists."
        ) from error
