"""Decides from a table's history whether a write may repeat earlier work, and whether a refresh is still due."""

from enum import Enum, auto

from msgspec import Struct

from airflow_sqlx.planning.dates import DAY, Ranges, common, holds, joined
from airflow_sqlx.planning.load import Backfill, Load, Novelty, RunDate
from airflow_sqlx.planning.plan import PlanError
from airflow_sqlx.planning.table_record import TableRecord, whole_minute


class Overlap(Enum):
    """How a write's rows may overlap with those that the table already holds."""

    # The date has not been written, but the run is not the next in line: a backfill, or an earlier date.
    UNLIKELY = auto()
    # The last build may have loaded the date, or a run whose vars lay further on.
    POSSIBLE = auto()
    # The date has been written.
    LIKELY = auto()
    # This task has just built the table, and the build may have left the run's own date out.
    OWN_BUILD = auto()


class Repeat(Struct, frozen=True, kw_only=True):
    """Why a write has to compare its rows with the table's first."""

    overlap: Overlap
    # Whether no later date has been written.
    newest: bool = False
    # Whether the table's record goes back to a build of ours.
    after_known_build: bool = False
    # Whether this task has written the table before, and how many rows it had then.
    by_this_task: bool = False
    rows_before: int | None = None


class DatesAtRisk(Struct, frozen=True):
    """The periods that a backfill's rebuild must not drop, because the backfill will not load them again."""

    periods: Ranges
    # False for a table with no record, whose rows alone say which dates it holds.
    have_run: bool


def repeat_for(record: TableRecord | None, load: Load) -> Repeat | None:
    """Return why a task's first write must compare its rows, or None for an ordinary write."""
    date = load.date
    written = bool(date.key) and record is not None and _was_written(record, date)
    if not load.dated:
        return Repeat(overlap=Overlap.POSSIBLE) if load.backfill or written else None
    if written:
        return Repeat(overlap=Overlap.LIKELY)
    if record is None:
        return Repeat(overlap=Overlap.POSSIBLE, newest=not load.backfill)
    if record.had_own_day(date):
        return Repeat(overlap=Overlap.POSSIBLE)
    in_line = date.moment > record.latest and not (load.backfill or date.set_by_hand)
    if record.covered_until is not None and (date.moment <= record.covered_until or not record.settled):
        return Repeat(overlap=Overlap.POSSIBLE, newest=in_line, after_known_build=record.has_known_build)
    if date.moment > record.latest and record.has_passed(date):
        # A var has been given a longer lag, or was set ahead by hand.
        return Repeat(overlap=Overlap.POSSIBLE)
    return None if in_line else Repeat(overlap=Overlap.UNLIKELY)


def _was_written(record: TableRecord, date: RunDate) -> bool:
    if date.key in (record.latest_key, record.furthest_key):
        return True
    moment = whole_minute(date.moment)
    # Two triggers on one day can differ in a var that holds the time, and still load the same rows.
    next_day = moment // DAY > record.latest // DAY and date.period <= DAY
    if moment > record.latest and (date.on_schedule or next_day) and not date.set_by_hand:
        return False
    back, ahead = date.gap or date.period, date.short_period or date.period
    return bool(common(record.dates, ((moment - back + 1, moment + ahead - 1),)))


def refresh_is_due(
    record: TableRecord | None, created_at: int, load: Load, *, key: str, task: str, handled: bool, tried_at: int | None
) -> bool:
    """Return whether the refresh that a run asks for has still to be made.

    `key` identifies the run or its backfill, and `task` the task. `handled` says that the task has written the table
    under the same parameters, and `tried_at` when it last sent a job for them before a clear. Raise PlanError where a
    clear and a new backfill would differ and look alike.
    """
    if record and record.build_key == key:
        return record.builder == task
    if (backfill := load.backfill) is None:
        return not handled
    if max(created_at, record.built_at if record else 0) > backfill.started:
        return False
    if backfill.novelty is Novelty.CONTINUED and handled:
        return False
    # Once the task has been cleared, the backfill's other runs have had their turn, and load nothing again.
    cleared = backfill.run_was_cleared or (tried_at is not None and tried_at > backfill.started)
    to_load = ((load.date.moment, load.date.moment + load.date.period - 1),) if cleared else backfill.periods
    reloads_all = record and holds(to_load, record.dates) and not common(backfill.gone_by, record.dates)
    if backfill.novelty is Novelty.NEW or reloads_all:
        return True
    if backfill.novelty is Novelty.UNCLEAR and (handled or (record and record.build_key == backfill.earlier_key != "")):
        raise _look_alike(
            "has refreshed the table before", "which must not rebuild again, or is part of a new backfill"
        )
    # A task that died before it sent a job has left no time of its own.
    tried_at = tried_at or backfill.earlier_started
    if record and tried_at and record.written_at > tried_at:
        raise _look_alike("failed to refresh the table before", "or has kept its old conf in a backfill that has none")
    return True


def _look_alike(what_it_did: str, other_reading: str) -> PlanError:
    return PlanError(
        f"nothing was written. This run {what_it_did}, and other runs have written it since. Airflow does not say "
        f"whether the run was cleared, {other_reading}. Backfill these dates again with reprocessing, and say in the "
        'conf what you want: {"full_refresh": false} keeps the other dates, and {"_again": 1} beside your parameters '
        "rebuilds."
    )


def dates_at_risk(record: TableRecord | None, backfill: Backfill | None) -> DatesAtRisk | None:
    """Return the dates that a backfill's rebuild has to keep, if there are any."""
    if backfill is None or backfill.drop_other_dates or not backfill.left_out:
        return None
    ran = tuple(period for period in backfill.left_out if record and common(record.dates, (period,)))
    # The record starts anew with each build, and the build may have kept dates that ran before it.
    ran += backfill.passed_over
    periods = {*ran, *(backfill.left_out if record is None or not record.has_known_build else ())}
    return DatesAtRisk(joined(periods, len(periods)), have_run=bool(ran)) if periods else None
