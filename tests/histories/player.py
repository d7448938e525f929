"""Plays a history, and has the oracle judge every try of a table's task."""

import logging
import shlex
import tempfile
import traceback
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count
from pathlib import Path
from random import Random
from unittest import mock

from airflow_sqlx import SqlxDag
from airflow_sqlx.runs.execution import Result, Runner
from tests.histories.events import (
    START,
    Backfill,
    BadRow,
    ChangedRow,
    Clear,
    FixSource,
    LateRow,
    Restore,
    Scheduled,
    Trigger,
)
from tests.histories.idioms import Row
from tests.histories.oracle import INJECTED, Oracle, Try, Violation
from tests.histories.simulated_airflow import FAILED, FINISHED, Airflow
from tests.histories.warehouse import Clock, Dataset
from tests.support.projects import write_project


@dataclass
class Outcome:
    # What happened, a line for each event and each try.
    story: list[str] = field(default_factory=list)
    # Why tasks ended red, and what else is worth counting.
    reds: set[str] = field(default_factory=set)
    notes: set[str] = field(default_factory=set)
    violation: str = ""
    # The dates of the table's rows at the end, once for each row.
    dates: list[int] = field(default_factory=list)


def play(history, url):
    """Play a history in a new dataset of the local warehouse at `url`, and return its outcome."""
    clock = Clock(history.idiom.moment(START) + timedelta(minutes=1))
    dataset = Dataset(url, f"history_{uuid.uuid4().hex[:12]}", history.idiom, clock)
    with tempfile.TemporaryDirectory() as folder, dataset.connected(), _warnings() as warnings:
        write_project(Path(folder), history.idiom.files(dataset.name), dataset.name)
        player = _Player(history, SqlxDag(dataset.name, project_dir=folder), dataset, clock, warnings)
        try:
            player.play()
        except Violation as violation:
            player.outcome.violation = str(violation)
        except Exception:
            player.outcome.violation = traceback.format_exc()
        return player.outcome


def check(history, url):
    """Play a history, fail with its story if it breaks the rule for rows, and return its outcome."""
    outcome = play(history, url)
    assert not outcome.violation, describe(history, outcome)
    return outcome


def describe(history, outcome):
    return "\n".join([repr(history), *outcome.story, outcome.violation])


@contextmanager
def _warnings():
    """Collect the product's warnings, and keep the tasks' logs quiet."""
    logger, handler, warnings = logging.getLogger("airflow_sqlx"), logging.Handler(), []
    handler.emit = lambda record: warnings.append(record.getMessage())
    logger.addHandler(handler)
    logger.propagate, propagated = False, logger.propagate
    logging.disable(logging.INFO)
    try:
        yield warnings
    finally:
        logging.disable(logging.NOTSET)
        logger.propagate = propagated
        logger.removeHandler(handler)


class _Player:
    def __init__(self, history, dag, dataset, clock, warnings):
        self._history, self._idiom = history, history.idiom
        self._dataset, self._clock, self._warnings = dataset, clock, warnings
        self._airflow = Airflow(dag, clock.tick, Random(history.order))
        self._source, self._source_changed, self._ids = [], True, count(1)
        self._oracle = Oracle(self._idiom, self._source)
        self.outcome = Outcome(notes=self._oracle.notes)
        self._now = START
        # By run: the rebuild that the user asked of it, the confs with which it has run, and its faults to come.
        self._refreshes, self._confs, self._faults = {}, {}, {}
        self._warned, self._like_left_over = set(), set()
        # Each command for undoing that the user has been shown, with what it must put back.
        self._undos = {}

    def play(self):
        for date in range(START + 1):
            self._arrive(date)
        for event in self._history.events:
            # A DAG has one active backfill, and a row that changes under a retry has no one right version.
            if not isinstance(event, Scheduled | Trigger | Clear):
                self._run_tasks()
            self.outcome.story.append(f"{event!r}")
            self._clock.tick()
            if isinstance(event, Restore):
                self._restore(event)
                continue
            if isinstance(event, LateRow | ChangedRow | BadRow | FixSource):
                self._change_source(event)
                continue
            runs = self._start(event)
            for run in runs:
                self._faults.pop(run, None)
            if runs and event.fault:
                self._faults[runs[event.fault.run % len(runs)]] = [event.fault] * event.fault.tries
            self._run_tasks(event.overlap)
        self._run_tasks()

    # The source

    def _arrive(self, date):
        sizes = self._history.sizes
        for index in range(sizes[date % len(sizes)]):
            self._add_row(date, 10 * (index + 1), twin=index == 1)

    def _add_row(self, date, minute, *, twin):
        rows = [row for row in self._source if row.date == date]
        is_twin = rows and twin and self._idiom.shape == "twins"
        self._source.append(rows[0] if is_twin else Row(date, next(self._ids), 10, minute))
        self._source_changed = True

    def _change_source(self, event):
        if isinstance(event, BadRow):
            self._source.append(Row(event.date - self._idiom.lag, next(self._ids), -1000, 55))
            self._source_changed = True
        elif isinstance(event, FixSource):
            self._source[:] = [row for row in self._source if row.amount >= 0]
            self._source_changed = True
        elif isinstance(event, LateRow):
            self._add_row(event.date, event.minute, twin=True)
        elif row := next((row for row in self._source if row.date == event.date), None):
            self._source[self._source.index(row)] = row._replace(amount=row.amount + 1)
            self._source_changed = True

    def _restore(self, event):
        if not self._undos:
            return
        command, before = list(self._undos)[event.command % len(self._undos)], self._oracle.snapshot()
        printed = self._dataset.command(*shlex.split(command)[1:], "--yes")
        self._oracle.judge_restore(self._undos[command], self._dataset.read("t"))
        self._undos[printed.partition("To undo this: ")[2].splitlines()[0]] = before
        self.outcome.notes.add("a table was restored")

    # Starting runs

    def _start(self, event):
        """Do what the event says, and return the runs that it has queued."""
        starts = {Scheduled: self._schedule, Trigger: self._trigger, Clear: self._clear, Backfill: self._backfill}
        return starts[type(event)](event)

    def _schedule(self, event):
        for _ in range(1 + event.missed):
            self._now += 1
            self._arrive(self._now)
        self._clock.advance_to(self._idiom.moment(self._now))
        return [self._airflow.create_run("scheduled", self._idiom.moment(self._now))]

    def _trigger(self, event):
        logical_date = None if event.date is None else self._idiom.moment(min(event.date, self._now))
        # Airflow allows one run for a logical date, so a user picks another time of that day.
        while logical_date and self._airflow.run_at(logical_date):
            logical_date += self._idiom.period / 8
        run = self._airflow.create_run("manual", logical_date, event.conf)
        if _refreshes(run.conf):
            self._refreshes[run] = self._oracle.ask_for_refresh()
        return [run]

    def _clear(self, event):
        if not (finished := [run for run in self._airflow.runs if run.state in FINISHED]):
            return []
        failed = [run for run in finished if run.state == "failed"]
        runs = failed if failed and event.task == "failed" else finished
        run = runs[event.run % len(runs)]
        chosen = [
            key
            for key, ti in run.tasks.items()
            if event.task in (None, _name(ti))
            or (_name(ti) == "run" and event.task in self._idiom.tables)
            or (event.task == "failed" and (ti.state in FAILED or not failed))
        ]
        self._airflow.clear(run, chosen, downstream=event.downstream)
        return [run]

    def _backfill(self, event):
        dates = range(event.first, min(event.last, self._now) + 1)
        moments = [self._idiom.moment(date) for date in (reversed(dates) if event.backwards else dates)]
        runs = self._airflow.backfill(moments, event.conf, event.reprocess, event.max_active_runs)
        refresh = None
        if runs and _refreshes(event.conf or {}):
            refresh = self._oracle.ask_for_refresh(
                named=frozenset(date - self._idiom.lag for date in dates),
                loaded=frozenset(map(self._date_of, runs)),
                may_drop=event.conf.get("drop_other_dates", False),
                like_a_clear=all(map(self._repeats_backfill, runs)),
            )
        if event.conf is not None:
            self._refreshes |= dict.fromkeys(runs, refresh)
            return runs
        # Old confs stay, but the user has not asked for their rebuilds.
        for refresh in filter(None, map(self._refreshes.get, runs)):
            refresh.state, refresh.left_over = "made" if refresh.state == "made" else "optional", True
            refresh.named = refresh.named or frozenset(date - self._idiom.lag for date in dates)
            refresh.loaded = refresh.loaded or frozenset(map(self._date_of, runs))
        return runs

    # Running tasks

    def _run_tasks(self, most=None):
        while most != 0 and (ti := self._airflow.next_task()):
            if self._source_changed:
                self._dataset.write_source(self._source)
                self._source_changed = False
            self._run_task(ti)
            most = most and most - 1

    def _run_task(self, ti):
        run, name = ti.run, _name(ti)
        faults = self._faults.get(run)
        self._dataset.begin_try(faults[0] if faults and faults[0].task == name else None)
        self._warnings.clear()
        self._clock.tick()
        if name == "run":
            self._run_project_task(ti)
            return
        self._airflow.execute(ti)
        if self._dataset.struck:
            faults.pop()
        if name == "plan" and ti.state == "success":
            self._note_plan(run)
        if ti.state == "up_for_reschedule":
            return
        if name in self._idiom.tables and name in run.conf.get("actions", [name]):
            reason = self._judge(ti, name, ti.state == "success", ti.error, ti.xcoms.get("report", {}))
        elif reason := ti.error:
            self.outcome.story.append(f"    {self._title(ti)}: {ti.state}: {ti.error}")
            if not self._dataset.struck:
                raise Violation(f"{name} is red: {ti.error}")
            reason = INJECTED
        elif name == "finish":
            self._check_nothing_was_skipped(run)
        if name == "finish" or (name == "t" and ti.state != "up_for_retry"):
            self._confs.setdefault(run, []).append(run.conf)
        if ti.state == "failed":
            self.outcome.reds.add(reason)

    def _run_project_task(self, ti):
        """Run the task of `granularity: project`, and judge each table as soon as its action has ended."""
        run, perform, reasons, judged = ti.run, Runner.perform, [], set()

        def perform_and_judge(runner, action_id):
            name, faults = action_id.rpartition(".")[2], self._faults.get(run)
            self._dataset.begin_try(faults[0] if faults and faults[0].task == name else None)
            result = Result(action_id, "failed", INJECTED)
            try:
                result = perform(runner, action_id)
                return result
            finally:
                if self._dataset.struck:
                    faults.pop()
                if name in self._idiom.tables:
                    judged.add(name)
                    report = result.report.as_dict() if result.report else {}
                    reasons.append(self._judge(ti, name, result.passed, result.message, report))

        with mock.patch.object(Runner, "perform", perform_and_judge):
            self._airflow.execute(ti)
        if ti.state == "success" and judged != set(run.conf.get("actions", self._idiom.tables)):
            raise Violation(f"Only {judged} ran.")
        if ti.error and not any(reasons):
            raise Violation(f"The task is red: {ti.error}")
        if ti.state in FINISHED:
            self._confs.setdefault(run, []).append(run.conf)
        if ti.state == "failed":
            self.outcome.reds.update(filter(None, reasons))

    def _note_plan(self, run):
        active = (other for other in self._airflow.runs if other.run_type == "backfill" and other.state not in FINISHED)
        self._warned.discard(run)
        self._like_left_over.discard(run)
        if any("not rebuilt" in warning for warning in self._warnings):
            self._warned.add(run)
        if run.clear_number and any(other.conf != run.conf for other in active):
            self._like_left_over.add(run)

    def _judge(self, ti, name, green, error, report):
        run = ti.run
        rows = self._dataset.read(name)
        dates = sorted(row.date for row in rows.elements()) if rows else []
        said = error or report.get("reason", "")
        self.outcome.story.append(
            f"    {self._title(ti)}: {name} is {'green' if green else 'red'}, dates {dates}: {said[:200]}"
        )
        writers = (other for other in self._airflow.runs if "t" in other.conf.get("actions", ["t"]))
        on_schedule = (other for other in self._airflow.runs if other.logical_date == self._start_of(other))
        attempt = Try(
            date=self._date_of(run),
            var=(run.logical_date or run.run_after) if self._idiom.hourly else self._date_of(run),
            green=green,
            error=error,
            injected=INJECTED in error and self._dataset.struck,
            warned=run in self._warned,
            like_left_over=run in self._like_left_over,
            refresh=self._refreshes.get(run),
            repeats_backfill=self._repeats_backfill(run),
            coming={
                self._date_of(other)
                for other in writers
                if other is not run and self._task(other, "t").state not in FINISHED
            }
            | ({self._date_of(run)} if ti.state == "up_for_retry" else set()),
            in_airflow=set(map(self._date_of, on_schedule)),
        )
        if name == "staging":
            return self._oracle.judge_staging(attempt, rows)
        self.outcome.dates = dates
        before = self._oracle.snapshot()
        reason = self._oracle.judge(attempt, rows)
        if attempt.green:
            if command := report["restore"]:
                # A rebuild that leaves the same rows as a write does not show.
                self._undos.setdefault(command, self._oracle.before_rebuild or before)
            self._oracle.before_rebuild = None
        return reason

    def _check_nothing_was_skipped(self, run):
        for name in run.conf.get("actions", self._idiom.tables):
            if self._task(run, name).state == "skipped":
                raise Violation(f"{name} was chosen, and skipped.")

    def _repeats_backfill(self, run):
        return run.run_type == "backfill" and _refreshes(run.conf) and run.conf in self._confs.get(run, [])

    def _date_of(self, run):
        """Return the date that a run loads."""
        return self._idiom.date_at(run.logical_date or run.run_after) - self._idiom.lag

    def _start_of(self, run):
        return self._idiom.moment(self._date_of(run) + self._idiom.lag)

    def _task(self, run, name):
        return run.tasks["run" if self._idiom.one_task else f"{self._dataset.name}.{name}"]

    def _title(self, ti):
        run = ti.run
        conf = f" {run.conf}" if run.conf else ""
        return f"run {self._airflow.runs.index(run)} ({run.run_type}, date {self._date_of(run)}{conf}) {_name(ti)}"


def _name(ti):
    return ti.task_id.rpartition(".")[2]


def _refreshes(conf):
    return conf.get("full_refresh", False) and "t" in conf.get("actions", ["t"])
