"""The relations that an action reads and writes, as Airflow assets and as OpenLineage datasets."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from airflow.sdk import Asset

from airflow_sqlx.graph.model import Action, Declaration, Graph, Operation, Table, Target
from airflow_sqlx.provider.compat.asset_uri import asset_with_uri

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage


def holds_data(action: Action) -> bool:
    return isinstance(action, Table | Declaration) or (isinstance(action, Operation) and action.has_output)


class Assets:
    """Makes one asset for each relation, however many tasks name it."""

    def __init__(self, graph: Graph) -> None:
        # A project that is left to the connection is not known until a task runs, and a URI needs it.
        self._relations = {action.target for action in graph.actions if holds_data(action) and action.target.project}
        self._made: dict[Target, Asset] = {}

    def of(self, targets: Iterable[Target]) -> list[Asset]:
        return [self._made.get(target) or self._make(target) for target in targets if target in self._relations]

    def _make(self, target: Target) -> Asset:
        uri = f"bigquery://{quote(target.project, ':')}/{quote(target.dataset, '')}/{quote(target.name, '')}"
        asset = self._made[target] = asset_with_uri(uri)
        return asset


def lineage(graph: Graph, action: Action, project: str, *, wrote: bool) -> "OperatorLineage[Any, Any]":
    """`project` stands in where the Dataform project names none."""
    from airflow.providers.common.compat.openlineage.facet import Dataset
    from airflow.providers.openlineage.extractors import OperatorLineage

    def datasets(actions: Iterable[Action]) -> list[Dataset]:
        targets = (action.target for action in actions if holds_data(action))
        return [Dataset("bigquery", f"{t.project or project}.{t.dataset}.{t.name}") for t in targets]

    dependencies = set(action.dependencies)
    inputs = datasets(other for other in graph.actions if other.target in dependencies)
    return OperatorLineage(inputs=inputs, outputs=datasets([action] if wrote else []))
