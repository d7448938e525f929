"""Runs a DAG in this process, with no scheduler. Airflow reads its configuration when this module is imported."""

from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, cast

from airflow.dag_processing.dagbag import DagBag
from airflow.sdk import DAG
from airflow.utils.db import initdb


class FinishedRun(NamedTuple):
    """The result of `run_dag_in_process`."""

    succeeded: bool
    # By task id, in the order in which the tasks started.
    xcoms: dict[str, Any]


def create_metadata_database() -> None:
    """Create the tables of Airflow's metadata database."""
    initdb()


def run_dag_in_process(
    dags_folder: Path, dag_id: str, logical_date: datetime, conf: dict[str, Any], *, xcom_key: str
) -> FinishedRun:
    """Parse and run a DAG, and return whether it succeeded and each task's XCom with the key `xcom_key`."""
    dag = cast(DAG, DagBag(dags_folder).dags[dag_id])
    dag_run = dag.test(logical_date=logical_date, run_conf=conf)
    tasks = sorted((task for task in dag_run.get_task_instances() if task.start_date), key=lambda task: task.start_date)
    xcoms = {task.task_id: task.xcom_pull(task.task_id, key=xcom_key) for task in tasks}
    return FinishedRun(succeeded=dag_run.state == "success", xcoms=xcoms)
