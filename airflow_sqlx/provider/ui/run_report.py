"""The data for the Run report view. It comes from the run's task instances, so later DAG versions do not affect it."""

from contextlib import suppress
from typing import Any

from msgspec import Struct

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.planning.plan import Mode
from airflow_sqlx.provider.compat.database import TaskRow, read_newest_run_ids, read_run, read_task_instances
from airflow_sqlx.provider.dags.appearance import is_incremental_label
from airflow_sqlx.provider.dags.manifest import PLAN_TASK_TYPE
from airflow_sqlx.provider.operators.action import SqlxActionOperator
from airflow_sqlx.provider.operators.plan import SqlxFinishOperator
from airflow_sqlx.provider.ui.stored_dag import NotFound, latest_version
from airflow_sqlx.provider.ui.stored_reports import Details, Summary, read_details, read_summaries

_RUNS_LISTED = 100
# In any other state, a report is left over from before the task was cleared.
_REPORTED_STATES = ("success", "failed", "up_for_retry")


class Row(Struct):
    """One action's task in a run, with a summary of its report if it has one."""

    task_id: str
    label: str
    kind: str
    state: str | None
    report: Summary | None
    # The task rebuilt an incremental table, which dropped the rows that it held.
    lost_rows: bool


class RunReport(Struct, kw_only=True):
    """A run's state and totals, with a row for each action."""

    state: str
    dry_run: bool
    failed_plans: list[str]
    # One of these fails a run although every action may have succeeded.
    failed_finishes: list[str]
    bytes_billed: int
    rows: list[Row]


def newest_runs(dag_id: str) -> list[str]:
    """Return the ids of the runs to offer, newest first."""
    return read_newest_run_ids(dag_id, _RUNS_LISTED)


def report_of(dag_id: str, run_id: str) -> RunReport:
    """Return a run's report. Raise NotFound if the run does not exist or has no SQLX project."""
    run = read_run(dag_id, run_id)
    if run is None:
        raise NotFound(f"There is no run {run_id!r} of this DAG.")
    tasks = read_task_instances(dag_id, run_id)
    if not any(task.operator == PLAN_TASK_TYPE for task in tasks):
        raise NotFound("This run has no SQLX project, so there is nothing to report.")
    summaries = read_summaries(dag_id, run_id)
    rows = [_row(task, summaries) for task in tasks if task.operator == SqlxActionOperator.__name__]
    failed = [task for task in tasks if task.state == "failed"]
    return RunReport(
        state=run.state,
        dry_run=_is_dry_run(dag_id, run.conf),
        failed_plans=[task.task_id for task in failed if task.operator == PLAN_TASK_TYPE],
        failed_finishes=[task.task_id for task in failed if task.operator == SqlxFinishOperator.__name__],
        bytes_billed=sum(row.report.bytes_billed or 0 for row in rows if row.report),
        rows=rows,
    )


def details_of(dag_id: str, run_id: str, task_id: str) -> Details:
    """Return one task's full report. Raise NotFound if it has none."""
    if (details := read_details(dag_id, run_id, task_id)) is None:
        raise NotFound("This task has no report.")
    return details


def _is_dry_run(dag_id: str, conf: dict[str, Any]) -> bool:
    with suppress(SqlxError):
        dag = latest_version(dag_id)
        conf = dag.defaults | dag.by_name(conf)
    return conf.get("dry_run") is True


def _row(task: TaskRow, summaries: dict[str, Summary]) -> Row:
    summary = summaries.get(task.task_id) if task.state in _REPORTED_STATES else None
    lost_rows = summary is not None and summary.mode == Mode.REBUILD and is_incremental_label(task.custom_operator_name)
    return Row(task.task_id, task.display_name, task.custom_operator_name, task.state, summary, lost_rows)
