"""The flags that say which project to compile and how, laid over its `airflow.yaml` as the DAG reads it."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from airflow_sqlx.cli.logs import show_logs
from airflow_sqlx.cli.parsing import UsageError, duration, pair, pairs
from airflow_sqlx.cli.terminal import warn
from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.compiler.project.settings import SETTINGS_FILES
from airflow_sqlx.config.airflow_yaml import FILE_NAME, read_project_file
from airflow_sqlx.config.dag_options import DagOptions
from airflow_sqlx.config.provider_settings import read_provider_settings
from airflow_sqlx.config.variables import VariableError, parse_time_vars, render_outside_airflow
from airflow_sqlx.errors import did_you_mean
from airflow_sqlx.graph.model import Graph

# Each key of airflow.yaml that a flag replaces: the Dataform CLI's name for the flag, and its help.
_OVERRIDES = {
    "default_project": ("--default-database", "the Google Cloud project to write to"),
    "default_dataset": ("--default-schema", "the dataset of actions that name none"),
    "assertion_dataset": ("--assertion-schema", "the dataset of assertions"),
    "location": ("--default-location", "the BigQuery location"),
    "project_suffix": ("--database-suffix", "appended to each Google Cloud project"),
    "dataset_suffix": ("--schema-suffix", "appended to each dataset"),
    "name_prefix": ("--table-prefix", "put before each table's name"),
    "reservation": ("--default-reservation", "the BigQuery reservation"),
}


class Project(NamedTuple):
    folder: Path
    options: DagOptions
    graph: Graph


def add_project_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "project", nargs="?", type=Path, default=Path(), metavar="PROJECT", help="the project's folder (default: .)"
    )
    group = parser.add_argument_group(f"compiling (these override {FILE_NAME} and the project's settings)")
    add = group.add_argument
    add("--vars", type=pairs, action="extend", default=[], metavar="A=1,B=2", help="compilation variables")
    add("--var", type=pair, action="append", dest="vars", metavar="A=1", help="one variable; it may hold commas")
    add("--date", type=_moment, help="the run's date or time, for {{ ds }} and JavaScript's clock")
    add("--dag-id", metavar="ID", help=f"use this entry of `dags` in {FILE_NAME}")
    for key, (dataform_flag, summary) in _OVERRIDES.items():
        add(dataform_flag, f"--{key.replace('_', '-')}", dest=key, metavar="X", help=summary)
    add("--disable-assertions", action="store_true", help="disable every assertion")
    add("--timeout", type=duration, metavar="30s", help="the time that compiling may take")


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"expected a date such as 2026-01-31, with a time or without, not {text!r}") from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def load_project(args: Namespace, *, for_run: bool = False) -> Project:
    """Compile the project as a DAG's run would, or else as parsing the DAG would."""
    folder: Path = args.project
    if not any((folder / name).exists() for name in SETTINGS_FILES):
        cause = f"it has no {' or '.join(SETTINGS_FILES)}" if folder.is_dir() else "there is no such folder"
        raise UsageError(f"{folder.absolute()} is not a Dataform project: {cause}.")
    flags = {key: value for key in _OVERRIDES if (value := getattr(args, key)) is not None}
    options = replace(_dag_options(folder, args.dag_id, for_run), **flags)
    moment = args.date or (datetime.now(UTC) if for_run else None)
    overrides = options.overrides(_variables(folder, options, dict(args.vars), moment))
    settings = read_provider_settings()
    show_logs()
    graph = compile_project(
        folder,
        replace(overrides, disable_assertions=args.disable_assertions or None),
        clock=args.date,
        limits=replace(settings.limits, timeout_seconds=args.timeout or settings.limits.timeout_seconds),
        cache=settings.cache,
    )
    for warning in graph.warnings:
        warn(f"Warning: {warning}")
    return Project(folder, options, graph)


def _dag_options(folder: Path, dag_id: str | None, for_run: bool) -> DagOptions:
    file = read_project_file(folder)
    dags = {entry.options.dag_id or "": entry.options for entry in file.dags}
    if dag_id is not None:
        if dag_id not in dags:
            raise UsageError(f"--dag-id: {FILE_NAME} names no DAG {dag_id!r}.{did_you_mean(dag_id, dags)}")
        return dags[dag_id]
    if len(dags) == 1:
        return file.dags[0].options
    shared = file.shared.options
    if for_run and any(dag.overrides(dag.vars) != shared.overrides(shared.vars) for dag in dags.values()):
        raise UsageError(f"The DAGs in {FILE_NAME} compile differently. Choose one with --dag-id: {', '.join(dags)}.")
    return shared


def _variables(folder: Path, options: DagOptions, given: dict[str, str], moment: datetime | None) -> dict[str, str]:
    templates = {name: value for name, value in options.vars.items() if name not in given}
    if moment is None:
        return parse_time_vars(templates, folder) | given
    try:
        return render_outside_airflow(templates, moment) | given
    except VariableError as error:
        raise VariableError(f"{FILE_NAME}: {error}. Outside Airflow, give its value with --vars.") from None
