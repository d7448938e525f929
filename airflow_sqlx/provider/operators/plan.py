"""The task that heads a project's tasks."""

from typing import Any

from airflow.sdk import DAG, BaseOperator, BaseSensorOperator, Context

from airflow_sqlx.graph.outline import Outline, dependents_of, reachable
from airflow_sqlx.graph.selection import Step
from airflow_sqlx.provider.compat.task_sdk import skip_tasks
from airflow_sqlx.provider.dags.manifest import DAG_TAG, Manifest
from airflow_sqlx.provider.operators.run_plan import (
    XCOM_KEY,
    RunPlan,
    after_rebuild,
    decode_plan,
    encode_plan,
    plan_steps,
)
from airflow_sqlx.provider.operators.task_failure import failing_the_task
from airflow_sqlx.provider.operators.task_run import Run
from airflow_sqlx.runs.listing import describe
from airflow_sqlx.runs.parameters import VarRules, refuse_unknown_parameters, select_actions
from airflow_sqlx.runs.project import Project


class SqlxPlanOperator(BaseOperator):
    """Checks a run's parameters before anything is written, says what will happen, and skips what was not chosen."""

    custom_operator_name = "Plan"
    ui_color = "#e8eaed"

    def __init__(self, *, project: Project, prefix: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.project = project
        self.prefix = prefix
        self.doc_md = "Checks the run's parameters. Its log lists what will run, and what will be rebuilt."

    @property
    def outline(self) -> Outline:
        return self.project.parsed.outline

    @property
    def run_vars(self) -> VarRules:
        return self.project.options.run_vars

    def publish_manifest(self) -> None:
        """Store the project's outline in the serialized DAG."""
        after_rebuild(self.project)
        outline, options = self.outline, self.project.options
        descriptions = {key: text for key in outline if (text := self.project.parsed.actions[key].description)}
        manifest = Manifest(outline, self.prefix, options.allow_overlapping_runs, descriptions, options.run_vars)
        self.doc_json = manifest.encode()
        self.dag.tags.add(DAG_TAG)

    def execute(self, context: Context) -> None:
        run = Run(context)
        with failing_the_task():
            selected = self._select(run)
            run.wait_for_turn(self.project.settings.wait_interval)
            steps = self._plan(run, selected)
        for warning in self.project.parsed.graph.warnings:
            self.log.warning("%s", warning)
        self.log.info("%s", "\n".join(self._listing(run, selected, steps)))
        run.ti.xcom_push(XCOM_KEY, encode_plan(steps))

        # What lies below a chosen action is skipped when that has finished. Skipped now, it would let the chosen
        # actions beyond it start early, and hide a failure from the run.
        outline = self.outline
        waiting = reachable(selected, dependents_of(outline).__getitem__)
        skip_tasks([self.prefix + key for key in outline if key not in selected and key not in waiting])

    def steps_of(self, run: Run) -> RunPlan:
        """This run's plan. A task with none, as under `airflow tasks test`, makes the same checks itself."""
        stored = run.ti.xcom_pull(task_ids=self.task_id, key=XCOM_KEY)
        return decode_plan(stored) if stored else self._plan(run, self._select(run))

    def _select(self, run: Run) -> dict[str, Step]:
        plans = plans_of(self.dag)
        shared_dag = any(key not in self.outline and key != self.task_id for key in self.dag.task_dict)
        refuse_unknown_parameters(run.conf, self.dag.params, shared_dag=shared_dag)
        return select_actions(plans, run.parameters)[[plan.task_id for plan in plans].index(self.task_id)]

    def _plan(self, run: Run, selected: dict[str, Step]) -> RunPlan:
        sources_may_change = bool(run.backfill) and self._follows_other_work()
        return plan_steps(run, self.project, selected, sources_may_change=sources_may_change)

    def _follows_other_work(self) -> bool:
        """Whether a task that could load data comes ahead of any of this project's."""
        tasks = self.dag.task_dict
        own = {self.task_id, *(self.prefix + key for key in self.outline)} & tasks.keys()
        earlier = (tasks[key] for key in reachable(own, lambda key: tasks[key].upstream_task_ids) - own)
        return any(
            not (task.inherits_from_empty_operator or task.inherits_from_skipmixin)
            and not isinstance(task, BaseSensorOperator)
            for task in earlier
        )

    def _listing(self, run: Run, selected: dict[str, Step], steps: RunPlan) -> list[str]:
        notes = ["DRY RUN: nothing will be written."] if run.parameters.dry_run else []
        if run.backfill and any(step.refresh for step in selected.values()):
            if run.backfill.may_rebuild:
                notes.append("This is the backfill's first run. It makes each rebuild once, and later runs make none.")
            else:
                notes.append(f"This backfill's rebuilds belong to its first run, {run.backfill.first_run_id}.")
                selected = {key: Step(step.origin) for key, step in selected.items()}
            if run.backfill.passed_over:
                notes.append(
                    f"Airflow passed over {run.backfill.passed_over} of this backfill's dates, which had runs already. "
                    "A table whose rebuild loads one date will lack them until you backfill them with reprocessing."
                )
        if built_once := [key for key, step in steps.items() if step.built_once]:
            notes.append(f"Once the first run has built them, these hold every date: {', '.join(built_once)}.")
        return notes + describe(self.outline, selected)


def plans_of(dag: DAG) -> list[SqlxPlanOperator]:
    """Return the `plan` task of each project in the DAG."""
    return [task for task in dag.tasks if isinstance(task, SqlxPlanOperator)]
