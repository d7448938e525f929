"""A DAG run as one of its tasks sees it: its parameters, its identity, its date and its vars."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from airflow_sqlx.config.variables import check_run_vars, date_context, is_template, render_vars
from airflow_sqlx.planning.load import Backfill
from airflow_sqlx.planning.table_record import digest
from airflow_sqlx.provider.compat.sdk import Context, redact
from airflow_sqlx.provider.compat.task_view import SCHEDULED_RUN_IDS, TaskStates, TaskView
from airflow_sqlx.provider.dags.assets import target_of
from airflow_sqlx.runs.parameters import RunParameters, read_parameters
from airflow_sqlx.runs.project import Project
from airflow_sqlx.runs.run_date import date_vars, run_date
from airflow_sqlx.runs.run_plan import PlannedRun, RunFacts
from airflow_sqlx.warehouse.job_options import RunIdentity

# Release 0.1.0 wrote this key into each run's conf.
_FORMAT_1_KEY = "_sqlx"
_REFRESH_PARAMETERS = ("full_refresh", "full_refresh_tables")
# BigQuery keeps a job for six months.
_JOB_HISTORY = timedelta(days=175)


class _Format1Backfill(msgspec.Struct):
    may_rebuild: bool
    refresh: dict[str, Any] = {}


class _Format1Conf(msgspec.Struct):
    run_id: str
    run_key: str
    backfill: _Format1Backfill | None = None


class RunDates(msgspec.Struct, frozen=True, omit_defaults=True):
    """The dates that templates are rendered for. An asset event carries them in its `extra`, as a stored format."""

    logical_date: datetime
    data_interval_start: datetime | None = None
    data_interval_end: datetime | None = None
    # The date vars that the run set by hand.
    vars: dict[str, str] = {}


class DatedFacts(NamedTuple):
    """A run's facts, and the dates of any other writes that started it and that it cannot load as well."""

    facts: RunFacts
    other_dates: list[datetime]


class _RunWithDates:
    """A DAG run for templates to read, with some of its dates replaced."""

    def __init__(self, run: object, **dates: datetime | None) -> None:
        vars(self).update(dates)
        self._run = run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._run, name)


class TaskRun:
    """The DAG run of the task that is executing.

    `plan` asks it for the run's facts, once. Every other task turns those stored facts back into a compiled project.
    """

    def __init__(self, context: Context) -> None:
        self.airflow = TaskView.of(context)
        # Through `items`, because Airflow 2 warns of each old key that is read.
        self.context: dict[str, Any] = dict(context.items())
        self.ti, self.dag, self.dag_run = self.airflow.ti, self.airflow.dag, self.airflow.dag_run
        self.conf = self.dag_run.conf or {}
        self.schedule = self.airflow.schedule()

    @cached_property
    def run_type(self) -> str:
        return self.airflow.run_type()

    @cached_property
    def parameters(self) -> RunParameters:
        # The conf counts even where Airflow is set not to copy it into `params`.
        values = {**self.context["params"], **self.conf}
        if (old := self._format_1_conf) and self.run_type == "backfill":
            values |= dict.fromkeys(_REFRESH_PARAMETERS) | (old.backfill.refresh if old.backfill else {})
        return read_parameters(values, self.dag.params)

    @property
    def identity(self) -> RunIdentity:
        old = self._format_1_conf
        run_key = old.run_key if old else self.airflow.run_key()
        return RunIdentity(dag_id=self.ti.dag_id, run_id=self.ti.run_id, run_key=run_key, task_id=self.ti.task_id)

    @property
    def clearing(self) -> str:
        """A value that a retry keeps and a clear changes."""
        return digest(*self.airflow.clearing())

    @property
    def history_lost(self) -> bool:
        """Whether this task may have sent jobs that BigQuery no longer lists."""
        cleared = bool(self.dag_run.clear_number) and self.ti.try_number > 1
        age = timedelta(seconds=time.time() - self.airflow.run_after().timestamp())
        return cleared and age > _JOB_HISTORY and self.run_type != "backfill"

    @property
    def format_1_backfill(self) -> Backfill | None:
        """The backfill of a run that release 0.1.0 started. Only its first run may still make a rebuild."""
        if (old := self._format_1_conf) is None:
            return None
        return Backfill(started=int(time.time() * 1000) if old.backfill and old.backfill.may_rebuild else 0)

    def task_states(self, task_ids: list[str] | None = None) -> TaskStates:
        """Return the states of this run's tasks."""
        return self.airflow.task_states(self.ti.dag_id, [self.ti.run_id], task_ids).get(self.ti.run_id, {})

    def request(self, prefix: str, conf: Mapping[str, Any] | None = None) -> str:
        """Return a digest of the DAG, the task group and a conf: by default, this run's."""
        given = {key: value for key, value in (self.conf if conf is None else conf).items() if key != _FORMAT_1_KEY}
        return digest(self.ti.dag_id, prefix, msgspec.json.encode(given, order="sorted"))

    def facts(self, project: Project, prefix: str) -> DatedFacts:
        """Render the run's vars, and work out its date."""
        allowed = project.options.run_vars
        given = check_run_vars({key: value for key, value in self.parameters.vars.items() if key in allowed}, allowed)
        names = date_vars(project.options, given)
        # Writes whose dates give the same vars are one date to this project.
        by_values = {}
        for dates in self._dates() if names else [self._own_dates()]:
            inherited = {name: value for name, value in dates.vars.items() if name in names and _is_date(value)}
            variables = project.variables(inherited | given, partial(self._render, dates=dates))
            by_values[tuple(variables[name] for name in names)] = dates, inherited | given, variables
        *others, (dates, given, variables) = by_values.values()
        templates = project.options.vars
        secret = {
            name: templates[name]
            for name, value in variables.items()
            if name not in given and is_template(templates[name]) and _may_be_secret(templates[name], value)
        }
        on_schedule = self.run_type == "scheduled"
        own = {name: variables[name] for name in names if name not in given}
        date = self._date_loaded(project, dates, given, own)
        facts = RunFacts(
            date=run_date(project.options, variables, given, date, self.schedule, on_schedule=on_schedule),
            clock=self._due,
            variables={name: value for name, value in variables.items() if name not in secret},
            secret_templates=secret,
            given=tuple(given),
            backfill=(self.format_1_backfill or Backfill()) if self.run_type == "backfill" else None,
            request=self.request(prefix),
            clear_number=self.dag_run.clear_number or 0,
            assets=tuple({target for event in self.airflow.triggering_events() if (target := target_of(event.uri))}),
            dates=msgspec.to_builtins(replace(dates, vars={n: given[n] for n in names if n in given})),
        )
        return DatedFacts(facts, [each.logical_date for each, _, _ in others])

    def compile(self, project: Project, facts: RunFacts) -> PlannedRun:
        """Return the project compiled with the vars and the clock in `facts`."""
        secrets = self._render(facts.secret_templates, msgspec.convert(facts.dates, RunDates))
        compiled = project.for_run(facts.variables | secrets, facts.clock)
        if facts.backfill and (self.dag_run.clear_number or 0) > facts.clear_number:
            facts = replace(facts, backfill=replace(facts.backfill, run_was_cleared=True))
        return PlannedRun(project, compiled, facts, self.ti.run_id)

    @cached_property
    def _format_1_conf(self) -> _Format1Conf | None:
        try:
            stored = msgspec.convert(self.conf.get(_FORMAT_1_KEY), _Format1Conf)
        except msgspec.ValidationError:
            return None
        # Triggering a run again copies its conf.
        return stored if stored.run_id == self.dag_run.run_id else None

    def _own_dates(self) -> RunDates:
        run = self.dag_run
        start, end = (moment and _plain(moment) for moment in (run.data_interval_start, run.data_interval_end))
        date = _plain(run.logical_date or self.airflow.run_after())
        if not (self._reprocesses_manual_run and start and end):
            return RunDates(date, start, end)
        if self.schedule.has_intervals:
            return RunDates(date, date, datetime.fromtimestamp(self.schedule.after(int(date.timestamp())), UTC))
        length = self.airflow.timetable_part("interval") if self.schedule.is_known else end - start
        return RunDates(date, date, date + length)

    @cached_property
    def _reprocesses_manual_run(self) -> bool:
        """Whether a backfill has taken over a run that Airflow leaves with the interval and the time of its trigger."""
        if self.run_type != "backfill" or self.dag_run.run_id.startswith(SCHEDULED_RUN_IDS):
            return False
        # Airflow 2 also resets the runs between the schedule's dates. Those stay what they were.
        return self.schedule.may_run_at(int((self.dag_run.logical_date or self.airflow.run_after()).timestamp()))

    @cached_property
    def _due(self) -> datetime:
        """When the run was due."""
        end = self._own_dates().data_interval_end if self._reprocesses_manual_run else None
        return end or _plain(self.airflow.run_after())

    def _date_loaded(
        self, project: Project, dates: RunDates, given: Mapping[str, str], own: Mapping[str, str]
    ) -> datetime:
        """Return a run's logical date, or the start of its data interval if the run for that has its date vars."""
        start = dates.data_interval_start
        by_interval = own and all("data_interval_" in project.options.vars[name] for name in own)
        if start and start != dates.logical_date and by_interval:
            variables = project.variables(given, partial(self._render, dates=replace(dates, logical_date=start)))
            if own.items() <= variables.items():
                return start
        return dates.logical_date

    def _dates(self) -> list[RunDates]:
        """Return the dates of the writes that started the run, the latest last, or else the run's own."""
        events = self.airflow.triggering_events() if self.run_type == "asset_triggered" else []
        found, other_runs = [], set()
        for event in events:
            if dates := _dates_in(event.extra):
                found.append(dates)
            elif event.dag_id and event.run_id:
                other_runs.add((event.dag_id, event.run_id))
        # Our own come last among equal dates, because they say more.
        found = [RunDates(date) for run in other_runs if (date := self.airflow.logical_date_of(*run))] + found
        return sorted(found, key=lambda dates: dates.logical_date) or [self._own_dates()]

    def _render(self, templates: dict[str, str], dates: RunDates) -> dict[str, str]:
        if not any(map(is_template, templates.values())):
            return templates
        zone = self.schedule.zone if self.schedule.cron else self.dag.timezone
        context = self.context | date_context(dates.logical_date, zone)
        for key in ("data_interval_start", "data_interval_end"):
            if moment := getattr(dates, key):
                context[key] = date_context(moment)["logical_date"]
        if self._reprocesses_manual_run:
            own = {key: context.get(key) for key in ("data_interval_start", "data_interval_end")}
            context["dag_run"] = _RunWithDates(self.dag_run, run_after=self._due, **own)
        return render_vars(templates, context, self.dag.get_template_env(force_sandboxed=True))


def _plain(moment: datetime) -> datetime:
    """Return a moment in UTC, and not as Pendulum's subclass, which cannot be encoded."""
    return datetime.fromisoformat(moment.isoformat()).astimezone(UTC)


def _dates_in(extra: Mapping[str, Any]) -> RunDates | None:
    try:
        return msgspec.convert(extra.get("sqlx"), RunDates)
    except msgspec.ValidationError:
        return None


def _is_date(value: str) -> bool:
    """Return whether a value from an asset event is safe to put into SQL. Anyone may create an event."""
    return re.fullmatch(r"[0-9][0-9T:+_.-]{3,31}", value) is not None and "--" not in value


def _may_be_secret(template: str, value: str) -> bool:
    """Return whether a var must stay out of an XCom, which Airflow does not mask."""
    return re.search(r"\bconn\b", template) is not None or redact(value) != value
