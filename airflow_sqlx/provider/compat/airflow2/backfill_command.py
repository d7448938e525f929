"""Finds the `airflow dags backfill` that a run belongs to, from its job and from its entry in the audit log.

The command creates its runs a few at a time, so only its arguments say how far its range reaches.
"""

import ast
import json
from argparse import Namespace
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from airflow.jobs.job import Job
from airflow.models import DagRun, Log, TaskInstance
from airflow.models.xcom import XCom
from airflow.utils.state import State
from sqlalchemy import exists, func, select

from airflow_sqlx.provider.compat.airflow2.queries import rows
from airflow_sqlx.provider.compat.task_view import BackfillCommand

# The command resets its runs, and then starts its job.
_RESET_TO_START = timedelta(minutes=10)
_CALLS_READ = 50


class _Command(BackfillCommand):
    def __init__(self, job: Any, dag_run: Any, dates: list[datetime], *, reruns_failed: bool) -> None:
        self.started = job.start_date
        self.dates = dates
        self.is_running = job.is_alive()
        self.has_reached_run = dag_run.run_type == "backfill"
        self._dag_id = dag_run.dag_id
        self._reruns_failed = reruns_failed
        self._in_range = (DagRun.dag_id == dag_run.dag_id, DagRun.execution_date.between(min(dates), max(dates)))

    def unfinished(self, dates: Collection[datetime], last_task_id: str) -> dict[datetime, str | None]:
        runs = rows(select(DagRun.execution_date, DagRun.run_id, DagRun.state, DagRun.end_date).where(*self._in_range))
        # With `--task-regex` a run may end without its last task.
        ended = {run.execution_date for run in runs if run.end_date and run.end_date >= self.started}
        ended |= self._dates_of(TaskInstance.task_id == last_task_id, TaskInstance.state.in_(State.finished))
        running = {run.execution_date: run.run_id for run in runs if run.state == "running"}
        return {date: running.get(date) for date in dates if date not in ended}

    def passed_over(self, task_ids: Collection[str]) -> set[datetime]:
        states = State.success_states if self._reruns_failed else State.success_states | State.failed_states
        return self._dates_of(
            TaskInstance.task_id.in_(task_ids), TaskInstance.state.in_(states), TaskInstance.end_date < self.started
        )

    def earlier_xcom(self, task_id: str, key: str) -> Any:
        query = select(TaskInstance.run_id).join(TaskInstance.dag_run).where(*self._in_range)
        query = query.where(TaskInstance.task_id == task_id, TaskInstance.state == "success")
        found = rows(query.where(TaskInstance.end_date < self.started).order_by(TaskInstance.end_date.desc()).limit(1))
        return XCom.get_one(dag_id=self._dag_id, run_id=found[0].run_id, task_id=task_id, key=key) if found else None

    def _dates_of(self, *conditions: Any) -> set[datetime]:
        query = select(DagRun.execution_date).select_from(TaskInstance).join(TaskInstance.dag_run)
        return {row.execution_date for row in rows(query.where(*self._in_range, *conditions).distinct())}


def find_command(ti: Any, dag: Any, dag_run: Any) -> BackfillCommand | None:
    """Return the command that has started this task, or that has reset its run for the scheduler to start."""
    # A backfill's job does not name its DAG.
    jobs = select(Job).filter_by(job_type="BackfillJob").order_by(Job.start_date)
    starters = [job for (job,) in rows(jobs.filter_by(id=ti.queued_by_job_id))]
    candidates, since = starters, None
    if not starters and dag_run.clear_number and (reset := dag_run.queued_at):
        of_other_dag = exists().where(TaskInstance.queued_by_job_id == Job.id, TaskInstance.dag_id != dag.dag_id)
        soon_after = jobs.where(Job.start_date.between(reset, reset + _RESET_TO_START), ~of_other_dag)
        candidates = [job for (job,) in rows(soon_after)]
        # A call whose job had ended by then did not reset this run.
        since = rows(select(func.max(Job.start_date)).filter_by(job_type="BackfillJob").where(Job.end_date < reset))[0][
            0
        ]
    for job in candidates:
        for call in _calls_before(job, dag.dag_id, since):
            first, last = call.start_date or call.end_date, call.end_date or call.start_date
            of_this_run = first and first <= dag_run.execution_date <= last
            if of_this_run and (starters or call.reset_dagruns) and _conf_of(call) == (dag_run.conf or {}):
                dates = {
                    dag_run.execution_date,
                    *(run.logical_date for run in dag.iter_dagrun_infos_between(first, last)),
                }
                in_order = sorted(dates, reverse=call.run_backwards)
                return _Command(job, dag_run, in_order, reruns_failed=call.rerun_failed_tasks)
    return _without_call(starters[0], dag_run) if starters else None


def _calls_before(job: Any, dag_id: str, since: datetime | None) -> Iterator[Namespace]:
    """Yield the arguments of the calls that may have started a job, the latest first."""
    from airflow.cli.cli_parser import get_parser

    query = select(Log.extra).where(Log.event == "cli_dag_backfill", Log.dttm <= job.start_date)
    query = query.where(Log.dttm > since) if since else query
    for (extra,) in rows(query.order_by(Log.dttm.desc()).limit(_CALLS_READ)):
        # A program that calls the command's function leaves its own arguments there.
        with suppress(SystemExit):
            arguments = ast.literal_eval(json.loads(extra)["full_command"])[1:]
            call = get_parser().parse_args(arguments) if arguments[:2] == ["dags", "backfill"] else None
            if call and (call.dag_id == dag_id or call.treat_dag_id_as_regex):
                yield call


def _conf_of(call: Namespace) -> Any:
    try:
        return json.loads(call.conf or "{}")
    except ValueError:
        return None


def _without_call(job: Any, dag_run: Any) -> BackfillCommand:
    """Return a backfill that Python started, with the dates whose runs it has created or taken so far."""
    taken = select(DagRun.execution_date).where(
        DagRun.dag_id == dag_run.dag_id, DagRun.run_type == "backfill", DagRun.start_date >= job.start_date
    )
    dates = [row.execution_date for row in rows(taken.order_by(DagRun.start_date))]
    return _Command(job, dag_run, list(dict.fromkeys([*dates, dag_run.execution_date])), reruns_failed=False)
