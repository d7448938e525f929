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
    moment = _run_that_gives(by_hand, options.vars, schedule, min(_moments(by_hand.values()), default=logical))
    if not values:
        return RunDate(moment=moment, on_schedule=on_schedule)
    times = [value for value in values.values() if not _ONLY_A_DATE.fullmatch(value)]
    period = schedule.period_at(moment) if schedule.is_known else _HOUR if any(map(_has_digits, times)) else DAY
    on_cron = schedule.cron and schedule.may_run_at(moment)
    gap, ahead = (moment - schedule.before(moment), schedule.after(moment) - moment) if on_cron else (period, period)
    if not times:
        # Runs within a day share their date, but a day of 23 hours is a whole one.
        period, gap, ahead = (max(period, DAY), *(each if each >= DAY - _HOUR else DAY for each in (gap, ahead)))
    around = (moment - gap, moment, moment + ahead) if schedule.is_known else (moment - DAY, moment, moment + DAY)
    templates = {name: options.vars[name] for name in date_vars(options)}
    return RunDate(
        moment=moment,
        key=digest(values),
        period=period,
        offset=_loaded(values.values(), moment, period, default=moment) - moment,
        steady_vars=_steady(templates, schedule, around) if len(values) > 1 else (),
        templates=digest(templates),
        gap=gap if gap < period else 0,
        short_period=ahead if ahead < period else 0,
        on_schedule=on_schedule,
        set_by_hand=bool(by_hand),
        logical=logical if by_hand else 0,
    )


def date_of_table(
    date: RunDate, values: Mapping[str, str], variables: Mapping[str, str], given: Collection[str]
) -> RunDate:
    """Return a run's date for a table whose SQL holds only these of its date vars. The run has set `given` itself."""
    now = int(time.time())
    moving = {name: value for name, value in values.items() if name not in date.steady_vars}
    days = [(day, name in given) for name in moving for day in _days(moving[name], variables.get(name, ""))]
    # A window that is left open with a date far ahead has loaded nothing beyond today.
    own = [day for day, is_given in days if day <= now or not is_given]
    date = replace(date, own_day=min(own, default=0), last_own_day=max(own, default=0))
    if not (moments := _moments(values.values())):
        return date
    # If all the vars that show in its SQL are steady, JavaScript may have rewritten the one that was set.
    is_given = max(days)[1] if days else not moving or any(name in given for name in values)
    moment = date.logical if date.logical and not is_given else date.moment
    loaded = _loaded(values.values(), moment, date.period, default=date.loaded)
    return replace(date, moment=moment, offset=loaded - moment, reach=min(max(moments), now))


def _steady(templates: Mapping[str, str], schedule: Schedule, moments: Sequence[int]) -> tuple[str, ...]:
    """Return the vars whose templates give one value at two of these moments."""
    steady = []
    for name, template in templates.items():
        with suppress(VariableError):
            if len({_rendered({name: template}, schedule, moment)[name] for moment in moments}) < len(moments):
                steady.append(name)
    return tuple(steady)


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


def _days(value: str, template: str) -> list[int]:
    """Return the moment that a var holds, if it can be read in the format that its template writes."""
    if "timestamp" in template and _EPOCH_SECONDS.fullmatch(value):
        return [int(float(value))]
    # A week's number can look like a month.
    if (month := _MONTH.fullmatch(value)) and ("%m" in template or "[:" in template) and "%y" not in template:
        return _moments(["-".join((*month.groups(), "01"))])
    # A format that repeats a field, as a path may, fails as a regular expression.
    with suppress(ValueError, re.error):
        if formats := _DAY_FORMAT.findall(template):
            value = datetime.strptime(value, formats[-1].replace("%-", "%")).isoformat()
    return _moments([value])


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
