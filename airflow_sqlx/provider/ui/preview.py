"""The data for the Preview view: the actions to choose from, and what a run would do to each."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from airflow_sqlx.config.variables import describe_rule
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.graph.outline import in_order
from airflow_sqlx.graph.selection import Origin
from airflow_sqlx.provider.compat.database import DagStatus, read_dag_status, read_runs
from airflow_sqlx.provider.compat.timetable import Interval
from airflow_sqlx.provider.compat.version import IS_AIRFLOW_2
from airflow_sqlx.provider.dags.appearance import display_name, kind_label
from airflow_sqlx.provider.dags.broken_project import ERRORS_SUFFIX
from airflow_sqlx.provider.dags.manifest import Manifest
from airflow_sqlx.provider.ui.calendar import Calendar
from airflow_sqlx.provider.ui.stored_dag import NotFound, StoredDag, latest_version
from airflow_sqlx.runs.listing import Effect, effect_of


class Entry(Struct, kw_only=True, omit_defaults=True):
    """One action in the catalogue."""

    task_id: str
    # Its name in run parameters.
    name: str
    label: str
    target: str
    kind_label: str
    tags: tuple[str, ...]
    description: str
    file: str
    # The task id of a built-in assertion's table.
    parent: str = ""
    protected: bool = False
    can_be_rebuilt: bool = False


class Catalogue(Struct, kw_only=True):
    """Everything that the form needs about one version of a DAG. It does not depend on the run parameters."""

    version: str
    actions: list[Entry]
    # The names of the declarations that have no task. Choosing one selects only its dependents.
    declarations: set[str]
    # Each var that a run may set, with a description of its allowed values.
    vars: dict[str, str]
    # The DAG's defaults for the run parameters.
    defaults: dict[str, Any]
    has_other_tasks: bool
    may_trigger: bool
    # Of the dates in the form.
    time_zone: str
    # Whether the schedule has several runs in a day.
    has_times: bool


class Preview(Struct, kw_only=True):
    """What a run would do to each selected action and why it is selected, by task id, and how to start it."""

    version: str
    steps: dict[str, tuple[Effect, Origin]]
    # The tables, views and assertions that `skip_unchanged` may leave alone. Only the run finds out.
    skippable: list[str]
    paused: bool
    # Why it cannot be started, if it cannot.
    obstacle: str
    warnings: list[str] = []
    # What the browser posts to Airflow's REST API.
    request: dict[str, Any] = {}
    # The run's date for display, if one was chosen.
    date: str = ""


def catalogue_of(dag: StoredDag, *, may_trigger: bool) -> Catalogue:
    """Return the DAG's catalogue, with each project's actions in dependency order."""
    return Catalogue(
        version=dag.version,
        actions=[_entry(manifest, key) for manifest in dag.manifests for key in in_order(manifest.outline)],
        declarations={f"{each.dataset}.{each.name}" for node in dag.outline.values() for each in node.declarations},
        vars={name: describe_rule(rule) for name, rule in dag.run_vars.items()},
        defaults=dag.defaults,
        has_other_tasks=dag.has_other_tasks,
        may_trigger=may_trigger,
        time_zone=str(dag.calendar.timetable.zone),
        has_times=dag.calendar.has_times,
    )


def preview_of(dag: StoredDag, values: Mapping[str, Any], date: str = "") -> Preview:
    """Return the preview of a run with these parameters, for a date or else for now. Raise SqlxError if invalid."""
    preview, now = preview_actions(dag, values), datetime.now(UTC)
    # With an id, a request that has gone unanswered can be looked up, and cannot start two runs.
    preview.request = {"dag_run_id": f"manual__{now.isoformat()}", "conf": dag.conf(values), "logical_date": now}
    if not date:
        preview.obstacle = preview.obstacle or _outside_dag(dag.calendar, now)
        return preview
    moment, interval = dag.calendar.date_of_run(date)
    preview.date = dag.calendar.label(moment)
    preview.request["logical_date"] = moment
    if interval:
        # Airflow would give a manual run the interval before its date.
        preview.request |= {"data_interval_start": interval.start, "data_interval_end": interval.end}
    if not IS_AIRFLOW_2:
        # JavaScript's clock reads it.
        preview.request["run_after"] = interval.end if interval else moment
    preview.obstacle = preview.obstacle or _outside_dag(dag.calendar, moment) or _not_free(dag, moment, interval, now)
    check_against_schedule(preview, dag, values, [moment] if interval else [])
    return preview


def check_against_schedule(preview: Preview, dag: StoredDag, values: Mapping[str, Any], dates: list[datetime]) -> None:
    """Note in the preview if new runs for these dates would keep the schedule from making fuller ones."""
    status = read_dag_status(dag.dag_id)
    if not (taken := [date for date in dates if status and status.next_run and date >= status.next_run]):
        return
    fact = f"The schedule has yet to run {dag.calendar.label(min(taken))}, and passes over a date that has a run."
    if dag.parameters(values).dry_run:
        preview.obstacle = preview.obstacle or f"{fact} After a dry run, that date would never be loaded."
    elif not preview.steps.keys() >= dag.select({}).keys():
        preview.warnings.append(f"{fact} The actions that you leave out will miss it.")


def preview_actions(dag: StoredDag, values: Mapping[str, Any]) -> Preview:
    """Return the part of a preview that does not depend on dates. Raise SqlxError if the parameters are invalid."""
    selected = dag.select(values)
    steps = {key: (effect_of(dag.outline[key], step), step.origin) for key, step in selected.items()}
    skipping = {each.prefix + key for each in dag.manifests if each.skip_unchanged for key in each.outline}
    skippable = [
        key
        for key, step in selected.items()
        if key in skipping and not step.forced and steps[key][0] in ("replace", "check")
    ]
    if (status := read_dag_status(dag.dag_id)) is None:
        raise NotFound(f"There is no DAG {dag.dag_id!r}.")
    obstacle = _project_errors(dag.dag_id, status)
    # A pattern never excludes a source, which is of no use without its readers.
    if not obstacle and all(effect == "wait" and dag.parameters(values).exclude for effect, _ in steps.values()):
        obstacle = "Nothing would run: Exclude leaves out every action." if dag.outline else "The project is empty."
    return Preview(version=dag.version, steps=steps, skippable=skippable, paused=status.paused, obstacle=obstacle)


def _project_errors(dag_id: str, status: DagStatus) -> str:
    """Return why the DAG's latest version is not that of its files, if it is not."""
    placeholder = read_dag_status(dag_id + ERRORS_SUFFIX)
    # Of the two DAGs, the one that the file no longer gives becomes stale only later.
    if placeholder and placeholder.parsed and status.parsed and placeholder.parsed > status.parsed:
        try:
            latest_version(dag_id + ERRORS_SUFFIX)
        except SqlxError as errors:
            return str(errors)
    if status.stale:
        return "This DAG's file is gone, or is among Airflow's import errors. This is its last good version."
    return ""


def _outside_dag(calendar: Calendar, moment: datetime) -> str:
    start, end = calendar.timetable.start_date, calendar.timetable.end_date
    consequence = "Airflow would run none of its tasks, and call that a success."
    if start and moment < start:
        return f"The run's date is before the DAG's start date, {calendar.label(start)}. {consequence}"
    if end and moment > end:
        return f"The run's date is after the DAG's end date, {calendar.label(end)}. {consequence}"
    return ""


def _not_free(dag: StoredDag, moment: datetime, interval: Interval | None, now: datetime) -> str:
    """Return why a run cannot have this logical date, if it cannot."""
    label, other_time = dag.calendar.label(moment), "For an extra run on that day, give another time."
    if moment > now:
        return f"{label} is in the future."
    if interval and interval.end > now:
        return f"The schedule has yet to run {label}, and would pass over it if it had a run. {other_time}"
    if read_runs(dag.dag_id, moment, moment):
        return f"{label} has a run already. {'To run it again, backfill it. ' if interval else ''}{other_time}"
    return ""


def _entry(manifest: Manifest, key: str) -> Entry:
    node = manifest.outline[key]
    return Entry(
        task_id=manifest.prefix + key,
        name=key,
        label=display_name(node, manifest.outline, qualified=False),
        target=str(node.target),
        # The preview shows that an action is disabled in a column of its own.
        kind_label=kind_label(node, show_disabled=False),
        tags=node.tags,
        description=manifest.descriptions.get(key, ""),
        file=manifest.files.get(key, ""),
        parent=manifest.prefix + node.parent if node.parent in manifest.outline else "",
        protected=node.protected,
        can_be_rebuilt=node.can_be_rebuilt,
    )
