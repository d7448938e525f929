"""Makes the DAGs of a project that has no Python file of its own, for the loader and the importer alike."""

from collections import defaultdict
from collections.abc import Container, Iterable
from functools import partial
from pathlib import Path

import msgspec

from airflow_sqlx.config.airflow_yaml import FILE_NAME, DagEntry, read_project_file, read_valid_keys
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.provider.compat.dag_checks import check_cluster_policies, check_storable
from airflow_sqlx.provider.compat.sdk import DAG, AirflowException, get_parsing_context
from airflow_sqlx.provider.dags.airflow_settings import provider_settings
from airflow_sqlx.provider.dags.broken_project import ERRORS_SUFFIX, errors_dag, waiting_dag, with_unknown_schedule
from airflow_sqlx.provider.dags.duplicates import original_among
from airflow_sqlx.provider.dags.factory import SqlxDag, dag_id_for
from airflow_sqlx.runs.project import Project


class DroppedIn(msgspec.Struct, frozen=True):
    """One DAG that a folder asks for."""

    dag_id: str
    directory: Path
    # With an `error`, only its schedule and its alerts are used.
    entry: DagEntry
    error: SqlxError | None = None

    def build(self, file: Path, seconds: float | None = None) -> DAG:
        """Return the DAG. A broken project raises SqlxError, except in a worker, whose task waits for a fix."""
        context = get_parsing_context()
        task_id = context.task_id if context.dag_id == self.dag_id else None
        try:
            dag = self._build(file, seconds, task_id)
        except SqlxError as error:
            if task_id is None:
                raise
            return waiting_dag(self.dag_id, task_id, str(error), self.entry)
        if context.dag_id == self.dag_id + ERRORS_SUFFIX and context.task_id:
            return errors_dag(self.dag_id, "", self.entry)
        if task_id is not None and not dag.has_task(task_id):
            return waiting_dag(self.dag_id, task_id, f"The project has no action {task_id}.", self.entry)
        return dag

    def _build(self, file: Path, seconds: float | None, task_id: str | None) -> DAG:
        if self.error:
            raise self.error
        project = Project(self.directory, self.entry, provider_settings(), parse_seconds=seconds)
        make = partial(SqlxDag.of, project, self.dag_id, task_id)
        # Airflow would check all this too, but would then withhold every DAG of the loader's file.
        try:
            dag = make()
            self._check_schedule(dag)
            check_storable(dag)
        except (TypeError, ValueError, AirflowException) as error:
            raise SqlxError(f"{FILE_NAME}: Airflow refuses these settings: {error}") from None
        if task_id is None:
            check_cluster_policies(make, str(file))
        return dag

    def _check_schedule(self, dag: DAG) -> None:
        try:
            dag.timetable.validate()
        except Exception as error:
            raise self.entry.error("schedule", error) from None


def dags_asked_for(directories: Iterable[Path], root: Path) -> list[DroppedIn]:
    """Return the DAGs of the projects in `directories`. A worker is given only the one that it runs."""
    claims, env = defaultdict(list), provider_settings().env
    for asked in (asked for directory in directories for asked in _asked_in(directory, root, env)):
        claims[asked.dag_id].append(asked)
    settled = [asked for rivals in claims.values() for asked in _resolve_duplicates(rivals, root, claims)]
    context = get_parsing_context()
    if context.task_id is None:
        return settled
    return [asked for asked in settled if context.dag_id in (asked.dag_id, asked.dag_id + ERRORS_SUFFIX)]


def _asked_in(directory: Path, root: Path, env: str) -> list[DroppedIn]:
    try:
        entries, error = read_project_file(directory, env).dags, None
    except SqlxError as raised:
        entries, error = tuple(map(with_unknown_schedule, read_valid_keys(directory, env).dags)), raised
    default_id = _default_id(directory, root)
    return [DroppedIn(entry.options.dag_id or default_id, directory, entry, error) for entry in entries]


def _resolve_duplicates(rivals: list[DroppedIn], root: Path, taken: Container[str]) -> list[DroppedIn]:
    """Leave a disputed id with the original project, and give each copy an error."""
    if len(rivals) == 1:
        return rivals
    dag_id, by_name = rivals[0].dag_id, {_default_id(rival.directory, root): rival for rival in rivals}
    original = original_among({name: rival.directory for name, rival in by_name.items()}, dag_id)
    folders = " and ".join(str(rival.directory.relative_to(root)) for rival in rivals)
    error = SqlxError(f"{FILE_NAME}: {folders} ask for the same dag_id, {dag_id!r}. Give each its own.")
    if len(by_name) < len(rivals) or original is None:
        return [DroppedIn(dag_id, rivals[0].directory, rivals[0].entry, error)]
    # The original goes on running, so no run is missed, and a copy needs neither a schedule nor alerts.
    copies = [
        DroppedIn(f"{name}.copy" if name in taken else name, by_name[name].directory, DagEntry(), error)
        for name in by_name
        if name != original
    ]
    return [by_name[original], *copies]


def _default_id(directory: Path, root: Path) -> str:
    return dag_id_for(directory.relative_to(root) if directory != root else Path(root.name))
