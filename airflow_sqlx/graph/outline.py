"""The graph's runnable actions without their SQL, which is enough to order, select and draw them.

An outline is small enough to be stored in a serialized DAG, for components that do not have the project's files.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from hashlib import sha256
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from airflow_sqlx.graph.model import Action, Assertion, Declaration, Graph, Operation, Table, Target

Kind = Literal["table", "view", "materialized view", "incremental", "operation", "assertion", "source", "unsupported"]
# A failed assertion fails the run; also blocks dependents; also keeps the rows out; is only logged; or does not run.
AssertionPolicy = Literal["fail", "block", "gate", "warn", "skip"]
BLOCKING: tuple[AssertionPolicy, ...] = ("block", "gate")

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
    # The declarations that it reads and that are no nodes, because nothing waits for them.
    declarations: tuple[Target, ...] = ()
    # Those of its dependencies that only its gate reads. They order a run, and do not widen a selection.
    gate_inputs: tuple[str, ...] = ()

    @property
    def can_be_rebuilt(self) -> bool:
        """Whether a full refresh rebuilds it: an incremental table that is not protected."""
        return self.kind == "incremental" and not self.protected


Outline = dict[str, Node]


def actions_by_id(graph: Graph, sources: Collection[Target] = ()) -> dict[str, Action]:
    """Return the actions, and the declarations among `sources`, keyed by the id that is also the task's id."""
    actions = [action for action in graph.actions if not isinstance(action, Declaration)]
    uses = Counter(map(_name_of, actions))
    by_id = _by_id(actions, uses)
    # Apart, so that waiting for a source never renames another task.
    declarations = [each for each in graph.actions if isinstance(each, Declaration) and each.target in sources]
    return by_id | _by_id(declarations, uses + Counter(map(_name_of, declarations))) if sources else by_id


def _name_of(action: Action) -> str:
    return f"{action.canonical_target.dataset}.{action.canonical_target.name}"


def _by_id(actions: Iterable[Action], uses: Counter[str]) -> dict[str, Action]:
    named = ((_name_of(action), action) for action in actions)
    return {
        name if uses[name] == 1 and _is_legal(name) else _legal_id(name, action.canonical_target): action
        for name, action in named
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
    if isinstance(action, Declaration):
        return "source"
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
            declarations=tuple([target for target in action.dependencies if target not in ids]),
        )
        for action_id, action in actions.items()
    }


def with_assertion_policies(outline: Outline, policies: Mapping[str, AssertionPolicy]) -> Outline:
    """Return the outline without the assertions that are skipped, and with blocking ones ahead of their readers."""
    if "skip" in policies.values():
        outline = restrict(outline, {node_id for node_id in outline if policies.get(node_id) != "skip"})
    blocking = [node_id for node_id, policy in policies.items() if policy in BLOCKING]
    return _block_on(blocking, outline) if blocking else outline


def checked_by(assertion: Node, outline: Outline) -> list[str]:
    """Return the ids of the actions whose rows an assertion checks."""
    inputs = (assertion.parent,) if assertion.parent else assertion.dependencies
    return [key for key in inputs if outline[key].kind != "source"]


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


def _block_on(assertion_ids: list[str], outline: Outline) -> Outline:
    """Make the actions that read a table depend on those of these assertions that check it."""
    readers = dependents_of(outline)
    dependencies = {node_id: dict.fromkeys(node.dependencies) for node_id, node in outline.items()}
    for assertion_id in assertion_ids:
        assertion = outline[assertion_id]
        checked = checked_by(assertion, outline)
        # An assertion that compares two tables cannot block the later one, or any between: that would be a cycle.
        comes_first = reachable([assertion_id], dependencies.__getitem__) if len(assertion.dependencies) > 1 else ()
        for reader in (reader for table in checked for reader in readers[table]):
            if outline[reader].kind != "assertion" and reader not in comes_first:
                dependencies[reader][assertion_id] = None
    return {node_id: replace(node, dependencies=tuple(dependencies[node_id])) for node_id, node in outline.items()}
