"""The data for the Backfill report view: what each of a backfill's runs did to each table."""

import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from msgspec import Struct

from airflow_sqlx.provider.compat.backfills import COUNT_KEY, BackfillRow, DateRow, read_backfill_dates, read_backfills
from airflow_sqlx.provider.compat.database import read_run
from airflow_sqlx.provider.compat.version import IS_AIRFLOW_2
from airflow_sqlx.provider.ui import run_report
from airflow_sqlx.provider.ui.calendar import Calendar
from airflow_sqlx.provider.ui.stored_dag import NotFound, StoredDag

_BACKFILLS_LISTED = 100
# Each date costs as much as a run's report.
_DATES_PER_PAGE = 7
# How long one request may add up the other pages' runs. The next finds those in the cache, and goes on from there.
_SECONDS_FOR_TOTALS = 1


class Listed(Struct):
    """A backfill to offer."""

    id: str
    label: str
    # What the page called it, if the page started it.
    name: str


class Column(Struct):
    """One date, with its run's report if it has one."""

    date: str
    run_id: str | None
    state: str
    report: run_report.RunReport | None


class BackfillReport(Struct, kw_only=True):
    """A backfill's progress, and one page of its dates."""

    # How many dates are in each state. Those with no run count as "passed_over", "deleted" or "not_started".
    states: dict[str, int]
    failed: list[str]
    paused: bool
    # How many of its runs a later backfill has reprocessed.
    superseded: int
    # The runs' totals, added up over every page but for `uncounted` dates.
    totals: dict[str, int]
    uncounted: int
    columns: list[Column]
    # A date on the page before, and on the page after, if there is one.
    earlier: str
    later: str


def newest_backfills(dag: StoredDag) -> list[Listed]:
    """Return the backfills to offer, newest first."""
    rows = read_backfills(dag.dag_id, _BACKFILLS_LISTED)
    return [Listed(row.id, _label(row, dag.calendar), row.name) for row in rows]


def report_of(dag: StoredDag, backfill_id: str, around: str) -> BackfillReport:
    """Return the page of a backfill's report that has the date `around`, or else the page that needs attention."""
    if not (dates := read_backfill_dates(dag.dag_id, backfill_id)):
        raise NotFound("No run of this backfill has started.")
    labels = [dag.calendar.label(date.logical_date) for date in dates]
    states = [_state(date) for date in dates]
    notable = next((states.index(state) for state in ("running", "failed", "queued") if state in states), 0)
    start = (labels.index(around) if around in labels else notable) // _DATES_PER_PAGE * _DATES_PER_PAGE
    end = start + _DATES_PER_PAGE
    columns = [_column(dag, *pair) for pair in zip(labels[start:end], dates[start:end], strict=True)]
    totals, uncounted = _totals(dag.dag_id, columns, dates[:start] + dates[end:])
    return BackfillReport(
        states=Counter(states) + Counter(not_started=_not_started(dag, dates)),
        failed=[label for label, state in zip(labels, states, strict=True) if state == "failed"],
        paused=any(row.id == backfill_id and row.active and row.paused for row in read_backfills(dag.dag_id, 1)),
        superseded=sum(bool(date.superseded) for date in dates),
        totals=totals,
        uncounted=uncounted,
        columns=columns,
        earlier=labels[start - 1] if start else "",
        later=labels[end] if end < len(labels) else "",
    )


def _totals(dag_id: str, columns: list[Column], others: list[DateRow]) -> tuple[Counter[str], int]:
    """Return the totals of the page's runs and of the others that have started, and how many there was no time for."""
    totals: Counter[str] = Counter()
    for report in (column.report for column in columns if column.report):
        totals.update(report.totals)
    started = [(date.run_id, date.ended) for date in others if date.run_id and date.state != "queued"]
    deadline = time.monotonic() + _SECONDS_FOR_TOTALS
    for counted, (run_id, ended) in enumerate(started):
        if time.monotonic() > deadline:
            return totals, len(started) - counted
        with suppress(NotFound):
            kept = _totals_at_end(dag_id, run_id, ended) if ended else None
            totals.update(run_report.report_of(dag_id, run_id).totals if kept is None or "unreadable" in kept else kept)
    return totals, 0


@lru_cache(maxsize=20_000)
def _totals_at_end(dag_id: str, run_id: str, ended: datetime) -> dict[str, int]:
    """Return the totals of a run that has ended. After a clear it ends at another time, and is read again."""
    return run_report.report_of(dag_id, run_id).totals


def _state(date: DateRow) -> str:
    return date.state or ("passed_over" if date.passed_over else "deleted")


def _not_started(dag: StoredDag, dates: list[DateRow]) -> int:
    """Return how many dates Airflow 2's command has not reached."""
    run = read_run(dag.dag_id, dates[0].run_id or "") if IS_AIRFLOW_2 else None
    total = run.conf.get(COUNT_KEY) if run else None
    return total - len(dates) if isinstance(total, int) else 0


def _label(row: BackfillRow, calendar: Calendar) -> str:
    if not (row.first and row.last):
        return row.name
    return f"Backfill {row.id}: {calendar.label(row.first)} to {calendar.label(row.last)}"


def _column(dag: StoredDag, label: str, date: DateRow) -> Column:
    column = Column(label, date.run_id, _state(date), None)
    if date.run_id:
        # Airflow may not have given the run its tasks yet.
        with suppress(NotFound):
            column.report = run_report.report_of(dag.dag_id, date.run_id)
            column.report.rows = [row for row in column.report.rows if row.in_run]
    return column
