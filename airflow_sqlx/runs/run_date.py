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
from airflow_sqlx.runs.dated_actions import Held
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
_MID_MONTH = int(datetime(2001, 6, 15, 12, tzinfo=UTC).timestamp())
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
    templates = {name: options.vars[name] for name in date_vars(options)}
    near = min(_moments(by_hand.values()), default=logical)
    # An hour that is set by hand is that of the run's day, although another day's may be nearer.
    sets_some = by_hand and by_hand.keys() < templates.keys()
    same = _run_that_gives(values, options.vars, schedule, near) if sets_some else None
    moment = same or _run_that_gives(by_hand, options.vars, schedule, near) or near
    if not values:
        return RunDate(moment=moment, on_schedule=on_schedule)
    times = [value for value in values.values() if not _ONLY_A_DATE.fullmatch(value)]
    period = schedule.period_at(moment) if schedule.is_known else _HOUR if any(map(_has_digits, times)) else DAY
    on_cron = schedule.cron and schedule.may_run_at(moment)
    gap, ahead = (moment - schedule.before(moment), schedule.after(moment) - moment) if on_cron else (period, period)

    def moves(length: int) -> bool:
        return all(_differs(each, schedule, moment, moment + length) for each in templates.values())

    # A change of the clocks shortens a period, and may give two runs one date in UTC.
    if not times:
        period = max(period, DAY)
        gap = gap if gap == DAY - _HOUR and moves(-gap) else max(gap, DAY)
    ahead = ahead if DAY - _HOUR <= ahead < period and moves(ahead) else period
    around = (moment - gap, moment, moment + ahead) if schedule.is_known else (moment - DAY, moment, moment + DAY)
    steady = (name for name in templates if len(values) > 1 and _differs(templates[name], schedule, *around) is False)
    return RunDate(
        moment=moment,
        key=digest(values),
        period=period,
        offset=_loaded(values.values(), moment, period, default=moment) - moment,
        steady_vars=tuple(steady),
        lags={name: digest(_lag(template), length=5) for name, template in templates.items()},
        gap=gap if gap < period else 0,
        short_period=ahead if ahead < period else 0,
        on_schedule=on_schedule,
        set_by_hand=bool(by_hand),
        logical=logical if by_hand and not same else 0,
    )


def date_of_table(
    date: RunDate, values: Mapping[str, str], held: Held, variables: Mapping[str, str], given: Collection[str]
) -> RunDate:
    """Return a run's date for a table whose SQL holds only some of its date vars. The run has set `given` itself."""
    now = int(time.time())
    moving = [name for name in (*held.as_written, *held.without_dashes) if name not in date.steady_vars]
    days = [(day, name in given) for name in moving for day in _days(values[name], variables.get(name, ""))]
    # A window that is left open with a date far ahead has loaded nothing beyond today.
    own = sorted((day, is_given) for day, is_given in days if day <= now or not is_given) or [(0, False)]
    lags = {name: lag for name, lag in date.lags.items() if name in moving}
    date = replace(date, own_day=own[0][0], last_own_day=own[-1][0], lags=lags)
    moments = [(moment, name) for name in held.as_written for moment in _moments([values[name]])]
    if not moments:
        return date
    # A month's start says less about the run than a day does.
    *_, is_given = max((name in given or name in moving, moment, name in given) for moment, name in moments)
    by_logical = bool(date.logical) and not is_given
    moment = date.logical if by_logical else date.moment
    loaded = _loaded((values[name] for name in held.as_written), moment, date.period, default=date.loaded)
    reach = min(max(moments)[0], now)
    return replace(date, moment=moment, offset=loaded - moment, reach=reach, set_back=by_logical and own[0][1])


def _differs(template: str, schedule: Schedule, *moments: int) -> bool | None:
    """Return whether a template gives another value at each of these moments, or None if it needs Airflow."""
    with suppress(VariableError):
        return len({_rendered({"": template}, schedule, moment)[""] for moment in moments}) == len(moments)
    return None


def _lag(template: str) -> str:
    """Return what changes with a template's distance from the run's date, and not with its wording."""
    with suppress(VariableError):
        return _rendered({"": template}, Schedule(), _MID_MONTH)[""]
    return "".join(re.findall(r"-?\d+", template))


def _loaded(values: Iterable[str], moment: int, period: int, *, default: int) -> int:
    """Return the date that vars stand for. Of a window's two ends that is the earlier, unless it is a long way back."""
    moments = _moments(value for value in values if period >= DAY or not _ONLY_A_DATE.fullmatch(value))
    return min((each for each in moments if moment - each <= 32 * max(period, DAY)), default=default)


def _run_that_gives(
    values: Mapping[str, str], variables: Mapping[str, str], schedule: Schedule, near: int
) -> int | None:
    """Return the nearest date of the schedule whose templates give these values, if one is found."""
    templates = {name: variables[name] for name in values if is_template(variables.get(name, ""))}
    wanted = [_moments([values[name]]) or values[name] for name in templates]
    # A template that needs Airflow cannot be tried on other dates.
    with suppress(VariableError):
        for moment in islice(schedule.around(near), _DATES_TRIED) if templates else ():
            rendered = _rendered(templates, schedule, moment)
            if [_moments([rendered[name]]) or rendered[name] for name in templates] == wanted:
                return moment
    return None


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
