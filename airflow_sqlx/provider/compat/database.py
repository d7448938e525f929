"""Reads DAGs, runs and task instances from Airflow's metadata database, for the page."""

from typing import Any, NamedTuple

from airflow.models import DagModel, DagRun, TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_sqlx.provider.compat.version import IS_AIRFLOW_2


class DagStatus(NamedTuple):
    """Whether a DAG can run."""

    paused: bool
    # Its file is gone, or no longer parses.
    stale: bool


class RunRow(NamedTuple):
    """The state and conf of a DAG run."""

    state: str
    conf: dict[str, Any]


class TaskRow(NamedTuple):
    """A task instance, as Airflow's UI lists it."""

    task_id: str
    display_name: str
    # The name of the operator's class.
    operator: str | None
    # Empty unless the task sets one.
    custom_operator_name: str
    state: str | None


def read_dag_status(dag_id: str) -> DagStatus:
    """Return whether a DAG is paused or stale. The DAG must exist."""
    model: Any = DagModel
    stale = ~model.is_active | model.has_import_errors if IS_AIRFLOW_2 else model.is_stale
    query = select(DagModel.is_paused, stale).filter_by(dag_id=dag_id)
    with create_session() as session:
        return DagStatus(*session.execute(query).one())


def read_newest_run_ids(dag_id: str, limit: int) -> list[str]:
    """Return the ids of a DAG's latest runs, newest first."""
    # Airflow's own listing loads each run's DAG version, which takes seconds for a large DAG.
    query = select(DagRun.run_id).filter_by(dag_id=dag_id).order_by(DagRun.id.desc()).limit(limit)
    with create_session() as session:
        return list(session.scalars(query))


def read_run(dag_id: str, run_id: str) -> RunRow | None:
    """Return a run's state and conf, or None if there is no such run."""
    query = select(DagRun.state, DagRun.conf).filter_by(dag_id=dag_id, run_id=run_id)
    with create_session() as session:
        run = session.execute(query).first()
    return None if run is None else RunRow(run.state, run.conf or {})


def read_task_instances(dag_id: str, run_id: str) -> list[TaskRow]:
    """Return a run's task instances, ordered by task id."""
    query = select(
        TaskInstance.task_id,
        TaskInstance._task_display_property_value.label("display_name"),
        TaskInstance.operator,
        TaskInstance.custom_operator_name,
        TaskInstance.state,
    )
    with create_session() as session:
        rows = session.execute(query.filter_by(dag_id=dag_id, run_id=run_id).order_by(TaskInstance.task_id)).all()
    return [
        TaskRow(row.task_id, row.display_name or row.task_id, row.operator, row.custom_operator_name or "", row.state)
        for row in rows
    ]
