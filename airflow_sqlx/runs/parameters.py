"""Checks a run's parameters, and selects the actions that they ask for."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import msgspec

from airflow_sqlx.config.dag_options import VarPattern, VarType
from airflow_sqlx.config.variables import check_run_vars
from airflow_sqlx.errors import SqlxError, did_you_mean
from airflow_sqlx.graph.outline import Outline
from airflow_sqlx.graph.selection import Selected, Selection, select_across

VarRules = Mapping[str, VarType | VarPattern]


class RunParameters(Selection, frozen=True, kw_only=True):
    """What a user can ask of one run: in the trigger form, a conf, the SQLX tab or the command line."""

    drop_other_dates: bool = False
    vars: dict[str, Any] = {}
    dry_run: bool = False


NAMES = RunParameters.__struct_fields__
_PREFIX = "sqlx_"


class Selectable(Protocol):
    """A project, as far as checking parameters needs it."""

    @property
    def outline(self) -> Outline: ...

    @property
    def run_vars(self) -> VarRules: ...


def prefixed(name: str) -> str:
    """Return a parameter's key in a DAG that has a param of its own with that name."""
    return _PREFIX + name


def parameter_keys(declared: Collection[str]) -> dict[str, str]:
    """Return the key of each parameter in the conf of a DAG that has these params."""
    return {name: prefixed(name) if prefixed(name) in declared else name for name in NAMES}


def read_parameters(values: Mapping[str, Any], declared: Collection[str] = ()) -> RunParameters:
    """Return the parameters among a run's values. Raise SqlxError if one has the wrong type."""
    # An emptied field of the form arrives as null.
    given = {name: values[key] for name, key in parameter_keys(declared).items() if values.get(key) is not None}
    try:
        return msgspec.convert(given, RunParameters)
    except msgspec.ValidationError as error:
        raise SqlxError(f"The run's parameters: {error}") from None


def refuse_unknown_parameters(conf: Mapping[str, Any], declared: Collection[str], *, shared_dag: bool) -> None:
    """Raise SqlxError for a key that is no parameter. Airflow accepts any, and a misspelt `exclude` would run all.

    Where the DAG has the author's own tasks, the conf may be theirs, so only a near miss counts.
    """
    known = parameter_keys(declared).values()
    for key in conf:
        added_by_a_tool = key.startswith(("_", "airflow/")) or key == "openlineage"
        if key in declared or key in NAMES or added_by_a_tool:
            continue
        if (suggestion := did_you_mean(key, known)) or not shared_dag:
            hint = suggestion or f" There are: {', '.join(known)}."
            raise SqlxError(f"There is no run parameter {key!r}.{hint}")


def all_run_vars(projects: Sequence[Selectable]) -> dict[str, VarType | VarPattern]:
    """Return the rules of the vars that any of a DAG's projects lets a run set."""
    return {name: rule for project in projects for name, rule in project.run_vars.items()}


def select_actions(projects: Sequence[Selectable], parameters: RunParameters) -> list[dict[str, Selected]]:
    """Check the parameters against all of a DAG's projects, and return what they select in each."""
    allowed = all_run_vars(projects)
    for project in projects:
        check_run_vars(parameters.vars, allowed | dict(project.run_vars))
    return select_across([project.outline for project in projects], parameters)
