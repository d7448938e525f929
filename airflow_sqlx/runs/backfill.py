"""Tells the runs of a refreshing backfill which backfill they belong to, so that it rebuilds each table once.

Airflow 3 gives a task no backfill id, and shows a cleared run just like one that a new backfill reprocesses. So the
first run to get its turn records the dates that are still to run, and later runs find themselves among them.
"""

import logging
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate, pairwise, repeat
from typing import NamedTuple

from msgspec.structs import replace

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.planning.dates import Ranges, holds, joined
from airflow_sqlx.planning.load import Backfill, Novelty
from airflow_sqlx.planning.table_record import digest
from airflow_sqlx.runs.schedule import Schedule
from airflow_sqlx.warehouse.shared_state import BackfillRecord, Dataset, SharedState, SharedStates

log = logging.getLogger(__name__)

_RECORDS_KEPT = 8
_MOST_GAPS = 100
# How far from its ends a backfill looks for runs that it may have passed over, and how many dates go into one call.
_MOST_PASSED_OVER = 1024
_DATES_PER_CALL = 32


class BackfillRun(NamedTuple):
    """A run of a backfill that has yet to write."""

    # Its logical date, in seconds since the epoch.
    moment: int
    # A digest of its DAG and its parameters.
    request: str
    clear_number: int
    # In milliseconds since the epoch. 0 while it is queued.
    started: int = 0


def new_backfill(key: str, started: int, moments: list[int], schedule: Schedule, *, drop_other_dates: bool) -> Backfill:
    """Return a refreshing backfill of these dates."""
    periods = schedule.periods_of(moments)
    if len(periods) > _MOST_GAPS:
        raise SqlxError(
            f"Nothing was rebuilt. This backfill passes over more than {_MOST_GAPS} stretches of its range."
        )
    return Backfill(
        key=key,
        started=started,
        novelty=Novelty.NEW,
        periods=periods,
        left_out=_left_out(periods, schedule),
        drop_other_dates=drop_other_dates,
    )


def backfill_of_range(
    key: str, started: int, moments: list[int], passed_over: set[int], schedule: Schedule, *, drop_other_dates: bool
) -> Backfill:
    """Return a refreshing backfill whose whole range is known, and which of its dates it passes over."""
    loaded = [moment for moment in moments if moment not in passed_over]
    backfill = new_backfill(key, started, loaded, schedule, drop_other_dates=drop_other_dates)
    return replace(backfill, passed_over=schedule.periods_of(passed_over))


def join_backfill(
    states: SharedStates,
    dataset: Dataset,
    run: BackfillRun,
    other_runs: Callable[[], list[BackfillRun]],
    schedule: Schedule,
    *,
    count_runs: Callable[[list[int]], int],
    drop_other_dates: bool,
) -> Backfill:
    """Return the backfill of a run whose turn has come, and record that turn. The run must hold its locks.

    `other_runs` lists the DAG's other backfill runs that have yet to write. That is slow, so most runs do not ask.
    `count_runs` says how many of some logical dates have a run.
    """
    records = [each for each in states.last_read(dataset).backfills if each.request == run.request]
    known = next((each for each in records if holds(each.backfill.periods, [(run.moment, run.moment)])), None)
    if known and known.last_turn == run.started:
        return known.backfill
    if known and run.clear_number in known.clear_numbers and not known.reached[0] <= run.moment <= known.reached[1]:
        record = _after_turn(known, run, other_runs, schedule)
    else:
        others = other_runs()
        if run.clear_number and any(other.request != run.request for other in others):
            # A new backfill gives all its runs one conf, so this one's is left over from before.
            log.warning(
                "The other runs of this backfill have another conf, so this run's refresh seems to be left over from "
                "before, and its tables are not rebuilt. To rebuild them, backfill with the refresh in the conf."
            )
            return Backfill()
        runs = [run, *(other for other in others if other.request == run.request)]
        record = _first_turn(runs, records, known, schedule, drop_other_dates=drop_other_dates)
        if record.backfill.novelty is not Novelty.CONTINUED and not drop_other_dates:
            record = replace(record, backfill=_with_passed_over(record.backfill, schedule, count_runs))

    def with_record(state: SharedState) -> SharedState:
        others = [each for each in state.backfills if each.backfill.key != record.backfill.key]
        return replace(state, backfills=(record, *others)[:_RECORDS_KEPT])

    states.update(dataset, with_record)
    return record.backfill


def _first_turn(
    runs: list[BackfillRun],
    records: list[BackfillRecord],
    known: BackfillRecord | None,
    schedule: Schedule,
    *,
    drop_other_dates: bool,
) -> BackfillRecord:
    run = runs[0]
    key = digest(run.request, run.moment, run.started)
    backfill = new_backfill(
        key, run.started, [each.moment for each in runs], schedule, drop_other_dates=drop_other_dates
    )
    recorded = [period for record in records for period in record.backfill.periods]
    # Only a new backfill creates runs. Those of the recorded one that have not had their turn do not count.
    created = [each for each in runs if not each.clear_number and not (known and _awaits_turn(known, each))]
    if known and not created and holds(_contiguous(recorded), backfill.periods):
        if not holds(backfill.periods, known.backfill.periods):
            log.warning(
                "This run's backfill has made its refresh already, so the tables that it rebuilt are not rebuilt "
                'again. If this is a new backfill that should rebuild them, add {"_again": 1} to its conf.'
            )
            return replace(known, backfill=replace(known.backfill, novelty=Novelty.CONTINUED), last_turn=run.started)
        earlier = known.backfill
        backfill = replace(backfill, novelty=Novelty.UNCLEAR, earlier_key=earlier.key, earlier_started=earlier.started)
    elif not created and not known:
        backfill = replace(backfill, novelty=Novelty.UNCLEAR)
    return BackfillRecord(
        request=run.request,
        backfill=backfill,
        clear_numbers=tuple(sorted({each.clear_number for each in runs})),
        reached=(run.moment, run.moment),
        last_turn=run.started,
    )


def _with_passed_over(backfill: Backfill, schedule: Schedule, count_runs: Callable[[list[int]], int]) -> Backfill:
    """Return the backfill with the dates that its range may hold although it does not run them.

    Airflow passes over a date that has a run, and does not say so. The range may reach as far as there are runs.
    """
    first, end = backfill.periods[0][0], backfill.periods[-1][1] + 1
    earliest = _last_with_run(first, schedule.before, count_runs)
    beyond = schedule.after(_last_with_run(schedule.before(end), schedule.after, count_runs))
    passed_over = ((earliest, first - 1), *backfill.left_out[1:-1], (end, beyond - 1))
    return replace(backfill, passed_over=tuple(period for period in passed_over if period[0] <= period[1]))


def _last_with_run(moment: int, step: Callable[[int], int], count_runs: Callable[[list[int]], int]) -> int:
    """Return the date at which the unbroken row of runs from a date ends."""
    for _ in range(_MOST_PASSED_OVER // _DATES_PER_CALL):
        dates = list(accumulate(repeat(0, _DATES_PER_CALL), lambda date, _: step(date), initial=moment))
        if count_runs(dates[1:]) < _DATES_PER_CALL:
            return dates[_leading_runs(dates[1:], count_runs)]
        moment = dates[-1]
    return moment


def _leading_runs(dates: list[int], count_runs: Callable[[list[int]], int]) -> int:
    """Return how many of the dates have a run before the first that has none."""
    return bisect_left(range(1, len(dates)), True, key=lambda length: count_runs(dates[:length]) < length)


def _awaits_turn(record: BackfillRecord, run: BackfillRun) -> bool:
    first, last = record.reached
    return holds(record.backfill.periods, [(run.moment, run.moment)]) and not first <= run.moment <= last


def _after_turn(
    record: BackfillRecord, run: BackfillRun, other_runs: Callable[[], list[BackfillRun]], schedule: Schedule
) -> BackfillRecord:
    reached = (min(record.reached[0], run.moment), max(record.reached[1], run.moment))
    backfill = replace(record.backfill, gone_by=(record.reached,))
    record = replace(record, backfill=backfill, reached=reached, last_turn=run.started)
    periods = record.backfill.periods
    if reached[0] > periods[0][0] or schedule.after(reached[1]) <= periods[-1][1]:
        return record
    # On SQLite a backfill's runs are created one by one, so the first may not have seen them all.
    late = [other.moment for other in other_runs() if other.request == run.request and not other.clear_number]
    periods = _contiguous([*periods, *schedule.periods_of(late)])
    return replace(record, backfill=replace(record.backfill, periods=periods, left_out=_left_out(periods, schedule)))


def _contiguous(periods: list[tuple[int, int]]) -> Ranges:
    return tuple(
        (first, end - 1) for first, end in joined(((first, last + 1) for first, last in periods), len(periods))
    )


def _left_out(periods: Ranges, schedule: Schedule) -> Ranges:
    """Return the gaps between the periods, and one period on each side: Airflow may have passed over those too."""
    first, end = periods[0][0], periods[-1][1] + 1
    gaps = ((before[1] + 1, after[0] - 1) for before, after in pairwise(periods))
    return ((schedule.before(first), first - 1), *gaps, (end, schedule.after(end) - 1))
