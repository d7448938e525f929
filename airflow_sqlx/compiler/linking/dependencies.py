"""Works out each action's dependencies, from ref(), `dependencies` and requested assertions, and reports cycles."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from airflow_sqlx.compiler.diagnostics import Problems
from airflow_sqlx.compiler.engine.sandbox import Rendered
from airflow_sqlx.compiler.linking.action_config import Reference
from airflow_sqlx.compiler.linking.naming import Names, Node

MAX_CYCLES = 20
# Each dependency, and whether its assertions are wanted too, where the project says.
Choices = dict[Node, bool | None]


def link(names: Names, rendered: Mapping[Node, Rendered], problems: Problems) -> dict[Node, list[Node]]:
    """Return the actions that must run before each action."""
    direct = {node: _direct(node, rendered.get(node), names, problems) for node in names.nodes}
    if any(node.config.type == "inline" for node in direct):
        direct = {node: _without_inline(node, direct) for node in direct}
    assertions_on: dict[Node, list[Node]] = {}
    for node, dependencies in direct.items():
        if node.config.type == "assertion":
            for dependency in dependencies:
                assertions_on.setdefault(dependency, []).append(node)
    edges = {node: _with_assertions(node, dependencies, assertions_on) for node, dependencies in direct.items()}
    for cycle in _cycles(edges):
        _report_cycle(cycle, direct, problems)
    return edges


def _direct(node: Node, rendered: Rendered | None, names: Names, problems: Problems) -> Choices:
    choices: Choices = {node.parent: None} if node.parent else {}
    for reference in node.config.dependencies:
        if (found := _resolve(reference, node, names)) is None:
            continue
        if reference.with_assertions is None:
            choices.setdefault(found, None)
        elif choices.get(found) in (None, reference.with_assertions):
            choices[found] = reference.with_assertions
        else:
            message = f"includeDependentAssertions is both true and false for {found.known_as}."
            problems.error(node.config.place, message, near="includeDependentAssertions")
    for row in rendered.references if rendered else ():
        choices.setdefault(names.nodes[row], None)
    return choices


def _resolve(reference: Reference, node: Node, names: Names) -> Node | None:
    found, written = names.find(reference), reference.name
    if not found and "." in written and not reference.dataset:
        project, dataset, name = ("", *written.rsplit(".", 2))[-3:]
        found = names.find(reference := Reference(project, dataset, name))
    if len(found) == 1:
        return found[0]
    if not reference.optional:
        names.report_unresolved(reference, node.config.place, near=written)
    return None


def _without_inline(node: Node, direct: Mapping[Node, Choices]) -> Choices:
    """Return a node's dependencies, with each inline table replaced by its own dependencies."""
    choices, pending = dict(direct[node]), list(direct[node])
    while pending:
        if (dependency := pending.pop()).config.type == "inline":
            pending += [further for further in direct[dependency] if further not in choices]
            choices = direct[dependency] | choices
    return {dependency: choice for dependency, choice in choices.items() if dependency.config.type != "inline"}


def _with_assertions(node: Node, choices: Choices, assertions_on: Mapping[Node, list[Node]]) -> list[Node]:
    found = list(choices)
    for dependency, choice in choices.items():
        if (node.config.depends_on_assertions if choice is None else choice) and node.config.type != "assertion":
            found += assertions_on.get(dependency, ())
    return found if len(found) == len(choices) else list(dict.fromkeys(found))


def _cycles(edges: Mapping[Node, list[Node]]) -> Iterator[list[Node]]:
    """Yield cycles that share no action. Each action depends on the next, and the last is the first again."""
    remaining = dict(edges)
    for _ in range(MAX_CYCLES):
        try:
            return TopologicalSorter(remaining).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
        yield cycle
        remaining |= {node: [] for node in cycle}


def _report_cycle(cycle: list[Node], direct: Mapping[Node, Choices], problems: Problems) -> None:
    first, second = cycle[:2]
    chain = " -> ".join(f"{node.known_as.dataset}.{node.known_as.name}" for node in cycle)
    message = f"These actions depend on each other in a cycle: {chain}."
    if first is second:
        message += " For an action's own table, use self()."
    elif any(later not in direct[node] for node, later in pairwise(cycle)):
        message += " One waits for the assertion because of dependOnDependencyAssertions or includeDependentAssertions."
    problems.error(first.config.place, message, near=second.known_as.name)
