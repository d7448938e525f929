"""Loads a DAG's projects from Airflow's database, because the API server may have no DAG files."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

from msgspec.structs import replace

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.graph.outline import Node, Outline, restrict
from airflow_sqlx.graph.selection import Selected
from airflow_sqlx.provider.compat.serialized_dag import DagContents, read_latest_contents, read_latest_hash
from airflow_sqlx.provider.compat.timetable import Timetable
from airflow_sqlx.provider.dags.manifest import ERRORS_TAG
from airflow_sqlx.provider.ui.calendar import Calendar
from airflow_sqlx.runs.parameters import (
    NAMES,
    RunParameters,
    all_run_vars,
    parameter_keys,
    prefixed,
    read_parameters,
    select_actions,
)


class NotFound(SqlxError):
    """The requested DAG, run or report does not exist. The API returns it as a 404."""


class StoredDag:
    """One version of a DAG, as far as the SQLX tab needs it.

    Each project's `plan` task stores a manifest in the serialized DAG. This class merges those manifests into one
    outline, keyed by task id, so that the tab can select and draw actions without compiling a project. Instances are
    cached and shared between requests, so do not modify them.
    """

    def __init__(self, dag_id: str, version: str, contents: DagContents) -> None:
        self.dag_id = dag_id
        self.version = version
        self.manifests = contents.manifests
        self.outline: Outline = {
            manifest.prefix + key: _prefixed(node, manifest.prefix)
            for manifest in self.manifests
            for key, node in manifest.outline.items()
        }
        self.files = {each.prefix + key: file for each in self.manifests for key, file in each.files.items()}
        self.columns = {each.prefix + key: found for each in self.manifests for key, found in each.columns.items()}
        self.date_vars = {name for manifest in self.manifests for name in manifest.date_vars or ()}
        self.run_vars = all_run_vars(self.manifests)
        # Each project's `done` is Airflow's own empty operator.
        self.has_other_tasks = contents.other_tasks > len(self.manifests)
        self.keys = parameter_keys(contents.param_defaults)
        self.defaults = self.by_name(contents.param_defaults)
        self._without_tasks = contents.without_tasks

    def by_name(self, conf: Mapping[str, Any]) -> dict[str, Any]:
        """Return the run parameters in a conf, under their usual names."""
        return {name: conf[key] for name, key in self.keys.items() if key in conf}

    def conf(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return run parameters under the keys that this DAG has for them."""
        return {key: values[name] for name, key in self.keys.items() if name in values}

    def parameters(self, values: Mapping[str, Any]) -> RunParameters:
        """Return run parameters, with the DAG's defaults for those not given. Raise SqlxError for a wrong type."""
        return read_parameters({**self.defaults, **values})

    def select(self, values: Mapping[str, Any]) -> dict[str, Selected]:
        """Return what these run parameters select, by task id. Raise SqlxError for what `plan` would refuse."""
        runs = select_actions(self.manifests, self.parameters(values))
        return {
            manifest.prefix + key: step
            for manifest, steps in zip(self.manifests, runs, strict=True)
            for key, step in steps.items()
        }

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(Timetable(self._without_tasks))

    @cached_property
    def lineage(self) -> Outline:
        """The outline without built-in assertions, which are drawn as part of their table."""
        return restrict(self.outline, {key for key, node in self.outline.items() if node.parent not in self.outline})


def latest_version(dag_id: str) -> StoredDag:
    """Return a DAG's latest version. Raise NotFound if it has no project, or SqlxError with the project's errors."""
    version = read_latest_hash(dag_id)
    if version is None:
        raise NotFound(f"There is no DAG {dag_id!r}.")
    return _load(dag_id, version)


@lru_cache(maxsize=16)
def _load(dag_id: str, version: str) -> StoredDag:
    contents = read_latest_contents(dag_id, {*NAMES, *map(prefixed, NAMES)})
    if (dag := StoredDag(dag_id, version, contents)).manifests:
        return dag
    if ERRORS_TAG in contents.tags:
        # Airflow itself shows this only behind a small button.
        raise SqlxError(contents.doc_md)
    raise NotFound("This DAG runs no SQLX project, so there is nothing to preview or report.")


def _prefixed(node: Node, prefix: str) -> Node:
    dependencies = tuple(prefix + key for key in node.dependencies)
    return replace(
        node,
        dependencies=dependencies,
        gate_inputs=tuple(prefix + key for key in node.gate_inputs),
        parent=node.parent and prefix + node.parent,
    )
