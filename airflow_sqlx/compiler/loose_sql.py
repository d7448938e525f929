"""Compiles SQL that is in no file as if it were an operation of the project."""

from datetime import datetime
from functools import cached_property
from pathlib import Path

from airflow_sqlx.compiler.options import Limits, Overrides
from airflow_sqlx.compiler.pipeline import compile_files
from airflow_sqlx.compiler.project.files import ProjectFiles
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.graph.model import Operation

_FILE = "<query>.sqlx"


class _WithQuery(ProjectFiles):
    def __init__(self, root: Path, limits: Limits, text: bytes) -> None:
        super().__init__(root, limits)
        self._contents[_FILE] = text

    @cached_property
    def definitions(self) -> list[str]:
        return [*super().definitions, _FILE]


def compile_loose_sql(
    project_dir: Path, text: bytes, overrides: Overrides, clock: datetime, limits: Limits
) -> Operation:
    """Return the SQL as an operation. It may use ref(), vars and includes, as a SQLX file may."""
    graph = compile_files(_WithQuery(project_dir, limits, text), overrides, round(clock.timestamp() * 1000))
    action = next((each for each in graph.actions if each.file == _FILE), None)
    if not isinstance(action, Operation):
        raise SqlxError("Give the SQL alone, with no config block.")
    return action
