"""Finds the projects under a folder as Airflow finds DAG files, but without walking through their files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import conf

from airflow_sqlx.compiler.project.settings import SETTINGS_FILES

# Airflow's public walk cannot be told to pass over a folder, and it is slow inside a project of thousands of files.
try:
    from airflow.sdk._shared.module_loading.file_discovery import _GlobIgnoreRule, _RegexpIgnoreRule
except ImportError:  # Airflow 3.1
    from airflow.utils.file import _GlobIgnoreRule, _RegexpIgnoreRule  # type: ignore[no-redef]

_PASSED_OVER = {"node_modules", "__pycache__"}
_PROJECT_FOLDERS = {"definitions", "includes"}


def settings_file(folder: Path) -> Path | None:
    return next((folder / name for name in SETTINGS_FILES if (folder / name).is_file()), None)


def find_projects(folder: Path, bundle_root: Path) -> Iterator[Path]:
    """The settings file of each project in or below `folder`, which is `bundle_root` or lies under it."""
    syntax: Any = _RegexpIgnoreRule if conf.get("core", "dag_ignore_file_syntax") == "regexp" else _GlobIgnoreRule
    above = [parent for parent in reversed(folder.parents) if parent.is_relative_to(bundle_root)]
    inherited = {str(folder): [rule for parent in above for rule in _rules_in(parent, bundle_root, syntax)]}
    seen = set()
    for name, children, _ in os.walk(folder, followlinks=True):
        here = Path(name)
        rules = inherited.pop(name) + _rules_in(here, bundle_root, syntax)
        if (real := here.resolve()) in seen:
            children.clear()
            continue
        seen.add(real)
        settings = settings_file(here)
        if settings and not syntax.match(settings, rules):
            yield settings
        unwanted = _PASSED_OVER | _PROJECT_FOLDERS if settings else _PASSED_OVER
        children[:] = sorted(
            child
            for child in children
            if child not in unwanted and not child.startswith(".") and not syntax.match(here / child, rules)
        )
        inherited |= {str(here / child): rules for child in children}


def _rules_in(folder: Path, bundle_root: Path, syntax: Any) -> list[Any]:
    path = folder / ".airflowignore"
    if not path.is_file():
        return []
    patterns = (re.sub(r"\s*#.*", "", line) for line in path.read_text("utf-8-sig", "replace").splitlines())
    rules = (syntax.compile(pattern, bundle_root, path) for pattern in patterns if pattern)
    return [rule for rule in rules if rule is not None]
