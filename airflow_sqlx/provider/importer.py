"""Makes each project a DAG with no Python file, and gives each its own import error. Needs Airflow 3.4."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from airflow.sdk.importers import (
    AbstractDagImporter,
    DagDefinition,
    DagImportError,
    DagImportResult,
    DagSourceCode,
    FilesystemDagDefinition,
)

from airflow_sqlx.compiler.project.settings import SETTINGS_FILES
from airflow_sqlx.config.airflow_yaml import FILE_NAME
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.provider.dags.drop_in import dags_asked_for
from airflow_sqlx.provider.dags.search import find_projects, settings_file


class Bundle(Protocol):
    """The part of an Airflow DAG bundle that the importer uses."""

    @property
    def path(self) -> Path: ...


class ProjectDefinition(FilesystemDagDefinition):
    """A project, known by its settings file."""

    @property
    def suffix(self) -> str:
        # Airflow would hand `.yaml` or `.json` to any importer that claims that extension.
        return ""

    def __repr__(self) -> str:
        return str(self.path)


class SqlxDagImporter(AbstractDagImporter[ProjectDefinition]):
    def can_handle(self, definition: DagDefinition | str | Path) -> bool:
        return Path(str(definition)).name in SETTINGS_FILES

    def list_dag_definitions(self, bundle: Bundle, *, safe_mode: bool = True) -> Iterator[ProjectDefinition]:
        # To parse one definition, Airflow passes a bundle whose path is that file.
        if bundle.path.is_dir():
            yield from map(ProjectDefinition, find_projects(bundle.path, bundle.path))
        elif bundle.path == settings_file(bundle.path.parent):
            yield ProjectDefinition(bundle.path)

    def import_definition(self, definition: ProjectDefinition, bundle: Bundle) -> DagImportResult:
        directory = definition.path.parent
        root = bundle.path if directory.is_relative_to(bundle.path) else directory
        try:
            dags = [asked.build() for asked in dags_asked_for([directory], root)]
        except SqlxError as error:
            return DagImportResult(definition, errors=[DagImportError(repr(definition), str(error))])
        return DagImportResult(definition, dags)

    def get_source_code(self, definition: DagDefinition, dag_id: str | None = None) -> DagSourceCode:
        settings = Path(repr(definition))
        files = [path for path in (settings, settings.with_name(FILE_NAME)) if path.is_file()]
        return DagSourceCode("\n".join(f"# {path.name}\n{path.read_text('utf-8-sig')}" for path in files), "yaml")
