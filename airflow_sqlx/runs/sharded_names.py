"""Tables that are named with the run's date, such as `snapshot_20260131`. Their tasks keep one id for all dates."""

import re

from msgspec.structs import replace

from airflow_sqlx.graph.model import Action, Graph, Target


def is_other_shard(one: Target, other: Target) -> bool:
    """Return whether two targets differ in nothing but the digits of their names."""
    return _without_digits(one) == _without_digits(other)


def with_ids_of(graph: Graph, model: Graph) -> Graph:
    """Return the graph with each sharded action under the id that it has in `model`, a graph of another date."""
    pairs = list(zip(graph.actions, model.actions, strict=False))
    if len(graph.actions) != len(model.actions) or not all(_correspond(*pair) for pair in pairs):
        return graph
    return replace(graph, actions=tuple(replace(own, canonical_target=other.canonical_target) for own, other in pairs))


def _correspond(one: Action, other: Action) -> bool:
    same_name = one.canonical_target == other.canonical_target
    return one.file == other.file and (same_name or is_other_shard(one.canonical_target, other.canonical_target))


def _without_digits(target: Target) -> Target:
    return replace(target, name=re.sub(r"\d+", "0", target.name))
