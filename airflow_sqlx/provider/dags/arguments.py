"""Translates the keys of `airflow.yaml` into the arguments of Airflow's DAG."""

from datetime import datetime
from typing import Any

from airflow_sqlx.config.airflow_yaml import DagEntry
from airflow_sqlx.config.dag_options import DagOptions, ProjectOptions
from airflow_sqlx.provider.dags.assets import asset_named

_OURS = frozenset(ProjectOptions.__struct_fields__)


def dag_arguments(entry: DagEntry) -> dict[str, Any]:
    """Return the arguments of Airflow's DAG that the entry sets."""
    options = entry.options
    values = ((key, getattr(options, key)) for key in DagOptions.__struct_fields__ if key not in _OURS)
    arguments = {key: value for key, value in values if value is not None and key != "timezone"}
    if options.default_args:
        arguments["default_args"] = options.default_args.given()
    if isinstance(options.schedule, tuple):
        try:
            arguments["schedule"] = [asset_named(uri) for uri in options.schedule]
        except ValueError as error:
            raise entry.error("schedule", error) from None
    # Airflow takes a DAG's time zone from its start date.
    start_date = options.start_date or ("2000-01-01" if options.timezone else None)
    if options.catchup and options.schedule and not options.start_date:
        raise entry.error("catchup", "it needs a start_date.")
    dates = {"start_date": start_date, "end_date": options.end_date}
    return arguments | {key: _moment(entry, key, text) for key, text in dates.items() if text}


def _moment(entry: DagEntry, key: str, text: str) -> datetime:
    import pendulum

    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise entry.error(key, error) from None
    if not (name := entry.options.timezone):
        return moment
    try:
        zone = pendulum.timezone(name)
    except ValueError:
        raise entry.error("timezone", f"there is no time zone {name!r}. Use a name such as Europe/Paris.") from None
    return zone.convert(moment)
