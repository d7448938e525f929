"""Chooses what the lineage graph shows: all of a small project, and the part of a large one that matters to a run."""

from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

from msgspec import Struct

from airflow_sqlx.graph.outline import Outline, dependents_of
from airflow_sqlx.graph.selection import Selected
from airflow_sqlx.provider.ui.graphviz import Layout, lay_out
from airflow_sqlx.provider.ui.stored_dag import StoredDag

# A larger graph is unreadable on a screen, so only part of it is drawn.
_MAX_NODES, _MAX_EDGES = 60, 200
_NODES_IN_PARTIAL_GRAPH = 24


class Drawing(Struct):
    """A laid-out lineage graph."""

    # In the order of the layout's nodes.
    task_ids: list[str]
    layout: Layout
    # How many of each node's dependencies, and of its dependents, are not drawn.
    hidden: list[tuple[int, int]]
    # How many nodes the whole graph has.
    total: int


class Surroundings(Struct):
    """What a click on an action shows beyond its entry in the catalogue."""

    columns: dict[str, str]
    # Task ids, whether or not they are drawn.
    dependencies: tuple[str, ...]
    dependents: list[str]


def surroundings_of(dag: StoredDag, task_id: str) -> Surroundings:
    """Return an action's described columns and its direct neighbours. An action that has left the DAG has none."""
    node = dag.lineage.get(task_id) or dag.outline.get(task_id)
    dependents = dependents_of(dag.lineage)[task_id]
    return Surroundings(dag.columns.get(task_id, {}), node.dependencies if node else (), dependents)


def draw(dag: StoredDag, steps: dict[str, Selected], focus: str) -> Drawing:
    """Return the graph to show for a run. A large one is cut down around `focus`, a task id, or else the selection."""
    outline = dag.lineage
    shown = set(outline)
    if len(outline) > _MAX_NODES or sum(len(node.dependencies) for node in outline.values()) > _MAX_EDGES:
        ranked = _nearest_first(outline, [focus], outline) if focus in outline else _by_relevance(outline, steps)
        shown = set(islice(ranked, _NODES_IN_PARTIAL_GRAPH))
    # In the project's order, so that the same nodes always give the same picture.
    numbers = {key: number for number, key in enumerate(filter(shown.__contains__, outline))}
    edges = [(numbers[other], numbers[key]) for key in numbers for other in outline[key].dependencies if other in shown]
    dependents = dependents_of(outline)
    hidden = [(len(set(outline[key].dependencies) - shown), len(set(dependents[key]) - shown)) for key in numbers]
    return Drawing(list(numbers), lay_out(len(numbers), tuple(edges)), hidden, total=len(outline))


def _by_relevance(outline: Outline, steps: dict[str, Selected]) -> Iterator[str]:
    """Return task ids by relevance: the run's selected and rebuilt actions, the rest of it, then its neighbours."""
    in_run = {key: node for key, node in outline.items() if key in steps}
    starts = sorted(in_run, key=lambda key: (steps[key].origin != "chosen", not steps[key].refresh))
    dependents = dependents_of(outline)
    around = (other for key in starts for other in (*outline[key].dependencies, *dependents[key]))
    return iter(dict.fromkeys(chain(_nearest_first(outline, starts, in_run), around)))


def _nearest_first(outline: Outline, starts: list[str], within: Outline) -> Iterator[str]:
    """Yield task ids breadth first from each start in turn, upstream and downstream, staying inside `within`."""
    dependents = dependents_of(outline)
    seen = set()
    for start in starts:
        pending = deque([start])
        while pending:
            if (key := pending.popleft()) in within and key not in seen:
                seen.add(key)
                yield key
                pending += [*outline[key].dependencies, *dependents[key]]
