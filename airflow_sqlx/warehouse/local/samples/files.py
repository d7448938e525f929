"""Finds a project's samples, and the tables that they stand for."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from airflow_sqlx.graph.model import Assertion, Declaration, Graph, Table, Target, sql_of
from airflow_sqlx.warehouse.local.samples.jsonl import read_jsonl
from airflow_sqlx.warehouse.local.samples.schema import BadLine, Field, SampleError, check_fields
from airflow_sqlx.warehouse.local.samples.spreadsheet import read_csv

FOLDER = "samples"
SCHEMA = ".schema.json"
ENDINGS = (".csv", ".jsonl", ".sql", SCHEMA)
_OTHER_DATA = (".json", ".ndjson", ".tsv", ".xls", ".xlsx", ".ods", ".parquet", ".avro", ".gz", ".sqlx")
_NAMED_TABLE = re.compile(r"(?i)\b(?:FROM|JOIN)\s+(`[^`\n]+`(?:\.`?[\w*-]+`?)*|[\w-]+(?:\.`?[\w*-]+`?)+)")


class Sample(Struct):
    """The files of one table: its rows, its schema, or both. Their paths start at the project's folder."""

    project_dir: Path
    # The project is empty unless the folder is named PROJECT.DATASET.
    table: Target
    rows_file: str = ""
    schema_file: str = ""

    @property
    def file(self) -> str:
        return self.rows_file or self.schema_file

    @property
    def is_query(self) -> bool:
        return self.rows_file.lower().endswith(".sql")

    def text(self, file: str) -> str:
        """Return the text of one of its files, with Unix line ends."""
        with _reading(file):
            content = (self.project_dir / file).read_bytes()
            try:
                text = content.decode(json.detect_encoding(content))
            except UnicodeDecodeError as error:
                line = content.count(b"\n", 0, error.start) + 1
                raise BadLine('The file is not UTF-8. Save it as UTF-8 (in Excel, "CSV UTF-8").', line) from None
            text = text.replace("\r\n", "\n").replace("\r", "\n")
            if control := re.search("[\0\x1a]", text):
                raise BadLine(f"The file holds the control character {control[0]!r}.", _line_at(text, control.start()))
            return text

    def read(self) -> tuple[list[Field], list[dict[str, Any]]]:
        """Return the columns and the rows of a sample that is not a query."""
        fields = self._read_schema() if self.schema_file else None
        if fields and not self.rows_file:
            return fields, []
        with _reading(self.rows_file):
            reader = read_csv if self.rows_file.lower().endswith(".csv") else read_jsonl
            return reader(self.text(self.rows_file), fields)

    def _read_schema(self) -> list[Field]:
        with _reading(self.schema_file):
            try:
                fields = msgspec.convert(json.loads(self.text(self.schema_file)), list[Field])
            except json.JSONDecodeError as error:
                raise BadLine(f"Not JSON at column {error.colno}: {error.msg}.", error.lineno) from None
            except msgspec.ValidationError as error:
                raise BadLine(f'{error}. A schema is a list such as [{{"name": "id", "type": "INT64"}}].') from None
            check_fields(fields)
            return fields


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


@contextmanager
def _reading(file: str) -> Iterator[None]:
    try:
        yield
    except BadLine as error:
        raise SampleError(f"{file}:{error.line}: {error}" if error.line else f"{file}: {error}") from None
    except OSError as error:
        raise SampleError(f"{file}: The file cannot be read: {error.strerror}.") from None


def find_samples(project_dir: Path) -> list[Sample]:
    """Return the project's samples. Hidden files, notes, and the lock files of spreadsheets are left out."""
    samples: dict[Target, Sample] = {}
    for path in sorted((project_dir / FOLDER).glob("*/*")):
        file = path.relative_to(project_dir).as_posix()
        ending = next((each for each in ENDINGS if path.name.lower().endswith(each)), "")
        if "/." in file or path.name.startswith("~$") or not ending or path.is_dir():
            continue
        project, _, dataset = path.parent.name.rpartition(".")
        table = Target(project, dataset, path.name[: -len(ending)])
        if "*" in table.name:
            example = path.name.replace("*", "20260131")
            raise SampleError(f"{file}: Name the file after one table of the wildcard, such as {example}.")
        sample = samples.setdefault(table, Sample(project_dir, table))
        other = sample.schema_file if ending == SCHEMA else sample.rows_file
        setattr(sample, "schema_file" if ending == SCHEMA else "rows_file", file)
        if other or (sample.is_query and sample.schema_file):
            raise SampleError(f"{file}: {other or sample.schema_file} stands for the same table. Keep one of them.")
    return list(samples.values())


def misplaced_files(project_dir: Path) -> Iterator[str]:
    """Yield the files that look like samples, but have another format or are not in a dataset's folder."""
    for path in sorted((project_dir / FOLDER).rglob("[!.~]*")):
        file, name = path.relative_to(project_dir).as_posix(), path.name.lower()
        is_read = name.endswith(ENDINGS) and file.count("/") == 2
        if name.endswith((*ENDINGS, *_OTHER_DATA)) and not is_read and "/." not in file:
            yield file


class Sources:
    """The tables that a project reads and does not build: its declarations, and those that its SQL names itself."""

    def __init__(self, graph: Graph, default_project: str) -> None:
        self._graph = graph
        self._default_project = default_project
        actions = [action for action in graph.actions if not action.disabled]
        self.declared = [self._in_project(each.target) for each in actions if isinstance(each, Declaration)]
        self.built = {self._in_project(each.target): each for each in actions if isinstance(each, Table | Assertion)}

    def tables_for(self, sample: Sample) -> list[Target]:
        """Return the tables that the sample stands for, which may be in several Google Cloud projects."""
        if sample.table.project:
            return [sample.table]
        projects = _projects_with(sample.table, self.declared) or _projects_with(sample.table, self.undeclared)
        return [replace(sample.table, project=project) for project in projects]

    @cached_property
    def undeclared(self) -> list[Target]:
        """The names that follow FROM or JOIN and are not of the project's actions. Some may be no tables."""
        texts = (sql for action in self._graph.actions for sql in sql_of(action))
        names = {name for sql in texts for name in _NAMED_TABLE.findall(sql.text)}
        named = {Target.named(name.replace("`", ""), self._default_project) for name in names if "." in name}
        return sorted(named - {self._in_project(action.target) for action in self._graph.actions})

    def _in_project(self, target: Target) -> Target:
        return replace(target, project=target.project or self._default_project)


def covers(source: Target, table: Target) -> bool:
    """Return whether the table is the source or, if that has a wildcard, one of its shards. Projects are ignored."""
    is_shard = source.name.endswith("*") and table.name.startswith(source.name[:-1])
    return source.dataset == table.dataset and (is_shard or source.name == table.name)


def _projects_with(table: Target, sources: list[Target]) -> list[str]:
    return sorted({source.project for source in sources if covers(source, table)})
