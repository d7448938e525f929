"""Finds the dates that a table holds, from Airflow's record of its task. The page cannot look at BigQuery."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, cached_property, partial

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.planning.plan import Mode
from airflow_sqlx.provider.compat.database import RunRow, read_all_runs, read_successes
from airflow_sqlx.provider.operators.plan import PROJECT_TASK_ID
from airflow_sqlx.provider.ui.stored_dag import StoredDag
from airflow_sqlx.provider.ui.stored_reports import Summary, read_plans, read_summaries
from airflow_sqlx.runs.parameters import RunParameters


def dates_written(dag: StoredDag, task_ids: Collection[str]) -> dict[str, set[datetime]]:
    """Return the dates for which each of these tables has been written since its last rebuild, by task id."""
    runs = {run.run_id: _PastRun(dag, run) for run in read_all_runs(dag.dag_id)}
    writes = defaultdict(list)
    for task_id, run_id in read_successes(dag.dag_id, task_ids):
        if (run := runs.get(run_id)) and not run.parameters.dry_run:
            writes[task_id].append(run)
    whole = [each.prefix + PROJECT_TASK_ID for each in dag.manifests if each.as_one_task]
    # Such a task may have written a table although it has failed.
    for task_id, run_id in read_successes(dag.dag_id, whole, ("success", "failed")) if whole else ():
        if (run := runs.get(run_id)) and not run.parameters.dry_run:
            for key in task_ids:
                if key.startswith(task_id.removesuffix(PROJECT_TASK_ID)) and run.includes(key):
                    writes[key].append(run)
    reports = cache(partial(read_summaries, dag.dag_id))
    return {key: {run.date for run in _since_rebuild(key, writes[key], reports)} for key in task_ids}


class _PastRun:
    def __init__(self, dag: StoredDag, run: RunRow) -> None:
        self.run_id, self.date, self.request = run.run_id, run.date, repr(run.conf)
        self.parameters = RunParameters()
        with suppress(SqlxError):
            self.parameters = dag.parameters(dag.by_name(run.conf))
        if dag.date_vars.intersection(self.parameters.vars):
            # Its plan knows which date of the schedule those values stand for.
            moments = [plan.facts.date.moment for plan in read_plans(dag.dag_id, run.run_id).values() if plan.facts]
            self.date = datetime.fromtimestamp(min(moments), UTC) if moments else run.date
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


def _since_rebuild(
    task_id: str, writes: list[_PastRun], reports: Callable[[str], dict[str, Summary]]
) -> list[_PastRun]:
    """Return the writes from the last that rebuilt the table. In doubt, an earlier write counts too."""
    # Of a backfill's runs, which share a conf, it is the first that rebuilds. Reading every report would be slow.
    firsts: dict[str, int] = {}
    for position, run in enumerate(writes):
        if run.parameters.full_refresh or run.parameters.full_refresh_tables:
            firsts.setdefault(run.request, position)
    for position in reversed(firsts.values()):
        report = reports(writes[position].run_id).get(task_id)
        if report and report.mode == Mode.REBUILD:
            return writes[position:]
    return writes
