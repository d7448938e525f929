"""The graph's runnable actions without their SQL, which is enough to order, select and draw them.

An outline is small enough to be stored in a serialized DAG, for components that do not have the project's files.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from graphlib import TopologicalSorter
from hashlib import sha256
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from airflow_sqlx.graph.model import Action, Assertion, Declaration, Graph, Operation, Table, Target

Kind = Literal["table", "view", "materialized view", "incremental", "operation", "assertion", "unsupported"]
# A failed assertion fails the run; also blocks dependents; is only logged; or assertions do not run.
AssertionPolicy = Literal["fail", "block", "warn", "skip"]

# Airflow allows 250 characters, which leaves room for a task group's prefix.
_MAX_ID_LENGTH = 180
_Key = TypeVar("_Key")
_ILLEGAL_IN_ID = re.compile(r"[^\w.-]")


class Node(Struct, frozen=True, omit_defaults=True, gc=False):
    """An action's name, kind and dependencies."""

    kind: Kind
    target: Target
    canonical_target: Target
    # Ids of other nodes, as is `parent`: the table that a built-in assertion belongs to.
    dependencies: tuple[str, ...] = ()
    parent: str = ""
    tags: tuple[str, ...] = ()
    protected: bool = False
    disabled: bool = False

    @property
    def can_be_rebuilt(self) -> bool:
        """Whether a full refresh rebuilds it: an incremental table that is not protected."""
        return self.kind == "incremental" and not self.protected


Outline = dict[str, Node]


def actions_by_id(graph: Graph) -> dict[str, Action]:
    """Return every action except the declarations, keyed by the id that is also its task's id."""
    actions = [action for action in graph.actions if not isinstance(action, Declaration)]
    names = [f"{action.canonical_target.dataset}.{action.canonical_target.name}" for action in actions]
    uses = Counter(names)
    return {
        name if uses[name] == 1 and _is_legal(name) else _legal_id(name, action.canonical_target): action
        for name, action in zip(names, actions, strict=True)
    }


def _is_legal(name: str) -> bool:
    return len(name) <= _MAX_ID_LENGTH and not _ILLEGAL_IN_ID.search(name)


def _legal_id(name: str, canonical_target: Target) -> str:
    # A digest rather than a counter, so that the id does not depend on the order of the files.
    digest = sha256(str(canonical_target).encode()).hexdigest()[:8]
    return f"{_ILLEGAL_IN_ID.sub('_', name)[: _MAX_ID_LENGTH - 9]}-{digest}"


def kind_of(action: Action) -> Kind:
    """Return the action's kind, as it is shown to users."""
    if isinstance(action, Table):
        return "materialized view" if action.materialized else action.type
    if isinstance(action, Operation):
        return "operation"
    return "assertion" if isinstance(action, Assertion) else "unsupported"


def outline_of(actions: dict[str, Action]) -> Outline:
    """Return the outline of `actions`."""
    ids = {action.target: action_id for action_id, action in actions.items()}
    return {
        action_id: Node(
            kind_of(action),
            action.target,
            action.canonical_target,
            dependencies=tuple([ids[target] for target in action.dependencies if target in ids]),
            parent=ids.get(action.parent, "") if isinstance(action, Assertion) and action.parent else "",
            tags=action.tags,
            protected=isinstance(action, Table) and action.protected,
            disabled=action.disabled,
        )
        for action_id, action in actions.items()
    }


def with_assertion_policy(outline: Outline, assertions: AssertionPolicy) -> Outline:
    """Return the outline without its assertions, or with them ahead of their tables' readers, as the policy says."""
    if assertions == "skip":
        return restrict(outline, {node_id for node_id, node in outline.items() if node.kind != "assertion"})
    return _block_on_assertions(outline) if assertions == "block" else outline


def in_order(outline: Outline) -> Iterator[str]:
    """Return the ids, each after its dependencies."""
    return iter(TopologicalSorter({node_id: node.dependencies for node_id, node in outline.items()}).static_order())


def dependents_of(outline: Outline) -> defaultdict[str, list[str]]:
    """Return the ids of each node's direct dependents."""
    dependents = defaultdict(list)
    for node_id, node in outline.items():
        for dependency in node.dependencies:
            dependents[dependency].append(node_id)
    return dependents


def reachable(starts: Iterable[_Key], neighbours: Callable[[_Key], Iterable[_Key]]) -> set[_Key]:
    """Return everything that is one or more steps from `starts`."""
    found: set[_Key] = set()
    pending = list(starts)
    while pending:
        fresh = [neighbour for neighbour in neighbours(pending.pop()) if neighbour not in found]
        found.update(fresh)
        pending += fresh
    return found


def restrict(outline: Outline, kept: Collection[str]) -> Outline:
    """Return only the `kept` nodes. A dependency through a node that is left out becomes a direct one."""
    nearest_kept: dict[str, tuple[str, ...]] = {}
    for node_id in in_order(outline):
        through = ((other,) if other in kept else nearest_kept[other] for other in outline[node_id].dependencies)
        nearest_kept[node_id] = tuple(dict.fromkeys(other for others in through for other in others))
    return {key: replace(node, dependencies=nearest_kept[key]) for key, node in outline.items() if key in kept}


def _block_on_assertions(outline: Outline) -> Outline:
    """Make the actions that read a table depend on the assertions that check it."""
    readers = dependents_of(outline)
    dependencies = {node_id: dict.fromkeys(node.dependencies) for node_id, node in outline.items()}
    for assertion_id, assertion in outline.items():
        if assertion.kind != "assertion":
            continue
        checked = (assertion.parent,) if assertion.parent else assertion.dependencies
        # An assertion that compares two tables cannot block the later one, or any between: that would be a cycle.
        comes_first = reachable([assertion_id], dependencies.__getitem__) if len(assertion.dependencies) > 1 else ()
        for reader in (reader for table in checked for reader in readers[table]):
            if outline[reader].kind != "assertion" and reader not in comes_first:
                dependencies[reader][assertion_id] = None
    return {node_id: replace(node, dependencies=tuple(dependencies[node_id])) for node_id, node in outline.items()}
