"""The tables and views that an action reads and writes, as Airflow assets and as OpenLineage datasets."""

import string
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from airflow_sqlx.graph.model import Action, Declaration, Graph, Operation, Table, Target
from airflow_sqlx.provider.compat.dag_building import asset_with_uri
from airflow_sqlx.provider.compat.dag_checks import MAX_URI_LENGTH
from airflow_sqlx.provider.compat.sdk import Asset

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage


def holds_data(action: Action) -> bool:
    """Return whether the action's target is a table or view that other actions can read."""
    return isinstance(action, Table | Declaration) or (isinstance(action, Operation) and action.has_output)


def has_asset(action: Action) -> bool:
    """Return whether the action's target has a URI. That needs its project, and a connection's is unknown yet."""
    return holds_data(action) and bool(action.target.project)


class Assets:
    """Creates one asset for each table or view, shared by all the tasks that use it."""

    def __init__(self, graph: Graph) -> None:
        self._relations = {action.target for action in graph.actions if has_asset(action)}
        self._cache: dict[Target, Asset] = {}

    def of(self, targets: Iterable[Target]) -> list[Asset]:
        """Return the assets of these targets, leaving out those that hold no data or have no Google Cloud project."""
        return [self._cache.get(target) or self._create(target) for target in targets if target in self._relations]

    def _create(self, target: Target) -> Asset:
        asset = self._cache[target] = asset_with_uri(_uri_of(target))
        return asset


def asset_named(uri: str) -> Asset:
    """Return the asset that a user's URI means. Airflow stores only ASCII, so other letters are quoted, as ours are."""
    if len(quoted := quote(uri, safe=string.punctuation)) > MAX_URI_LENGTH:
        raise ValueError(f"an asset's URI may have {MAX_URI_LENGTH} characters.")
    # Airflow 2 would only warn, and wait for ever.
    if uri.startswith("bigquery://") and not target_of(uri.rstrip("/")):
        raise ValueError(f"{uri!r} must have the form bigquery://project/dataset/table.")
    return Asset(quoted)


def _uri_of(target: Target) -> str:
    return f"bigquery://{quote(target.project, ':')}/{quote(target.dataset, '')}/{quote(target.name, '')}"


def target_of(uri: str) -> Target | None:
    """Return the table that an asset's URI names, if it names one."""
    parts = uri.removeprefix("bigquery://").split("/")
    return Target(*map(unquote, parts)) if uri.startswith("bigquery://") and len(parts) == 3 else None


def lineage(graph: Graph, own: list[Action], project: str, *, wrote: bool) -> "OperatorLineage[Any, Any]":
    """Return a task's OpenLineage inputs and outputs. `project` is the default for targets that have none."""
    from airflow.providers.common.compat.openlineage.facet import Dataset
    from airflow.providers.openlineage.extractors import OperatorLineage

    def datasets(actions: Iterable[Action]) -> list[Dataset]:
        targets = (action.target for action in actions if holds_data(action))
        return [Dataset("bigquery", f"{t.project or project}.{t.dataset}.{t.name}") for t in targets]

    dependencies = {target for action in own for target in action.dependencies} - {action.target for action in own}
    inputs = datasets(other for other in graph.actions if other.target in dependencies)
    return OperatorLineage(inputs=inputs, outputs=datasets(own if wrote else []))
