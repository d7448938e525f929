"""Makes the DAGs of a project that has no Python file of its own, for the loader and the importer alike."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec
from airflow.sdk import DAG, get_parsing_context

from airflow_sqlx.config.airflow_yaml import FILE_NAME, DagEntry, read_project_file
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.provider.dags.airflow_settings import provider_settings
from airflow_sqlx.provider.dags.broken_project import ERRORS_SUFFIX, waiting_dag
from airflow_sqlx.provider.dags.factory import SqlxDag, dag_id_for
from airflow_sqlx.runs.project import Project


class DroppedIn(msgspec.Struct, frozen=True):
    """One DAG that a folder asks for."""

    dag_id: str
    directory: Path
    # An error where `airflow.yaml` cannot be used.
    entry: DagEntry | SqlxError

    def build(self, seconds: float | None = None) -> DAG:
        """Return the DAG. A broken project raises SqlxError, except in a worker, whose task waits for a fix."""
        context = get_parsing_context()
        task_id = context.task_id if context.dag_id == self.dag_id else None
        try:
            dag = self._build(seconds, task_id)
        except SqlxError as error:
            if task_id is None:
                raise
            return waiting_dag(self.dag_id, task_id, str(error))
        if task_id is not None and not dag.has_task(task_id):
            return waiting_dag(self.dag_id, task_id, f"The project has no action {task_id}.")
        return dag

    def _build(self, seconds: float | None, task_id: str | None) -> DAG:
        if isinstance(self.entry, SqlxError):
            raise self.entry
        project = Project(self.directory, self.entry, provider_settings(), parse_seconds=seconds)
        try:
            dag = SqlxDag.of(project, self.dag_id, task_id)
        except (TypeError, ValueError) as error:
            raise SqlxError(f"{FILE_NAME}: Airflow refuses these settings: {error}") from None
        try:
            # Airflow would check this too, but would then withhold every DAG of the loader's file.
            dag.timetable.validate()
        except Exception as error:
            raise self.entry.error("schedule", error) from None
        return dag


def dags_asked_for(directories: Iterable[Path], root: Path) -> list[DroppedIn]:
    """Return the DAGs of the projects in `directories`. A worker is given only the one that it runs."""
    claims = defaultdict(list)
    for asked in (asked for directory in directories for asked in _asked_in(directory, root)):
        claims[asked.dag_id].append(asked)
    settled = [_resolve_duplicate(asked, rivals, root) for rivals in claims.values() for asked in rivals]
    context = get_parsing_context()
    if context.task_id is None:
        return settled
    return [asked for asked in settled if context.dag_id in (asked.dag_id, asked.dag_id + ERRORS_SUFFIX)]


def _asked_in(directory: Path, root: Path) -> list[DroppedIn]:
    default_id = _default_id(directory, root)
    try:
        entries = read_project_file(directory).dags
    except SqlxError as error:
        return [DroppedIn(default_id, directory, error)]
    return [DroppedIn(entry.options.dag_id or default_id, directory, entry) for entry in entries]


def _resolve_duplicate(asked: DroppedIn, rivals: list[DroppedIn], root: Path) -> DroppedIn:
    """Give a disputed id to the folder of that name, or to none: a project's copy must not take over its DAG."""
    namesakes = [rival for rival in rivals if _default_id(rival.directory, root) == rival.dag_id]
    if len(rivals) == 1 or namesakes == [asked]:
        return asked
    folders = " and ".join(str(rival.directory.relative_to(root)) for rival in rivals)
    error = SqlxError(f"{FILE_NAME}: {folders} ask for the same dag_id, {asked.dag_id!r}. Give each its own.")
    return DroppedIn(_default_id(asked.directory, root), asked.directory, error)


def _default_id(directory: Path, root: Path) -> str:
    return dag_id_for(directory.relative_to(root) if directory != root else Path(root.name))
