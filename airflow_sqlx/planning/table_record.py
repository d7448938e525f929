"""What a table's labels say about the runs that wrote it. They are a stored format.

Labels are set by the statement that creates a table, and go when anything else replaces it, so a record never outlives
the rows that it describes. A table with no record is compared before it is written.
"""

from collections.abc import Mapping
from hashlib import sha256

from msgspec import Struct, json
from msgspec.structs import replace

from airflow_sqlx.planning.dates import Ranges, holds, joined
from airflow_sqlx.planning.load import RunDate
from airflow_sqlx.planning.plan import PlanError

FORMAT = 1
BUILT_FOR = "sqlx_built_for"
# A label holds 63 characters. Filling gaps between dates only makes a later write more careful.
_MOST_RANGES = 4
_MOST_LAGS = 4
_LAST_MINUTE = 0xFFFFFFF
_NONE = "none"
# Starts the `build_key` of a table that a restore has given rows which no build of ours has made, or is still writing.
NO_BUILD = "x"


class PendingWrite(Struct, frozen=True):
    """The last job that was about to write the table. The next writer finds out how it ended."""

    task: str
    number: int
    date: RunDate


class TableRecord(Struct, frozen=True, kw_only=True):
    """The history of an incremental table since it was last built."""

    # In milliseconds since the epoch. 0 if it was not built by us, or not with a record.
    built_at: int = 0
    # The run or the backfill that built it.
    build_key: str = ""
    # The task that built it, until another task writes to it.
    builder: str = ""
    # The dates that it has been written for, and the date key of the latest.
    dates: Ranges = ()
    latest_key: str = ""
    # The furthest that any write's vars have reached, with its date key. A run's date does not tell, since a var's
    # distance from it can change.
    furthest: int = 0
    furthest_key: str = ""
    # The own days of its writes, the last one's lags by a digest of the var's name, and the latest day under others.
    days: Ranges = ()
    lags: dict[str, str] = {}
    old_lag_until: int = 0
    # When the last write since the build ended, in milliseconds since the epoch.
    written_at: int = 0
    # Rows of dates up to this one may be there although `dates` lacks them, as after a build of every date.
    covered_until: int | None = None
    # Whether a comparison has shown that later dates are not there.
    settled: bool = True
    pending: PendingWrite | None = None

    @property
    def latest(self) -> int:
        return self.dates[-1][1] if self.dates else -1

    @property
    def has_known_build(self) -> bool:
        """Whether its rows go back to a build of ours."""
        return self.built_at > 0 and not self.build_key.startswith(NO_BUILD)

    def has_passed(self, date: RunDate) -> bool:
        """Return whether an earlier write's vars have reached further than these, or as far and then been left."""
        reach = whole_minute(date.reach)
        return 0 < reach < self.furthest or (0 < reach == self.furthest and self.latest_key != self.furthest_key)

    def had_own_day(self, date: RunDate) -> bool:
        """Return whether another date's run may have loaded this one's own day, as it can under another lag."""
        if self._has_other_lag(date) and 0 < whole_minute(date.last_own_day) == self.furthest:
            return True
        day = whole_minute(date.own_day)
        return day <= self.with_lags(date).old_lag_until and holds(self.days, [(day, day)])

    def with_lags(self, date: RunDate) -> "TableRecord":
        """Return the record as a write under this date's lags finds it."""
        until = self.days[-1][1] if self.days and self._has_other_lag(date) else self.old_lag_until
        # A day that is set by hand has a lag of its own.
        until = max(until, whole_minute(date.own_day) if date.set_back else 0)
        return replace(self, lags=_lags(date), old_lag_until=until)

    def _has_other_lag(self, date: RunDate) -> bool:
        return any(self.lags.get(var, lag) != lag for var, lag in _lags(date).items())

    def with_date(self, date: RunDate) -> "TableRecord":
        """Return the record once a write for this date has committed."""
        moment, reach = whole_minute(date.moment), whole_minute(date.reach)
        dates = joined([*self.dates, (moment, moment)], _MOST_RANGES)
        days = joined([*self.days, (whole_minute(date.own_day),) * 2], _MOST_RANGES) if date.own_day else self.days
        latest_key = date.key if moment >= self.latest else self.latest_key
        record = replace(self, dates=dates, days=days, latest_key=latest_key)
        is_furthest = reach > 0 and (reach, moment) >= (self.furthest, self.latest)
        return replace(record, furthest=reach, furthest_key=date.key) if is_furthest else record

    def labels(self) -> dict[str, str]:
        """Return the record as labels."""
        until, pending = self.covered_until, self.pending
        write = pending and f"{pending.task}_{pending.number}_{_minutes(pending.date.moment)}_{pending.date.key}"
        # The pending write's own label has no room for the date in its vars.
        reach = f"{_minutes(self.furthest)}_{self.furthest_key}_{_minutes(pending.date.reach) if pending else ''}"
        own_day = _minutes(pending.date.own_day if pending else 0)
        return {
            "sqlx_format": str(FORMAT),
            "sqlx_built": f"{self.built_at}_{self.build_key}_{self.builder}",
            "sqlx_dates": _label(self.dates),
            "sqlx_days": _label(self.days),
            "sqlx_vars": "_".join([_minutes(self.old_lag_until), own_day, *map("-".join, self.lags.items())]),
            "sqlx_latest": f"{self.written_at}_{self.latest_key}_{reach}",
            "sqlx_covers": _NONE if until is None else f"{_minutes(until)}_{'closed' if self.settled else 'open'}",
            "sqlx_write": write or _NONE,
        }


def digest(*values: object, length: int = 10) -> str:
    """Return a short hash that can stand in a label."""
    return sha256(json.encode(values)).hexdigest()[:length]


def read_record(labels: Mapping[str, str]) -> TableRecord | None:
    """Return the record in a table's labels, or None if any part of it is missing or damaged."""
    try:
        if int(labels["sqlx_format"]) > FORMAT:
            raise PlanError("it was last written by a newer airflow-sqlx. Upgrade it here too.")
        return _decoded({key: "" if value == _NONE else value for key, value in labels.items()})
    except (KeyError, ValueError):
        return None


def built_for(date: RunDate) -> str:
    """Return the label of a table or view that a run has replaced for its date."""
    return f"{_minutes(date.moment)}_{date.key}"


def read_built_for(label: str) -> RunDate | None:
    """Return the date in such a label, or None if it holds none."""
    minutes, _, key = label.partition("_")
    try:
        return RunDate(moment=_seconds(minutes), key=key)
    except ValueError:
        return None


def whole_minute(moment: int) -> int:
    """Return a moment as precisely as a record keeps it."""
    return _seconds(_minutes(moment))


def _decoded(labels: Mapping[str, str]) -> TableRecord:
    built_at, build_key, builder = labels["sqlx_built"].split("_")
    written_at, latest_key, furthest, furthest_key, reach = labels["sqlx_latest"].split("_")
    old_lag_until, own_day, *lags = labels["sqlx_vars"].split("_")
    until, _, state = labels["sqlx_covers"].partition("_")
    pending = None
    if labels["sqlx_write"]:
        task, number, minutes, key = labels["sqlx_write"].split("_")
        date = RunDate(moment=_seconds(minutes), key=key, reach=_seconds(reach), own_day=_seconds(own_day))
        pending = PendingWrite(task, int(number), date)
    return TableRecord(
        built_at=int(built_at),
        build_key=build_key,
        builder=builder,
        dates=_ranges(labels["sqlx_dates"]),
        days=_ranges(labels["sqlx_days"]),
        lags=dict(each.split("-") for each in lags),
        old_lag_until=_seconds(old_lag_until),
        latest_key=latest_key,
        furthest=_seconds(furthest),
        furthest_key=furthest_key,
        written_at=int(written_at),
        covered_until=_seconds(until) if until else None,
        settled=state != "open",
        pending=pending,
    )


def _lags(date: RunDate) -> dict[str, str]:
    return {digest(name, length=4): lag for name, lag in sorted(date.lags.items())[:_MOST_LAGS]}


def _label(ranges: Ranges) -> str:
    return "_".join(f"{_minutes(first)}-{_minutes(last)}" for first, last in ranges) or _NONE


def _ranges(label: str) -> Ranges:
    ends = (each.split("-") for each in label.split("_") if each)
    return tuple((_seconds(first), _seconds(last)) for first, last in ends)


def _minutes(moment: int) -> str:
    return f"{min(max(moment // 60, 0), _LAST_MINUTE):x}"


def _seconds(minutes: str) -> int:
    return int(minutes, 16) * 60
