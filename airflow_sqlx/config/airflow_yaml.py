"""Reads the optional `airflow.yaml` beside a project's settings file."""

from pathlib import Path
from typing import Any

import msgspec

from airflow_sqlx.compiler.diagnostics import CompileError, SourceError
from airflow_sqlx.compiler.project.files import decode_text
from airflow_sqlx.config.dag_options import AirflowYaml, DagOptions
from airflow_sqlx.errors import SqlxError, did_you_mean
from airflow_sqlx.graph.model import Diagnostic

FILE_NAME = "airflow.yaml"


class UnknownDag(SqlxError):
    """It is not clear which entry of `dags` is meant."""


class DagEntry(msgspec.Struct, frozen=True):
    """The options of one DAG, and the line on which each was written."""

    options: DagOptions = DagOptions()
    lines: dict[str, int] = {}
    # The vars that this DAG or group sets, apart from the keys that all of the file's DAGs share.
    own_vars: tuple[str, ...] = ()

    def with_options(self, given: dict[str, Any]) -> "DagEntry":
        """Return the entry with a DAG author's arguments, or a command's flags, laid over it."""
        try:
            options = _options(overlay(msgspec.structs.asdict(self.options), given))
        except msgspec.ValidationError as error:
            raise SqlxError(f"Invalid argument: {error}") from None
        lines = {key: line for key, line in self.lines.items() if key not in given}
        return DagEntry(options, lines, (*self.own_vars, *given.get("vars", ())))

    def error(self, key: str, message: object) -> CompileError:
        """Return an error at the key's line, for what shows only once the project is compiled or the DAG built."""
        place = FILE_NAME if key in self.lines else "argument"
        return CompileError([Diagnostic(file=place, line=self.lines.get(key, 0), message=f"{key}: {message}")])


class ProjectFile(msgspec.Struct, frozen=True):
    """The contents of `airflow.yaml`."""

    # The keys at the top of the file.
    shared: DagEntry = DagEntry()
    # The entries of `dags`, each laid over the shared keys.
    listed: tuple[DagEntry, ...] = ()

    @property
    def dags(self) -> tuple[DagEntry, ...]:
        return self.listed or (self.shared,)

    def entry(self, dag_id: str | None, *, to_write: bool = True) -> DagEntry:
        """Return the options of the DAG with this id. Raise UnknownDag rather than guess where a run will write.

        With no id, that is the only DAG's options, or else the shared keys.
        """
        by_id = {entry.options.dag_id or "": entry for entry in self.dags}
        names = ", ".join(by_id)
        if dag_id is not None and self.listed:
            if dag_id not in by_id:
                hint = did_you_mean(dag_id, by_id) or f" It has {names}."
                raise UnknownDag(f"{FILE_NAME} names no DAG {dag_id!r}.{hint}")
            return by_id[dag_id]
        if len(by_id) == 1:
            return self.dags[0]
        shared, listed = self.shared.options, [entry.options for entry in self.listed]
        if to_write and any(dag.overrides(dag.vars) != shared.overrides(shared.vars) for dag in listed):
            raise UnknownDag(f"The DAGs in {FILE_NAME} compile differently. Choose a dag_id or --dag-id: {names}.")
        return self.shared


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
        tuple(
            DagEntry(_options(overlay(shared, entry)), shared.lines | entry.lines, tuple(entry.get("vars", ())))
            for entry in listed
        ),
    )


def overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with the keys of `changes` replaced. Mappings are merged, so that one var can be set alone."""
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
