"""What a running task asks of Airflow beyond the Task SDK's public methods."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from airflow_sqlx.runs.schedule import Schedule


class OtherRun(NamedTuple):
    """A run of the same DAG."""

    run_id: str
    run_type: str
    logical_date: datetime
    start_date: datetime | None
    clear_number: int
    conf: dict[str, Any]


class AssetWrite(NamedTuple):
    """An asset event, and the run that emitted it, if any."""

    uri: str
    extra: dict[str, Any]
    dag_id: str | None
    run_id: str | None


def skip_tasks(task_ids: list[str]) -> None:
    """Mark tasks of this run as skipped without starting them. SkipMixin does that only by ending this task."""
    from airflow.sdk.execution_time import task_runner
    from airflow.sdk.execution_time.comms import SkipDownstreamTasks

    if task_ids:
        task_runner.SUPERVISOR_COMMS.send(SkipDownstreamTasks(tasks=[*task_ids]))


def list_runs(dag_id: str, state: str) -> Iterator[OtherRun]:
    """Yield the DAG's runs in a state, the latest logical date first. Each costs a call. Undated runs are missed."""
    from airflow.sdk.execution_time import task_runner
    from airflow.sdk.execution_time.comms import GetPreviousDagRun

    before = datetime(2999, 1, 1, tzinfo=UTC)
    while True:
        reply: Any = task_runner.SUPERVISOR_COMMS.send(
            GetPreviousDagRun(dag_id=dag_id, logical_date=before, state=state)
        )
        if (run := reply.dag_run) is None:
            return
        yield OtherRun(run.run_id, run_type_of(run), run.logical_date, run.start_date, run.clear_number, run.conf or {})
        before = run.logical_date


def task_end_date(dag_id: str, task_id: str, logical_date: datetime) -> datetime | None:
    """Return when a task of the run with this logical date ended, or None if it has not."""
    from airflow.sdk.execution_time import task_runner
    from airflow.sdk.execution_time.comms import GetPreviousTI

    just_after = logical_date + timedelta(microseconds=1)
    reply: Any = task_runner.SUPERVISOR_COMMS.send(
        GetPreviousTI(dag_id=dag_id, task_id=task_id, logical_date=just_after)
    )
    return reply.task_instance.end_date if reply.task_instance else None


def run_type_of(dag_run: Any) -> str:
    """Return a run's type as plain text, such as "backfill"."""
    return str(getattr(dag_run.run_type, "value", dag_run.run_type))


def is_paused(ti: Any, dag_id: str) -> bool:
    """Return whether a DAG is paused."""
    return bool(ti.get_dag(dag_id).is_paused)


def schedule_of(dag: Any) -> Schedule:
    """Return a DAG's dates, as far as its timetable is a cron expression or a fixed interval."""
    timetable = dag.timetable
    if cron := getattr(timetable, "expression", None):
        zone = timetable.timezone
        return Schedule(cron, ZoneInfo(zone) if isinstance(zone, str) else zone)
    delta = getattr(timetable, "delta", None)
    return Schedule(interval=int(delta.total_seconds()) if isinstance(delta, timedelta) else 0)


def triggering_events(dag_run: Any) -> list[AssetWrite]:
    """Return the asset events that started a run."""
    events = dag_run.consumed_asset_events
    return [
        AssetWrite(event.asset.uri, event.extra or {}, event.source_dag_id, event.source_run_id) for event in events
    ]


def logical_date_of(dag_id: str, run_id: str) -> datetime | None:
    """Return another run's logical date, or None if it has none or is gone."""
    from airflow.sdk.exceptions import AirflowRuntimeError
    from airflow.sdk.execution_time import task_runner
    from airflow.sdk.execution_time.comms import GetDagRun

    try:
        reply = task_runner.SUPERVISOR_COMMS.send(GetDagRun(dag_id=dag_id, run_id=run_id))
    except AirflowRuntimeError:
        return None
    return getattr(reply, "logical_date", None)
