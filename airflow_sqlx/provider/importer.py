"""A DAG importer that loads each project without a Python file, with its own import error. Needs Airflow 3.4."""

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
    """A Dataform project, identified by the path of its settings file."""

    @property
    def suffix(self) -> str:
        # Airflow would hand `.yaml` or `.json` to any importer that claims that extension.
        return ""

    def __repr__(self) -> str:
        return str(self.path)


class SqlxDagImporter(AbstractDagImporter[ProjectDefinition]):
    """Lets Airflow's DAG processor treat each Dataform project as a DAG file.

    Airflow asks the importer for the projects in a bundle, and then parses each one separately. A project with errors
    therefore gets its own import error, and does not affect the others.
    """

    def can_handle(self, definition: DagDefinition | str | Path) -> bool:
        """Return whether the path names a Dataform settings file."""
        return Path(str(definition)).name in SETTINGS_FILES

    def list_dag_definitions(self, bundle: Bundle, *, safe_mode: bool = True) -> Iterator[ProjectDefinition]:
        """Yield each project in the bundle."""
        # To parse one definition, Airflow passes a bundle whose path is that file.
        if bundle.path.is_dir():
            yield from map(ProjectDefinition, find_projects(bundle.path, bundle.path))
        elif bundle.path == settings_file(bundle.path.parent):
            yield ProjectDefinition(bundle.path)

    def import_definition(self, definition: ProjectDefinition, bundle: Bundle) -> DagImportResult:
        """Return a project's DAGs, or its errors as an import error."""
        directory = definition.path.parent
        root = bundle.path if directory.is_relative_to(bundle.path) else directory
        try:
            dags = [requested.build() for requested in dags_asked_for([directory], root)]
        except SqlxError as error:
            return DagImportResult(definition, errors=[DagImportError(repr(definition), str(error))])
        return DagImportResult(definition, dags)

    def get_source_code(self, definition: DagDefinition, dag_id: str | None = None) -> DagSourceCode:
        """Return the project's settings file and `airflow.yaml`, for Airflow's Code tab."""
        settings = Path(repr(definition))
        files = [path for path in (settings, settings.with_name(FILE_NAME)) if path.is_file()]
        return DagSourceCode("\n".join(f"# {path.name}\n{path.read_text('utf-8-sig')}" for path in files), "yaml")
