"""Works out which date a run loads, from its logical date and its vars."""

import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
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
_MONTH = re.compile(r"((?:19|20)\d\d)[-/_]?(\d\d)")
_DAY_FORMAT = re.compile(r"""['"]((?=[^'"]*%[Yy])(?=[^'"]*%-?[dj])[^'"]*)['"]""")
_EPOCH_SECONDS = re.compile(r"\d{10}(?:\.\d+)?")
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
    near = min(_moments(_in_iso(by_hand, options.vars).values()), default=logical)
    moment = _run_that_gives(by_hand, options.vars, schedule, near)
    if not values:
        return RunDate(moment=moment, on_schedule=on_schedule)
    dates = _in_iso(values, options.vars).values()
    times = [value for value in dates if not _ONLY_A_DATE.fullmatch(value)]
    period = schedule.period_at(moment) if schedule.is_known else _HOUR if any(map(_has_digits, times)) else DAY
    gap = moment - schedule.before(moment) if schedule.cron and schedule.may_run_at(moment) else period
    if not times:
        period, gap = max(period, DAY), max(gap, DAY)
    # A day on which the clocks go back is longer than its period.
    following = max(moment + period, schedule.after(moment) if schedule.cron else 0)
    return RunDate(
        moment=moment,
        key=digest(values),
        period=period,
        offset=_loaded(dates, moment, period, default=moment) - moment,
        own_vars=_own_vars(values, options.vars, schedule, (moment - gap, moment, following)),
        gap=gap if gap < period else 0,
        on_schedule=on_schedule,
        set_by_hand=bool(by_hand),
        logical=logical if by_hand else 0,
    )


def date_of_table(
    date: RunDate, values: Mapping[str, str], variables: Mapping[str, str], given: Collection[str]
) -> RunDate:
    """Return a run's date for a table whose SQL holds only these of its date vars. The run has set `given` itself."""
    values, now = _in_iso(values, variables), int(time.time())
    starts = {name: "-".join((*month.groups(), "01")) for name in values if (month := _MONTH.fullmatch(values[name]))}
    moments = [
        (moment, name in given, name in date.own_vars)
        for name, value in {**values, **starts}.items()
        for moment in _moments([value])
    ]
    if not moments:
        return date
    reach, is_given, is_own = max(moments)
    moment = date.logical if date.logical and not is_given else date.moment
    loaded = _loaded(values.values(), moment, date.period, default=date.loaded)
    # A window that is left open with a date far ahead has loaded nothing beyond today.
    own_day = reach if is_own and not (is_given and reach > now) else 0
    return replace(date, moment=moment, offset=loaded - moment, reach=min(reach, now), own_day=own_day)


def _own_vars(
    names: Collection[str], variables: Mapping[str, str], schedule: Schedule, moments: Sequence[int]
) -> tuple[str, ...]:
    """Return the date vars that have another value at each of these moments. A project's only one is its date."""
    if len(names) == 1:
        return tuple(names)
    own = []
    for name in names:
        with suppress(VariableError):
            values = {_rendered({name: variables.get(name, "")}, schedule, moment)[name] for moment in moments}
            own += [name] if len(values) == len(moments) else []
    return tuple(own)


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
            rendered = _rendered(templates, schedule, moment)
            if [_moments([rendered[name]]) or rendered[name] for name in templates] == wanted:
                return moment
    return near


def _rendered(templates: Mapping[str, str], schedule: Schedule, moment: int) -> dict[str, str]:
    start, end = (datetime.fromtimestamp(each, UTC) for each in (moment, schedule.interval_end(moment)))
    return render_outside_airflow(templates, start, schedule.zone, end)


def _in_iso(values: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """Return the values, with those that their templates write in a format of their own as ISO dates or times."""
    written = dict(values)
    for name, value in values.items():
        template = variables.get(name, "")
        # A format that repeats a field, as a path may, fails as a regular expression.
        with suppress(ValueError, re.error):
            if "timestamp" in template and _EPOCH_SECONDS.fullmatch(value):
                written[name] = datetime.fromtimestamp(float(value), UTC).isoformat()
            elif formats := _DAY_FORMAT.findall(template):
                moment = datetime.strptime(value, form := formats[-1].replace("%-", "%"))
                written[name] = (moment if "%H" in form or "%I" in form else moment.date()).isoformat()
    return written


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
