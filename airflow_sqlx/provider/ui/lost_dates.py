"""Finds the dates that a table holds, from Airflow's record of its task. The page cannot look at BigQuery."""

from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, cached_property, partial

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.planning.plan import Mode
from airflow_sqlx.provider.compat.database import RunRow, read_all_runs, read_ended_tasks
from airflow_sqlx.provider.operators.plan import PROJECT_TASK_ID
from airflow_sqlx.provider.ui.stored_dag import StoredDag
from airflow_sqlx.provider.ui.stored_reports import Summary, read_plans, read_summaries
from airflow_sqlx.runs.parameters import RunParameters

_NOT_ENDED = datetime.max.replace(tzinfo=UTC)


def dates_written(dag: StoredDag, task_ids: Collection[str]) -> dict[str, set[datetime]]:
    """Return the dates for which each of these tables may have been written since its last rebuild, by task id.

    A task that failed counts, since its write may have committed.
    """
    runs = {run.run_id: _PastRun(dag, run) for run in read_all_runs(dag.dag_id)}
    writers = {key: [key] for key in task_ids}
    for prefix in (each.prefix for each in dag.manifests if each.as_one_task):
        writers[prefix + PROJECT_TASK_ID] = [key for key in task_ids if key.startswith(prefix)]
    writes: dict[str, dict[_PastRun, datetime]] = {key: {} for key in task_ids}
    for task_id, run_id, ended in read_ended_tasks(dag.dag_id, writers):
        if (run := runs.get(run_id)) and not run.parameters.dry_run:
            for key in (key for key in writers[task_id] if key == task_id or run.includes(key)):
                writes[key][run] = ended or run.ended
    reports = cache(partial(read_summaries, dag.dag_id))
    # A clear erases what a run's tasks did before it.
    cleared = {run: run.ended for run in runs.values() if run.cleared}
    dates = {}
    for key, own in writes.items():
        since = _last_rebuild(key, own, reports)
        later = (run for run, ended in (cleared | own).items() if since is None or ended >= since)
        dates[key] = {date for run in later for date in run.dates}
    return dates


class _PastRun:
    def __init__(self, dag: StoredDag, run: RunRow) -> None:
        self.run_id, self.dates, self.request = run.run_id, {run.date}, repr(run.conf)
        self.ended, self.cleared = run.ended or _NOT_ENDED, run.cleared
        self.parameters = RunParameters()
        with suppress(SqlxError):
            self.parameters = dag.parameters(dag.by_name(run.conf))
        by_hand = dag.date_vars.intersection(self.parameters.vars)
        if by_hand or run.interval_start not in (None, run.date):
            # Its plan knows which date of the schedule its vars stand for.
            plans = read_plans(dag.dag_id, run.run_id).values()
            planned = {datetime.fromtimestamp(plan.facts.date.moment, UTC) for plan in plans if plan.facts}
            self.dates = (planned | self.dates if by_hand and by_hand != dag.date_vars else planned) or self.dates
        self._dag, self._conf = dag, run.conf

    def includes(self, task_id: str) -> bool:
        """Return whether the run's conf selects an action, or no longer makes sense."""
        return self._selected is None or task_id in self._selected

    @cached_property
    def _selected(self) -> Collection[str] | None:
        if self.parameters.actions or self.parameters.tags or self.parameters.exclude:
            with suppress(SqlxError):
                return self._dag.select(self._dag.by_name(self._conf))
        return None


def _last_rebuild(
    task_id: str, writes: dict[_PastRun, datetime], reports: Callable[[str], dict[str, Summary]]
) -> datetime | None:
    """Return when the last of these writes that is known to have rebuilt the table ended."""
    # Of a backfill's runs, which share a conf, it is the first that rebuilds. Reading every report would be slow.
    firsts: dict[str, _PastRun] = {}
    for run in sorted(writes, key=writes.__getitem__):
        if run.parameters.full_refresh or run.parameters.full_refresh_tables:
            firsts.setdefault(run.request, run)
    for run in reversed(firsts.values()):
        report = reports(run.run_id).get(task_id)
        if report and report.mode == Mode.REBUILD and not report.error:
            return writes[run]
    return None
