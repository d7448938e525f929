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
from airflow_sqlx.provider.compat.sdk import DAG
from airflow_sqlx.provider.dags.broken_project import errors_dag
from airflow_sqlx.provider.dags.drop_in import dags_asked_for
from airflow_sqlx.provider.dags.search import find_projects, settings_file


class Bundle(Protocol):
    """The part of an Airflow DAG bundle that the importer uses."""

    @property
    def path(self) -> Path: ...


class ProjectDefinition(FilesystemDagDefinition):
    """A Dataform project, by the path of its settings file, or its alerts, by the path of its `airflow.yaml`."""

    @property
    def suffix(self) -> str:
        # Airflow would hand `.yaml` or `.json` to any importer that claims that extension.
        return ""

    def __repr__(self) -> str:
        return str(self.path)


class SqlxDagImporter(AbstractDagImporter[ProjectDefinition]):
    """Lets Airflow's DAG processor treat each Dataform project as a DAG file.

    Airflow asks the importer for the projects in a bundle, and then parses each one separately. A project with errors
    therefore gets its own import error, and does not affect the others. Airflow schedules no DAG of a file that has an
    import error, so the placeholder that fails on the project's schedule comes from `airflow.yaml`.
    """

    def can_handle(self, definition: DagDefinition | str | Path) -> bool:
        """Return whether the path names a Dataform settings file or an `airflow.yaml`."""
        return Path(str(definition)).name in (*SETTINGS_FILES, FILE_NAME)

    def list_dag_definitions(self, bundle: Bundle, *, safe_mode: bool = True) -> Iterator[ProjectDefinition]:
        """Yield each project in the bundle."""
        # To parse one definition, Airflow passes a bundle whose path is that file.
        if bundle.path.is_dir():
            for settings in find_projects(bundle.path, bundle.path):
                yield from map(ProjectDefinition, _files_of(settings))
        elif (own_settings := settings_file(bundle.path.parent)) and bundle.path in _files_of(own_settings):
            yield ProjectDefinition(bundle.path)

    def import_definition(self, definition: ProjectDefinition, bundle: Bundle) -> DagImportResult:
        """Return a project's DAGs, or its errors as an import error."""
        directory = definition.path.parent
        root = bundle.path if directory.is_relative_to(bundle.path) else directory
        dags: list[DAG] = []
        placeholders: list[DAG] = []
        for requested in dags_asked_for([directory], root):
            try:
                dag = requested.build(definition.path)
            except SqlxError as error:
                if definition.path.name != FILE_NAME:
                    return DagImportResult(definition, errors=[DagImportError(repr(definition), str(error))])
                dag = errors_dag(requested.dag_id, str(error), requested.entry)
            (dags if dag.dag_id == requested.dag_id else placeholders).append(dag)
        return DagImportResult(definition, placeholders if definition.path.name == FILE_NAME else dags)

    def get_source_code(self, definition: DagDefinition, dag_id: str | None = None) -> DagSourceCode:
        """Return the project's settings file and `airflow.yaml`, for Airflow's Code tab."""
        files = _files_of(Path(repr(definition)))
        return DagSourceCode("\n".join(f"# {path.name}\n{path.read_text('utf-8-sig')}" for path in files), "yaml")


def _files_of(settings: Path) -> list[Path]:
    return [path for path in dict.fromkeys((settings, settings.with_name(FILE_NAME))) if path.is_file()]
