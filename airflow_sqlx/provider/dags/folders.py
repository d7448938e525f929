"""Decides which of a project's folders become task groups. Airflow rejects groups that depend on each other."""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

from airflow_sqlx.graph.outline import Outline, reachable

Folder = tuple[str, ...]
# A child of a group: a folder, or an action's id.
_Child = Folder | str


def groups_for(outline: Outline, files: dict[str, str]) -> dict[str, tuple[Folder, ...]]:
    """Return the folders that become each action's task groups, outermost first."""
    chains = {key: _folders_above(files[key]) for key in outline}
    levels: list[tuple[list[str], int]] = [(list(outline), 0)]
    while levels:
        members, depth = levels.pop()
        while flattened := _folders_to_flatten(
            outline, children := {key: _child_at(key, chains[key], depth) for key in members}
        ):
            for key in members:
                if children[key] in flattened:
                    chains[key] = chains[key][:depth] + chains[key][depth + 1 :]
        levels += [(inside, depth + 1) for inside in _members_by_folder(children).values()]
    return chains


def _folders_above(file: str) -> tuple[Folder, ...]:
    parts = tuple(file.removeprefix("definitions/").split("/")[:-1])
    return tuple(parts[: length + 1] for length in range(len(parts)))


def _child_at(key: str, chain: tuple[Folder, ...], depth: int) -> _Child:
    return chain[depth] if depth < len(chain) else key


def _members_by_folder(children: dict[str, _Child]) -> dict[Folder, list[str]]:
    members = defaultdict(list)
    for key, child in children.items():
        if isinstance(child, tuple):
            members[child].append(key)
    return members


def _folders_to_flatten(outline: Outline, children: dict[str, _Child]) -> set[Folder]:
    """Return the smaller half of the folders that are in a cycle. Halving takes few rounds and keeps large groups."""
    members = _members_by_folder(children)
    if not members:
        return set()
    upstream: dict[_Child, set[_Child]] = defaultdict(set)
    for key, child in children.items():
        upstream[child].update(
            children[other] for other in outline[key].dependencies if children.get(other, child) != child
        )
    try:
        TopologicalSorter(upstream).prepare()
    except CycleError:
        cyclic = [folder for folder in members if folder in reachable(upstream[folder], upstream.__getitem__)]
        return set(sorted(cyclic, key=lambda folder: len(members[folder]))[: (len(cyclic) + 1) // 2])
    return set()
