"""Decides which of a project's folders can be task groups. Airflow refuses groups that depend on each other."""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

from airflow_sqlx.graph.outline import Outline, reachable

Folder = tuple[str, ...]
# A child of a group: a folder, or an action's id.
_Unit = Folder | str


def groups_for(outline: Outline, files: dict[str, str]) -> dict[str, tuple[Folder, ...]]:
    """For each action, the folders that become its groups, outermost first."""
    chains = {key: _folders_above(files[key]) for key in outline}
    levels: list[tuple[list[str], int]] = [(list(outline), 0)]
    while levels:
        members, depth = levels.pop()
        while dissolved := _to_dissolve(outline, units := {key: _unit(key, chains[key], depth) for key in members}):
            for key in members:
                if units[key] in dissolved:
                    chains[key] = chains[key][:depth] + chains[key][depth + 1 :]
        levels += [(inside, depth + 1) for inside in _members_by_folder(units).values()]
    return chains


def _folders_above(file: str) -> tuple[Folder, ...]:
    parts = tuple(file.removeprefix("definitions/").split("/")[:-1])
    return tuple(parts[: length + 1] for length in range(len(parts)))


def _unit(key: str, chain: tuple[Folder, ...], depth: int) -> _Unit:
    return chain[depth] if depth < len(chain) else key


def _members_by_folder(units: dict[str, _Unit]) -> dict[Folder, list[str]]:
    members = defaultdict(list)
    for key, unit in units.items():
        if isinstance(unit, tuple):
            members[unit].append(key)
    return members


def _to_dissolve(outline: Outline, units: dict[str, _Unit]) -> set[Folder]:
    """The smaller half of the folders that lie on a cycle, which keeps the rounds few and the large groups whole."""
    members = _members_by_folder(units)
    if not members:
        return set()
    needs: dict[_Unit, set[_Unit]] = defaultdict(set)
    for key, unit in units.items():
        needs[unit].update(units[other] for other in outline[key].dependencies if units.get(other, unit) != unit)
    try:
        TopologicalSorter(needs).prepare()
    except CycleError:
        cyclic = [folder for folder in members if folder in reachable(needs[folder], needs.__getitem__)]
        return set(sorted(cyclic, key=lambda folder: len(members[folder]))[: (len(cyclic) + 1) // 2])
    return set()
