"""Runs in the scheduler, and hands over to `turns` when a run of one of our DAGs starts or succeeds.

Every Airflow process loads this module, so it imports nothing heavy.
"""

from typing import TYPE_CHECKING

from airflow.providers.common.compat.sdk import hookimpl

from airflow_sqlx.provider.dags.manifest import ACTION_TASK_TYPE, PLAN_TASK_TYPE

if TYPE_CHECKING:
    from airflow.models import DagRun


@hookimpl
def on_dag_run_running(dag_run: "DagRun") -> None:
    if _plan_task_ids(dag_run):
        from airflow_sqlx.provider.compat.run_order import stamp_run

        stamp_run(dag_run)
        _skip_search_for_setups(dag_run)


@hookimpl
def on_dag_run_success(dag_run: "DagRun") -> None:
    if plan_task_ids := _plan_task_ids(dag_run):
        from airflow_sqlx.provider.compat.run_order import fail_if_tasks_vanished

        fail_if_tasks_vanished(dag_run, plan_task_ids)


def _skip_search_for_setups(dag_run: "DagRun") -> None:
    """In each loop, for each waiting task, the scheduler walks everything upstream and downstream to find setup tasks.

    That is nearly all of its time on a large project. In a DAG that has none, give its copies of our tasks the answer.
    """
    tasks = dag_run.get_dag().tasks
    if not any(task.is_setup for task in tasks):
        for task in tasks:
            if task.task_type == ACTION_TASK_TYPE:
                vars(task)["get_upstreams_only_setups"] = tuple


def _plan_task_ids(dag_run: "DagRun") -> list[str]:
    tasks = dag_run.dag.tasks if dag_run.dag else []
    return [task.task_id for task in tasks if task.task_type == PLAN_TASK_TYPE]
