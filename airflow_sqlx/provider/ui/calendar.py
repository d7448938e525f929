"""Reads and shows dates as a DAG's users mean them: in its time zone, and as days unless it runs more often."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.provider.compat.timetable import Interval, Timetable

_RUNS_SAMPLED = 50
_YEARS = range(1970, 2200)


class Calendar:
    """A DAG's timetable, with dates as the page's fields give them: `2026-01-31` or `2026-01-31T06:00`."""

    def __init__(self, timetable: Timetable) -> None:
        self.timetable = timetable
        sample = islice(timetable.intervals_from(datetime.now(UTC)), _RUNS_SAMPLED)
        days = [self.day(interval.start) for interval in sample]
        self.has_times = len(set(days)) < len(days)

    def day(self, moment: datetime) -> str:
        return moment.astimezone(self.timetable.zone).strftime("%Y-%m-%d")

    def label(self, moment: datetime) -> str:
        """Return a run's date for display. A daily schedule's own dates need no time, and neither does midnight."""
        local = moment.astimezone(self.timetable.zone)
        time = local.strftime("%H:%M")
        if not self.has_times and (time == "00:00" or self._first_from(moment) == moment):
            return self.day(moment)
        comes_twice = local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
        return f"{self.day(moment)} {time}{f' {local:%Z}' if comes_twice else ''}"

    def span(self, text: str) -> tuple[datetime, datetime]:
        """Return the start and the end of the day or the minute that a field names. Raise SqlxError if it is none."""
        try:
            local = datetime.fromisoformat(text)
        except ValueError:
            raise SqlxError(f"{text!r} is not a date such as 2026-01-31.") from None
        if local.year not in _YEARS:
            raise SqlxError(f"The year of {text} is not between {_YEARS[0]} and {_YEARS[-1]}.")
        local = local.replace(tzinfo=local.tzinfo or self.timetable.zone)
        length = timedelta(minutes=1) if "T" in text else timedelta(days=1)
        return local.astimezone(UTC), (local + length).astimezone(UTC)

    def intervals_from(self, text: str) -> Iterator[Interval]:
        """Yield the schedule's intervals from the day or the minute that a field names."""
        return self.timetable.intervals_from(self.span(text)[0])

    def date_of_run(self, text: str) -> tuple[datetime, Interval | None]:
        """Return the logical date for one run: the schedule's first in that day or minute, with its interval."""
        start, end = self.span(text)
        interval = next(self.timetable.intervals_from(start), None)
        return (interval.start, interval) if interval and interval.start < end else (start, None)

    def _first_from(self, moment: datetime) -> datetime | None:
        return next((interval.start for interval in self.timetable.intervals_from(moment)), None)
