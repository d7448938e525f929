"""Chooses the files that `require` can load in the sandbox.

It starts with the project's own scripts and data. A package or another folder is read only once a script has asked for
something in it, and then as a whole, because each request restarts the sandbox.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from airflow_sqlx.compiler.diagnostics import SourceError
from airflow_sqlx.compiler.project.files import MEGABYTE, ProjectFiles

YAML_ENDINGS = (".yaml", ".yml")
LIKELY_ENDINGS = (".js", ".cjs", ".json", ".sql", ".md", *YAML_ENDINGS)


class ModuleFiles:
    """The files for `require`. `files` maps a path to its text or its error; `unread` lists what can be fetched."""

    def __init__(self, project: ProjectFiles) -> None:
        self._project = project
        self.files: dict[str, Any] = {}
        self.unread: set[str] = set()
        top = [path for path in project.walk("") if path not in ("definitions/", "includes/")]
        self._offer([*top, *project.listing])

    def fetch(self, wanted: Iterable[str]) -> None:
        """Read the files and folders that the sandbox asked for."""
        for path in sorted(self.unread.intersection(wanted)):
            self.unread.remove(path)
            if not path.endswith("/"):
                self._read(path)
                continue
            try:
                self._project.check_folder(path)
                self._offer(self._project.walk(path))
            except SourceError as error:
                self.files[path] = {"error": str(error)}

    def _offer(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path.endswith(".sqlx"):
                self.files[path] = ""  # Requiring one gives nothing, so only its presence counts.
            elif self._is_likely(path):
                self._read(path)
            else:
                self.unread.add(path)

    def _is_likely(self, path: str) -> bool:
        if not path.endswith(LIKELY_ENDINGS) or path.endswith(("/actions.yaml", "package-lock.json")):
            return False
        # YAML is slow to parse, and that in the project's root is nearly always some other tool's.
        if path.endswith(YAML_ENDINGS) and "/" not in path:
            return False
        return self._project.size(path) <= MEGABYTE

    def _read(self, path: str) -> None:
        try:
            if self._project.read(path) is not None or path in self._project.sources:
                self.files[path] = self._as_module_text(path)
        except SourceError as error:
            self.files[path] = {"error": str(error), "line": error.line}

    def _as_module_text(self, path: str) -> str:
        text = self._project.text(path)
        if not path.endswith(YAML_ENDINGS):
            return text
        from airflow_sqlx.compiler.syntax.yaml_reader import read_yaml

        return msgspec.json.encode(read_yaml(text, self._project.limits)).decode()
