"""The task of one table, view, operation or assertion."""

import time
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec
from airflow.providers.common.compat.sdk import AirflowException, AirflowSkipException, conf, redact
from airflow.sdk import BaseOperator, Context

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.graph.model import Action, Assertion, Table
from airflow_sqlx.planning.plan import Mode, Plan
from airflow_sqlx.provider.compat.task_sdk import skip_tasks
from airflow_sqlx.provider.dags.assets import holds_data, lineage
from airflow_sqlx.provider.operators.backfill_write import backfill_mode
from airflow_sqlx.provider.operators.connection import Connection
from airflow_sqlx.provider.operators.links import JobLink, TableLink
from airflow_sqlx.provider.operators.plan import SqlxPlanOperator
from airflow_sqlx.provider.operators.run_plan import PlannedStep, RunPlan, departure, digest_of
from airflow_sqlx.provider.operators.skipping import REPORT_FORMAT, REPORT_KEY, skip_unchosen_below
from airflow_sqlx.provider.operators.task_failure import failing_the_task
from airflow_sqlx.provider.operators.task_run import Run
from airflow_sqlx.runs.execution import Result
from airflow_sqlx.warehouse.errors import JobRunning
from airflow_sqlx.warehouse.report import JobReference, Report

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage

    from airflow_sqlx.warehouse.session import Warehouse


class SqlxActionOperator(BaseOperator):
    """Runs one action on BigQuery. Whether it rebuilds or writes incrementally is decided when it runs."""

    # `sql` is empty while Airflow renders templates, and filled in afterwards, so it is shown and never rendered.
    template_fields = ("sql",)
    template_fields_renderers = {"sql": "sql"}
    overwrite_rtif_after_execution = True
    operator_extra_links = (JobLink(), TableLink())

    sql = ""
    report: Report | None = None
    _warehouse: "Warehouse | None" = None
    _deadline: float | None = None
    _waited_for: JobReference | None = None

    def __init__(self, *, plan: SqlxPlanOperator, action_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._plan_task_id = plan.task_id
        self.project = plan.project
        self.action_id = action_id
        # First, because Airflow allows all the callbacks together only a little time.
        self.on_success_callback = [_mark_success, *self.on_success_callback]

    @property
    def has_relation(self) -> bool:
        action = self.project.parsed.actions[self.action_id]
        return holds_data(action) or isinstance(action, Assertion)

    def execute(self, context: Context) -> None:
        if self.execution_timeout:
            self._deadline = time.time() + self.execution_timeout.total_seconds()
        self._advance(Run(context))

    def resume(self, context: Context, event: dict[str, bool], deadline: float | None, job: dict[str, str]) -> None:
        if event["timed_out"]:
            raise AirflowException(f"The job was cancelled: it ran past the task's {self.execution_timeout} timeout.")
        self._deadline, self._waited_for = deadline, JobReference(**job)
        self._advance(Run(context))

    def on_kill(self) -> None:
        if self._warehouse:
            self._warehouse.cancel()

    def _advance(self, run: Run) -> None:
        """Every try and every return from the triggerer starts here. The warehouse finds what was done before."""
        plan = self.dag.get_task(self._plan_task_id)
        assert isinstance(plan, SqlxPlanOperator)
        with failing_the_task():
            try:
                steps = self._steps(run, plan)
                run.wait_for_turn(self.project.settings.wait_interval)
                step = steps[self.action_id]
                self.report = self._carry_out(run, self._action(run, step), step)
            except SqlxError as error:
                result = Result.of_error(self.action_id, error, self.project.options)
                self.report = result.report
                if not result.passed:
                    self._push_report(run, result.message)
                    raise
                self.log.warning("%s", error)
        self._push_report(run)
        if self.report and self.report.wrote:
            self.log.info("%s", _summary(self.report))
        else:
            # Airflow emits an event for every outlet that the task still has when it succeeds.
            self.outlets = []
        skip_unchosen_below(run, self.action_id, plan.outline, steps, plan.prefix)

    def _steps(self, run: Run, plan: SqlxPlanOperator) -> RunPlan:
        """The run's plan, if this task is in it. Trigger rules cannot say so, and a cleared task bypasses them."""
        if run.task_states([plan.task_id]).get(plan.task_id) == "skipped":
            states = run.task_states()
            skip_tasks([plan.prefix + key for key in plan.outline if not states.get(plan.prefix + key)])
            raise AirflowSkipException(f"{plan.task_id} was skipped, and so is the whole project.")
        steps = plan.steps_of(run)
        if self.action_id not in steps:
            raise AirflowSkipException(f"This action is not in the run's plan. If it is new, clear {plan.task_id}.")
        return steps

    def _action(self, run: Run, step: PlannedStep) -> Action:
        action = run.compile(self.project).actions.get(self.action_id)
        change = departure(action, step) if action else "is gone"
        if action is None or change:
            raise SqlxError(
                f"Nothing was written. This run planned to write {step.target}, but the project has changed, and the "
                f"action {change}. Clear {self._plan_task_id} and what follows it to run the project as it is now."
            )
        if digest_of(action) != step.digest:
            self.log.warning("%s has changed since this run was planned. Using it as it is now.", action.file)
        return action

    def _carry_out(self, run: Run, action: Action, step: PlannedStep) -> Report:
        connection = Connection.of(self.project.options, self.project.parsed.graph.settings)
        warehouse = self._warehouse = connection.open()
        if run.parameters.dry_run:
            return self._validate(warehouse, run, action, step)
        refresh = step.refresh
        if run.backfill and isinstance(action, Table) and action.incremental and not action.disabled:
            mode = backfill_mode(warehouse, action, step, run.backfill, run.identity)
            if mode is None:
                reason = f"left alone: {run.backfill.first_run_id} built it with every date of this backfill"
                self.log.info("%s: %s.", action.target, reason)
                return Report(target=action.target, mode=Mode.INCREMENTAL, reason=reason)
            refresh = mode is Mode.REBUILD or (refresh and action.protected)
        return self._write(connection, warehouse, run, action, refresh=refresh)

    def _validate(self, warehouse: "Warehouse", run: Run, action: Action, step: PlannedStep) -> Report:
        report = warehouse.validate(action, refresh=step.refresh and (not run.backfill or run.backfill.may_rebuild))
        self.log.info("Dry run of %s: %s, because %s. SQL:\n%s", report.target, report.mode, report.reason, report.sql)
        return report

    def _write(
        self, connection: Connection, warehouse: "Warehouse", run: Run, action: Action, *, refresh: bool
    ) -> Report:
        deferrable = self.project.options.deferrable
        if deferrable is None:
            deferrable = conf.getboolean("operators", "default_deferrable", fallback=False)
        try:
            return warehouse.run(
                action,
                run.identity,
                refresh=refresh,
                on_plan=self._show,
                wait=not deferrable,
                waited_for=self._waited_for,
            )
        except JobRunning as running:
            self._defer_to(connection, running.job)

    def _defer_to(self, connection: Connection, job: JobReference) -> NoReturn:
        from airflow_sqlx.provider.trigger import SqlxJobTrigger, Wait

        wait = Wait(connection, job, self.project.settings.poll_interval, self._deadline)
        trigger = SqlxJobTrigger(msgspec.json.encode(wait).decode())
        state = {"deadline": self._deadline, "job": msgspec.structs.asdict(job)}
        self.defer(trigger=trigger, method_name="resume", kwargs=state)

    def _show(self, plan: Plan) -> None:
        if plan.sql and plan.sql != self.sql:
            self.log.info("SQL:\n%s", plan.sql)
        self.sql = plan.sql

    def _push_report(self, run: Run, error: str = "") -> None:
        """Leave the report where the run's page, and the user's own tasks, can read it."""
        if self.report and self.report.sql:
            self.sql = self.report.sql
        fields = self.report.as_dict() if self.report else {}
        # A var may have come from a secret, and Airflow does not mask an XCom.
        run.ti.xcom_push(
            REPORT_KEY, fields | {"version": REPORT_FORMAT, "sql": redact(self.sql), "error": redact(error)}
        )

    def mark_success(self, context: Context) -> None:
        """Until this is done, a later try takes the result of this one. After it, clearing the task runs it again."""
        if not (self._warehouse and self.report and self.report.success_marker):
            return
        # Airflow calls back even where it failed to record the success, and then a retry is coming.
        if Run(context).task_states([self.task_id]).get(self.task_id) == "success":
            self._warehouse.mark_success(self.report)

    def get_openlineage_facets_on_start(self) -> "OperatorLineage[Any, Any]":
        return self._lineage(wrote=True)

    def get_openlineage_facets_on_complete(self, task_instance: object) -> "OperatorLineage[Any, Any]":
        return self._lineage(wrote=bool(self.report and self.report.wrote))

    def _lineage(self, *, wrote: bool) -> "OperatorLineage[Any, Any]":
        action = self.project.parsed.actions[self.action_id]
        target = self.report.target if self.report else action.target
        return lineage(self.project.parsed.graph, action, target.project, wrote=wrote)


def _summary(report: Report) -> str:
    counts = {
        "rows written": report.rows_written,
        "failing rows": report.failing_rows,
        "bytes billed": report.bytes_billed,
    }
    figures = "".join(f", {name}: {count:,}" for name, count in counts.items() if count is not None)
    return f"Done with {report.target} in {report.seconds:.1f} s{figures}."


def _mark_success(context: Context) -> None:
    # The context has the copy of the operator that ran.
    task = context["task"]
    assert isinstance(task, SqlxActionOperator)
    task.mark_success(context)
