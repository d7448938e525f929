"""Works out which date a run loads, from its logical date and its vars."""

import re
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

from msgspec.structs import replace

from airflow_sqlx.config.dag_options import ProjectOptions
from airflow_sqlx.config.variables import VariableError, is_template, render_outside_airflow
from airflow_sqlx.planning.dates import DAY
from airflow_sqlx.planning.load import RunDate
from airflow_sqlx.planning.table_record import digest
from airflow_sqlx.runs.schedule import Schedule

# An XCom counts, because it may well be the run's date.
_READS_DATE = re.compile(
    r"(?<![\w.])(?:(?:local_|next_|prev_|yesterday_|tomorrow_)?(?:ds|ts)(?:_nodash\w*)?|\w*(?:logical|execution)_date\w*"
    r"|\w*data_interval_\w+|dag_run|ti|task_instance|triggering_\w+_events)\b"
)
_ONLY_A_DATE = re.compile(r"\d{4}(?:[-/_]?\d\d){0,2}")
_HOUR = 3600
_DATES_TRIED = 400


def date_vars(options: ProjectOptions, given: Iterable[str] = ()) -> list[str]:
    """Return the names of the vars that hold a run's date: templates that read it, and dates that the run has set."""
    templates = {name for name, value in options.vars.items() if is_template(value) and _READS_DATE.search(value)}
    return sorted(templates | {name for name in given if options.run_vars.get(name) == "date"})


def run_date(
    options: ProjectOptions,
    variables: Mapping[str, str],
    given: Mapping[str, str],
    logical_date: datetime,
    schedule: Schedule,
    *,
    on_schedule: bool,
) -> RunDate:
    """Return the date of a run with these rendered vars, of which it set `given` itself."""
    values = {name: variables[name] for name in date_vars(options, given)}
    by_hand = {name: value for name, value in values.items() if name in given}
    logical = int(logical_date.timestamp())
    moment = _run_that_gives(by_hand, options.vars, schedule, min(_moments(by_hand.values()), default=logical))
    if not values:
        return RunDate(moment=moment, on_schedule=on_schedule)
    times = [value for value in values.values() if not _ONLY_A_DATE.fullmatch(value)]
    period = schedule.period_at(moment) if schedule.is_known else _HOUR if any(map(_has_digits, times)) else DAY
    gap = moment - schedule.before(moment) if schedule.cron and schedule.may_run_at(moment) else period
    if not times:
        period, gap = max(period, DAY), max(gap, DAY)
    return RunDate(
        moment=moment,
        key=digest(values),
        period=period,
        offset=_loaded(values.values(), moment, period, default=moment) - moment,
        gap=gap if gap < period else 0,
        on_schedule=on_schedule,
        set_by_hand=bool(by_hand),
        logical=logical if by_hand else 0,
    )


def date_of_table(date: RunDate, values: Mapping[str, str], given: Collection[str]) -> RunDate:
    """Return a run's date for a table whose SQL holds only these of its date vars. The run has set `given` itself."""
    moments = [(moment, name in given) for name, value in values.items() for moment in _moments([value])]
    if not moments:
        return date
    reach, is_given = max(moments)
    moment = date.logical if date.logical and not is_given else date.moment
    loaded = _loaded(values.values(), moment, date.period, default=date.loaded)
    # A window that is left open with a date far ahead has loaded nothing beyond today.
    return replace(date, moment=moment, offset=loaded - moment, reach=min(reach, int(time.time())))


def _loaded(values: Iterable[str], moment: int, period: int, *, default: int) -> int:
    """Return the date that vars stand for. Of a window's two ends that is the earlier, unless it is a long way back."""
    moments = _moments(value for value in values if period >= DAY or not _ONLY_A_DATE.fullmatch(value))
    return min((each for each in moments if moment - each <= 32 * max(period, DAY)), default=default)


def _run_that_gives(values: Mapping[str, str], variables: Mapping[str, str], schedule: Schedule, near: int) -> int:
    """Return the nearest date of the schedule whose templates give these values, or `near` if none is found."""
    templates = {name: variables[name] for name in values if is_template(variables.get(name, ""))}
    wanted = [_moments([values[name]]) or values[name] for name in templates]
    # A template that needs Airflow cannot be tried on other dates.
    with suppress(VariableError):
        for moment in islice(schedule.around(near), _DATES_TRIED) if templates else ():
            start, end = (datetime.fromtimestamp(each, UTC) for each in (moment, schedule.interval_end(moment)))
            rendered = render_outside_airflow(templates, start, schedule.zone, end)
            if [_moments([rendered[name]]) or rendered[name] for name in templates] == wanted:
                return moment
    return near


def _has_digits(value: str) -> bool:
    return any(map(str.isdigit, value))


def _moments(values: Iterable[str]) -> list[int]:
    moments = []
    for value in values:
        try:
            moment = datetime.fromisoformat(re.sub("[/_]", "-", value))
        except ValueError:
            continue
        moments.append(int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()))
    return moments
