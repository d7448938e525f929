"""Finds the projects under a folder as Airflow finds DAG files, but without walking through their files."""

import os
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

from airflow_sqlx.compiler.project.settings import SETTINGS_FILES
from airflow_sqlx.provider.compat.ignore_rules import IgnoreRules

_SKIPPED_FOLDERS = {"node_modules", "__pycache__"}
_PROJECT_FOLDERS = {"definitions", "includes"}


def settings_file(folder: Path) -> Path | None:
    """Return the folder's Dataform settings file, or None if the folder is not a project."""
    return next((folder / name for name in SETTINGS_FILES if (folder / name).is_file()), None)


def find_projects(folder: Path, bundle_root: Path) -> Iterator[Path]:
    """Yield the settings file of each project in or below `folder`, which must be inside `bundle_root`.

    It respects `.airflowignore` files from `bundle_root` down, and follows symbolic links.
    """
    above = [parent for parent in reversed(folder.parents) if parent.is_relative_to(bundle_root)]
    inherited = {str(folder): reduce(IgnoreRules.with_folder, above, IgnoreRules.empty(bundle_root))}
    seen = set()
    # Airflow's public walk cannot skip a folder, and is slow inside a project of thousands of files.
    for name, children, _ in os.walk(folder, followlinks=True):
        here = Path(name)
        rules = inherited.pop(name).with_folder(here)
        if (real := here.resolve()) in seen:
            children.clear()
            continue
        seen.add(real)
        settings = settings_file(here)
        if settings and not rules.ignores(settings):
            yield settings
        skipped = _SKIPPED_FOLDERS | _PROJECT_FOLDERS if settings else _SKIPPED_FOLDERS
        children[:] = sorted(
            child
            for child in children
            if child not in skipped and not child.startswith(".") and not rules.ignores(here / child)
        )
        inherited |= {str(here / child): rules for child in children}
