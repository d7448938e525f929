"""Placeholder DAGs for a project that cannot be loaded."""

import textwrap
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.exceptions import AirflowRescheduleException
from airflow.providers.common.compat.sdk import AirflowFailException
from airflow.sdk import DAG, BaseOperator, Context

from airflow_sqlx.provider.dags.airflow_settings import provider_settings
from airflow_sqlx.provider.dags.manifest import ERRORS_TAG

ERRORS_SUFFIX = "__errors"
_MAX_WAIT = timedelta(hours=1)


class SqlxErrorsOperator(BaseOperator):
    """Fails with a project's errors. With `wait`, it first reschedules itself for up to an hour, to allow a fix."""

    custom_operator_name = "Errors"

    def __init__(self, *, errors: str, wait: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.errors = errors
        self.wait = wait

    def execute(self, context: Context) -> None:
        now = datetime.now(UTC)
        if self.wait and now - (context["ti"].get_first_reschedule_date(context) or now) < _MAX_WAIT:
            self.log.warning("Waiting up to %s for the project to be fixed:\n%s", _MAX_WAIT, self.errors)
            raise AirflowRescheduleException(now + timedelta(seconds=provider_settings().wait_interval))
        raise AirflowFailException(self.errors)


def waiting_dag(dag_id: str, task_id: str, errors: str) -> DAG:
    """Return a DAG whose only task waits for the project to be fixed. Only a worker sees it.

    The worker parses the project again at each reschedule, so the real task runs as soon as the project loads.
    """
    dag = DAG(dag_id)
    SqlxErrorsOperator(task_id=task_id, errors=errors, wait=True, dag=dag)
    return dag


def errors_dag(dag_id: str, errors: str) -> DAG:
    """Return a DAG that shows a project's errors in the UI.

    It has its own DAG id, because under the real one Airflow would remove the tasks of runs in progress.
    """
    as_code = textwrap.indent(errors, "    ")
    dag = DAG(
        dag_id + ERRORS_SUFFIX,
        dag_display_name=f"{dag_id} (cannot be loaded)",
        description=errors.partition("\n")[0][:500],
        doc_md=f"This project has errors. Its DAG comes back when they are fixed.\n\n{as_code}\n",
        tags=[ERRORS_TAG],
    )
    SqlxErrorsOperator(task_id="errors", errors=errors, wait=False, dag=dag, doc_md=dag.doc_md)
    return dag
