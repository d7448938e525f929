"""The tasks that start and finish a project's part of a run."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from airflow_sqlx.graph.outline import Outline
from airflow_sqlx.provider.compat.dag_building import PLAN_LINKS, add_tag
from airflow_sqlx.provider.compat.sdk import DAG, Context
from airflow_sqlx.provider.dags.assets import has_asset
from airflow_sqlx.provider.dags.manifest import DAG_TAG, Manifest
from airflow_sqlx.provider.operators.announcing import AnnouncingOperator
from airflow_sqlx.provider.operators.base import SqlxOperator
from airflow_sqlx.provider.operators.task_failure import failing_the_task
from airflow_sqlx.runs.parameters import VarRules
from airflow_sqlx.runs.project import Project

# The XCom in which `plan` leaves a `RunPlan`.
PLAN_KEY = "steps"
# After an action's task id, the id of the task that emits its asset event.
CHECKED_SUFFIX = ".checked"
# The task that runs every action, under `granularity: project`.
PROJECT_TASK_ID = "run"
# The XCom in which a task that is rescheduled says whom it is waiting for.
WAITING_KEY = "waiting_for"


class SqlxPlanOperator(SqlxOperator):
    """Checks a run's parameters, fixes its vars, waits for its turn, and skips what was not chosen."""

    custom_operator_name = "Plan"
    ui_color = "#e8eaed"
    operator_extra_links = PLAN_LINKS

    def __init__(self, *, project: Project, prefix: str, **kwargs: Any) -> None:
        super().__init__(on_failure=project.options.on_failure, **kwargs)
        self.project = project
        self.prefix = prefix
        self.doc_md = "Checks the run's parameters. Its log lists what will run, and what will be rebuilt."

    @property
    def outline(self) -> Outline:
        return self.project.parsed.outline

    @property
    def run_vars(self) -> VarRules:
        return self.project.options.run_vars

    @property
    def finish_task_id(self) -> str:
        return f"{self.prefix}finish"

    @property
    def as_one_task(self) -> bool:
        return self.project.options.granularity == "project"

    def task_ids_of(self, action_ids: Iterable[str]) -> list[str]:
        """Return the ids of the tasks that run these actions."""
        return list(dict.fromkeys(self.prefix + (PROJECT_TASK_ID if self.as_one_task else key) for key in action_ids))

    @cached_property
    def checked(self) -> dict[str, list[str]]:
        """The actions whose asset events wait for assertions, with those."""
        parsed = self.project.parsed
        blocked = parsed.blocking.items() if self.project.options.assets and not self.as_one_task else ()
        return {
            key: checks
            for key, checks in blocked
            if has_asset(parsed.actions[key]) and not parsed.actions[key].disabled
        }

    def publish_manifest(self) -> None:
        """Store the project's outline in the serialized DAG."""
        self.doc_json = Manifest.of(self.project, self.prefix).encode()
        add_tag(self.dag, DAG_TAG)

    def execute(self, context: Context) -> None:
        # What only a running task needs is not imported when a DAG is parsed.
        from airflow_sqlx.provider.operators.project_run import ProjectRun

        with failing_the_task(context):
            ProjectRun(self, context).start()


class SqlxFinishOperator(AnnouncingOperator):
    """Ends a project's part of a run: releases its tables, and fails if a planned task never ran."""

    custom_operator_name = "Finish"
    ui_color = "#e8eaed"

    def __init__(self, *, plan: SqlxPlanOperator, **kwargs: Any) -> None:
        super().__init__(on_failure=plan.on_failure, **kwargs)
        self._plan_task_id = plan.task_id
        self.doc_md = "Releases the run's tables. It fails if a planned task left the DAG before it ran."

    def execute(self, context: Context) -> None:
        from airflow_sqlx.provider.operators.project_run import ProjectRun

        with failing_the_task(context):
            project_run = ProjectRun(plan_of(self.dag, self._plan_task_id), context)
            project_run.finish()
            if self.outlets:
                from airflow_sqlx.provider.operators.project_task import announce_after_failure

                announce_after_failure(self, project_run)


def plan_of(dag: DAG, task_id: str) -> SqlxPlanOperator:
    """Return one project's `plan` task."""
    plan = dag.get_task(task_id)
    assert isinstance(plan, SqlxPlanOperator)
    return plan


def plans_of(dag: DAG) -> list[SqlxPlanOperator]:
    """Return the `plan` task of each project in the DAG."""
    return [task for task in dag.tasks if isinstance(task, SqlxPlanOperator)]
