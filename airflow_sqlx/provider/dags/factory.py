"""The two classes through which a DAG's author brings in a project."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, TaskGroup

from airflow_sqlx.config.airflow_yaml import overlay, read_project_file
from airflow_sqlx.provider.dags.arguments import apply_arguments, dag_arguments
from airflow_sqlx.provider.dags.tasks import ProjectTasks
from airflow_sqlx.provider.operators.action import SqlxActionOperator
from airflow_sqlx.provider.project import Project


class SqlxDag(DAG):
    """A Dataform project as a DAG. It takes the keys of `airflow.yaml`, which they override, and any DAG argument."""

    def __init__(self, dag_id: str | None = None, *, project_dir: str | PathLike[str], **arguments: Any) -> None:
        directory = Path(project_dir).absolute()
        entry, arguments = apply_arguments(read_project_file(directory).entry(dag_id), arguments)
        arguments["dag_id"] = dag_id or entry.options.dag_id or dag_id_for(Path(directory.name))
        self._build(Project(directory, entry), arguments)

    @classmethod
    def of(cls, project: Project, dag_id: str, only_task_id: str | None) -> "SqlxDag":
        """For a project that was dropped in. Not for DAG files: with `only_task_id`, the other tasks are missing."""
        dag = cls.__new__(cls)
        dag._build(project, {"dag_id": dag_id}, only_task_id)
        return dag

    def _build(self, project: Project, arguments: dict[str, Any], only_task_id: str | None = None) -> None:
        defaults = {} if project.options.allow_overlapping_runs else {"max_active_runs": 1}
        super().__init__(**overlay(defaults | dag_arguments(project.entry), arguments))
        self._project_tasks = ProjectTasks(project, self.task_group, only_task_id=only_task_id)
        self._project_edges = self._count_edges()

    def check_cycle(self) -> None:
        """The project's own edges have no cycle. Airflow's search takes seconds where a table has many readers."""
        if self._count_edges() != self._project_edges:
            super().check_cycle()

    def _count_edges(self) -> int:
        return sum(len(task.downstream_task_ids) for task in self.tasks)

    def action_task(self, name: str) -> SqlxActionOperator:
        """The task of the action called `name` or `dataset.name`, to wire other tasks to."""
        return self._project_tasks.task(name)


class SqlxTaskGroup(TaskGroup):
    """A Dataform project inside a larger DAG. It takes the project's keys of `airflow.yaml`, and any group argument."""

    def __init__(self, group_id: str | None = None, *, project_dir: str | PathLike[str], **arguments: Any) -> None:
        directory = Path(project_dir).absolute()
        entry, arguments = apply_arguments(read_project_file(directory).shared, arguments)
        defaults = {"default_args": entry.options.default_args.given()} if entry.options.default_args else {}
        project = Project(directory, entry)
        super().__init__(group_id or re.sub(r"[^\w-]", "_", directory.name), **overlay(defaults, arguments))
        self._project_tasks = ProjectTasks(project, self)
        self._project_tasks.add_end()

    def action_task(self, name: str) -> SqlxActionOperator:
        """The task of the action called `name` or `dataset.name`, to wire other tasks to."""
        return self._project_tasks.task(name)


def dag_id_for(folder: Path) -> str:
    return re.sub(r"[^\w.-]", "_", ".".join(folder.parts))[-200:]
