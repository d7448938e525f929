"""Reads the optional `airflow.yaml` beside a project's settings file."""

from pathlib import Path
from typing import Any

import msgspec

from airflow_sqlx.compiler.diagnostics import CompileError, SourceError
from airflow_sqlx.compiler.project.files import decode_text
from airflow_sqlx.config.dag_options import AirflowYaml, DagOptions
from airflow_sqlx.graph.model import Diagnostic

FILE_NAME = "airflow.yaml"


class DagEntry(msgspec.Struct, frozen=True):
    """The options of one DAG, and the line on which each was written."""

    options: DagOptions = DagOptions()
    lines: dict[str, int] = {}

    def error(self, key: str, message: object) -> CompileError:
        """For a fault that shows only once the project is compiled, or the DAG built."""
        place = FILE_NAME if key in self.lines else "argument"
        return CompileError([Diagnostic(file=place, line=self.lines.get(key, 0), message=f"{key}: {message}")])


class ProjectFile(msgspec.Struct, frozen=True):
    # The keys at the top of the file.
    shared: DagEntry = DagEntry()
    # The entries of `dags`, each laid over the shared keys.
    listed: tuple[DagEntry, ...] = ()

    @property
    def dags(self) -> tuple[DagEntry, ...]:
        return self.listed or (self.shared,)

    def entry(self, dag_id: str | None) -> DagEntry:
        return next((entry for entry in self.listed if entry.options.dag_id == dag_id), self.shared)


def read_project_file(project_dir: Path) -> ProjectFile:
    try:
        text = decode_text((project_dir / FILE_NAME).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        if (project_dir / "airflow.yml").exists():
            raise _error(0, f"It would be ignored: rename it to {FILE_NAME}.", file="airflow.yml") from None
        return ProjectFile()
    except SourceError as error:
        raise _error(error.line, str(error)) from None
    except OSError as error:
        raise _error(0, f"The file cannot be read: {error.strerror}.") from None

    # PyYAML loads only for a project that has the file.
    from airflow_sqlx.config.typed_yaml import read_document

    shared = read_document(FILE_NAME, text, AirflowYaml)
    listed = shared.pop("dags", [])
    seen = set()
    for entry in listed:
        line = min(entry.lines.values(), default=shared.lines["dags"])
        if not entry.get("dag_id") or entry["dag_id"] in seen:
            raise _error(line, "Each entry of `dags` needs a dag_id of its own.")
        if "tags" in entry and "select" not in entry:
            raise _error(
                entry.lines["tags"],
                "`tags` only labels the DAG. Choose actions with `select: {tags: [...]}`, or all with `select: {}`.",
            )
        seen.add(entry["dag_id"])
    return ProjectFile(
        DagEntry(_options(shared), shared.lines),
        tuple(DagEntry(_options(overlay(shared, entry)), shared.lines | entry.lines) for entry in listed),
    )


def overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`changes` replace the keys of `base`, but add to its mappings, so that one var can be set alone."""
    merged = {
        key: base[key] | value
        for key, value in changes.items()
        if key != "select" and isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | changes | merged


def _options(values: dict[str, Any]) -> DagOptions:
    return msgspec.convert(values, DagOptions, strict=False)


def _error(line: int, message: str, file: str = FILE_NAME) -> CompileError:
    return CompileError([Diagnostic(file=file, line=line, message=message)])
