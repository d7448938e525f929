"""Turns the files and folders that a command is given into the actions that they define."""

import os
import re
from pathlib import Path

from airflow_sqlx.cli.parsing import UsageError
from airflow_sqlx.errors import did_you_mean
from airflow_sqlx.graph.model import Action, Graph

_ENDINGS = (".sqlx", ".js", ".sql", ".yaml")
_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def is_path(name: str, folder: Path) -> bool:
    """Return whether a name is meant as a path. `sales.js` may also be the action `js` of a dataset."""
    return (
        "/" in name or name.endswith(".sqlx") or (name.endswith(_ENDINGS) and any(map(Path.is_file, _at(name, folder))))
    )


def actions_in(path: str, folder: Path, graph: Graph) -> list[Action]:
    """Return the actions of a file, a folder or a `*` pattern, from the working folder or else from the project's."""
    files = {action.file for action in graph.actions} | {test.file for test in graph.tests}
    for place in _at(path, folder):
        inside = Path(os.path.relpath(place.parent.resolve() / place.name, folder.resolve())).as_posix()
        if found := (files if inside == "." else set(filter(_regex(inside).fullmatch, files))):
            return [action for action in graph.actions if action.file in found]
    hint = " To select what a change to it affects, use --changed-since." if "includes" in Path(path).parts else ""
    raise UsageError(f"No action is defined in {path!r}.{hint or did_you_mean(path, files)}")


def _regex(path: str) -> re.Pattern[str]:
    """Return what matches the path and all below it. As in a shell, only `**` goes from one folder into another."""
    return re.compile(
        "".join(_WILDCARDS.get(part) or re.escape(part) for part in re.findall(r"\*\*/?|.", path)) + "(/.*)?"
    )


def _at(path: str, folder: Path) -> tuple[Path, Path]:
    return Path(path), folder / path
