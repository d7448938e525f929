"""The run parameters: how the trigger form offers them, and how a task reads them back."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
from airflow.sdk import DAG, Param

from airflow_sqlx.config.variables import describe_rule
from airflow_sqlx.errors import SqlxError, did_you_mean
from airflow_sqlx.graph.selection import Selection
from airflow_sqlx.provider.project import Project


class RunParameters(Selection, frozen=True, kw_only=True):
    vars: dict[str, Any] = {}
    dry_run: bool = False


NAMES = RunParameters.__struct_fields__


def add_parameters(dag: DAG, projects: Sequence[Project]) -> None:
    """Put the parameters on the DAG's form, listing what all of its `projects` have. The author's defaults stay."""
    nodes = {node_id: node for project in projects for node_id, node in project.outline.items()}
    actions = sorted(node_id for node_id, node in nodes.items() if not node.parent)
    tags = sorted({tag for node in nodes.values() for tag in node.tags})
    rebuildable = sorted(key for key, node in nodes.items() if node.kind == "incremental" and not node.protected)
    opened = [f"{name}: {describe_rule(rule)}" for p in projects for name, rule in p.options.run_vars.items()]
    form = {
        "actions": _pick("Actions", "Run only these. With no actions and no tags, everything runs.", actions),
        "tags": _pick("Tags", "Run the actions that have any of these tags.", tags),
        "include_dependencies": _switch("Include dependencies", "Also run everything upstream of the choice."),
        "include_dependents": _switch("Include dependents", "Also run everything downstream of the choice."),
        "exclude": _pick("Exclude", "Leave these out.", sorted(nodes)),
        "full_refresh": _switch(
            "Full refresh",
            "Rebuild EVERY incremental table in the run, dependencies too. Protected tables keep their rows.",
        ),
        "full_refresh_tables": _pick(
            "Refresh only these", "Rebuild these incremental tables and no others.", rebuildable
        ),
        "dry_run": _switch("Dry run", "Show the plan and have BigQuery check the SQL. Nothing is written."),
        "vars": Param(
            {},
            title="Vars",
            type=["object", "null"],
            description=f"Variables for this run, as JSON. {'; '.join(opened) or 'This DAG has opened none'}.",
        ),
    }
    for name, param in form.items():
        if name in dag.params:
            param.value = dag.params.get_param(name).value
        dag.params[name] = param


def _switch(title: str, description: str) -> Param:
    # Without "null", the form marks a switch as a required field.
    return Param(False, title=title, type=["boolean", "null"], description=description)


def _pick(title: str, description: str, choices: list[str]) -> Param:
    # `examples` offers a list without enforcing it, so patterns pass, and `plan` can suggest a name.
    pick_list: dict[str, Any] = {"examples": choices} if choices else {}
    return Param([], title=title, type=["array", "null"], description=description, **pick_list)


def read_parameters(values: Mapping[str, Any]) -> RunParameters:
    # An emptied field of the form arrives as null.
    given = {name: values[name] for name in NAMES if values.get(name) is not None}
    try:
        return msgspec.convert(given, RunParameters)
    except msgspec.ValidationError as error:
        raise SqlxError(f"The run's parameters: {error}") from None


def refuse_unknown_parameters(conf: Mapping[str, Any], declared: Collection[str], *, shared_dag: bool) -> None:
    """Airflow accepts any key, and a misspelt `exclude` would run everything.

    Where the DAG has the author's own tasks, the conf may be theirs, so only a near miss counts.
    """
    for key in conf:
        added_by_a_tool = key.startswith(("_", "airflow/")) or key == "openlineage"
        if key in declared or key in NAMES or added_by_a_tool:
            continue
        if (suggestion := did_you_mean(key, NAMES)) or not shared_dag:
            hint = suggestion or f" There are: {', '.join(NAMES)}."
            raise SqlxError(f"There is no run parameter {key!r}.{hint}")
