"""Compilation variables that differ from run to run: the author's templates, and the values that a run may set."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from airflow_sqlx.compiler.project.settings import read_settings
from airflow_sqlx.config.dag_options import VarPattern, VarType
from airflow_sqlx.errors import SqlxError, did_you_mean

if TYPE_CHECKING:
    from jinja2 import Environment

_MAX_VALUE_LENGTH = 1024
_FIXED_DATE = datetime(2000, 1, 1, tzinfo=UTC)
_TYPES: dict[VarType, tuple[str, str]] = {
    # Punctuation stands only between words, so it cannot pair up into a comment marker with the SQL around it.
    "string": (r"\w+(?:[-+.:@/]\w+)*", "letters, digits and _, joined by single - + . : @ or /"),
    "integer": (r"-?\d+", "a whole number"),
    "number": (r"-?\d+(?:\.\d+)?", "a number"),
    "boolean": ("true|false", "true or false"),
    "date": (r"\d{4}-\d\d-\d\d", "a date such as 2026-01-31"),
}


class VariableError(SqlxError):
    pass


def is_template(value: str) -> bool:
    return "{{" in value or "{%" in value


def describe_rule(rule: VarType | VarPattern) -> str:
    return f"text that matches {rule.pattern}" if isinstance(rule, VarPattern) else _TYPES[rule][1]


def check_run_vars(given: Mapping[str, object], opened: Mapping[str, VarType | VarPattern]) -> dict[str, str]:
    """Values from whoever triggered a run end up in SQL, so each must be one that the DAG's author allowed."""
    checked = {}
    for name, value in given.items():
        if name not in opened:
            hint = did_you_mean(name, opened) or " The DAG's author opens a var by listing it under `run_vars`."
            raise VariableError(f"vars: a run may not set {name!r}.{hint}")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if not isinstance(value, str | int | float) or not _allows(opened[name], text):
            raise VariableError(f"vars: {name!r} must be {describe_rule(opened[name])}, not {value!r:.100}.")
        checked[name] = text
    return checked


def _allows(rule: VarType | VarPattern, text: str) -> bool:
    if len(text) > _MAX_VALUE_LENGTH:
        return False
    if isinstance(rule, VarPattern):
        return bool(re.fullmatch(rule.pattern, text))
    if not re.fullmatch(_TYPES[rule][0], text, re.NOFLAG if rule == "string" else re.ASCII):
        return False
    try:
        return rule != "date" or bool(date.fromisoformat(text))
    except ValueError:
        return False


def date_context(moment: datetime) -> dict[str, Any]:
    """`ds` and its kin as Airflow would set them for a run at `moment`."""
    import pendulum

    logical_date = pendulum.instance(moment)
    return {
        "logical_date": logical_date,
        "data_interval_start": logical_date,
        "data_interval_end": logical_date,
        "ds": logical_date.strftime("%Y-%m-%d"),
        "ds_nodash": logical_date.strftime("%Y%m%d"),
        "ts": logical_date.isoformat(),
        "ts_nodash": logical_date.strftime("%Y%m%dT%H%M%S"),
        "ts_nodash_with_tz": logical_date.isoformat().replace("-", "").replace(":", ""),
    }


def render_vars(templates: Mapping[str, str], context: Mapping[str, Any], environment: "Environment") -> dict[str, str]:
    rendered = {}
    for name, value in templates.items():
        try:
            rendered[name] = environment.from_string(value).render(context) if is_template(value) else value
        except Exception as error:  # A template can call any macro, and so raise anything.
            raise VariableError(f"vars: the template of {name!r}, {value!r}, cannot be rendered: {error}") from None
    return rendered


def render_outside_airflow(templates: Mapping[str, str], moment: datetime) -> dict[str, str]:
    """Render with the dates of a run at `moment`, and the macros that are only arithmetic on dates."""
    if not any(map(is_template, templates.values())):
        return dict(templates)
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    macros = SimpleNamespace(
        datetime=datetime,
        timedelta=timedelta,
        ds_add=lambda ds, days: (date.fromisoformat(ds) + timedelta(days)).isoformat(),
        ds_format=lambda ds, given, wanted: datetime.strptime(ds, given).strftime(wanted),
    )
    environment = SandboxedEnvironment(undefined=StrictUndefined)
    environment.filters |= {
        key: _date_filter(key) for key in ("ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz")
    }
    return render_vars(templates, date_context(moment) | {"macros": macros}, environment)


def parse_time_vars(variables: Mapping[str, str], project_dir: Path) -> dict[str, str]:
    """No run is known yet, so a template gives way to the project's own value, or is rendered for a fixed date."""
    templates = {name: value for name, value in variables.items() if is_template(value)}
    own = read_settings(project_dir).vars if templates else {}
    return dict(variables) | {
        name: own[name] if name in own else _render_for_fixed_date(name, value) for name, value in templates.items()
    }


def _render_for_fixed_date(name: str, template: str) -> str:
    try:
        return render_outside_airflow({name: template}, _FIXED_DATE)[name]
    except VariableError:
        # It needs a run, such as for an XCom. If it is simply wrong, the run will say so.
        return _FIXED_DATE.date().isoformat()


def _date_filter(key: str) -> Callable[[datetime], str]:
    return lambda moment: date_context(moment)[key]
