"""Runs one action: finds what earlier tries left, sends what is still to do, and reports the result."""

import logging
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from airflow_sqlx.graph.model import Assertion, Operation, Table
from airflow_sqlx.planning.building import staging_target
from airflow_sqlx.planning.metadata import metadata_patch, schema_patch
from airflow_sqlx.planning.modes import Runnable, choose_mode
from airflow_sqlx.planning.plan import Cause, Mode, Phase, Plan
from airflow_sqlx.planning.planner import can_resume, plan_action
from airflow_sqlx.planning.repeats import is_blind_append, is_harmless_to_repeat
from airflow_sqlx.planning.resuming import Progress
from airflow_sqlx.warehouse import job_errors
from airflow_sqlx.warehouse.errors import ActionFailed, AssertionFailed, JobRunning
from airflow_sqlx.warehouse.job_labels import read_backfill_id, read_plan
from airflow_sqlx.warehouse.job_options import RunIdentity
from airflow_sqlx.warehouse.job_resource import Job, JobError
from airflow_sqlx.warehouse.jobs import Jobs
from airflow_sqlx.warehouse.ledger import JobLedger
from airflow_sqlx.warehouse.lookups import SqlRefused, WarehouseLookups
from airflow_sqlx.warehouse.report import JobReference, Report
from airflow_sqlx.warehouse.rest import ApiError
from airflow_sqlx.warehouse.tables import Tables, TargetTable

log = logging.getLogger(__name__)

# How many jobs one try sends while they fail for a transient reason.
_JOBS_PER_TRY = 3
_TAKEN = "an earlier try's job has done this, so its result is taken"
_ALREADY_APPENDED = "nothing is sent: this run has already written its rows, and appending again would duplicate them"


class TryOptions(Struct, frozen=True, kw_only=True):
    """The arguments of `Warehouse.run`."""

    identity: RunIdentity
    refresh: bool
    on_plan: Callable[[Plan], None] | None
    wait: bool
    waited_for: JobReference | None


class ActionRun:
    """One try of one action.

    A try may be the first, a retry, a clear, or the return from a deferral, and it starts the same way in each case: it
    reads the task's earlier jobs from the ledger and looks the table up. Then it takes the result of a job that has
    already done the work, sends the rest of a script that failed halfway, or plans and sends a whole script.
    """

    def __init__(self, action: Runnable, tables: Tables, jobs: Jobs, location: str, options: TryOptions) -> None:
        # What a failure reports: the SQL and the job, as far as they are known.
        self.report: Report | None = None
        self._action = action
        self._tables = tables
        self._jobs = jobs
        self._options = options
        self._table = TargetTable(action, tables, location)
        self._harmless = is_harmless_to_repeat(action)
        self._holds_rows = isinstance(action, Table) and action.type != "view"
        location = options.waited_for.location if options.waited_for else self._table.location
        self._ledger = JobLedger(jobs, action, options.identity, location)

    def run(self) -> Report:
        """Run the action to its end, and return its report."""
        # Where a repeat is harmless, earlier jobs are read only if the first id turns out to be taken.
        if self._options.waited_for or not self._harmless:
            self._ledger.read()
        report = self._finish_deferred()
        while report is None:
            report = self._take_earlier_result() or self._send_next_job()
        return report

    # What earlier tries left

    @property
    def _cause(self) -> Cause:
        return choose_mode(self._action, self._table.state, refresh=self._options.refresh)

    def _finish_deferred(self) -> Report | None:
        """Handle the end of the job that the task was deferred for. It is this try's own, and so is its failure."""
        last, waited_for = self._ledger.last, self._options.waited_for
        if not (last and waited_for and last.reference.id == waited_for.id):
            return None
        self._announce(read_plan(last), waited_for)
        job = self._wait()
        self._table.look_up()
        return None if self._rebuild_overrides(job) else self._finish(job, read_plan(job))

    def _take_earlier_result(self) -> Report | None:
        if (job := self._ledger.last) is None:
            return None
        was_running = not job.done
        if was_running:
            log.info("Job %s of an earlier try is still running", job.reference)
            self._announce(read_plan(job), job.reference)
            job = self._wait()
        self._table.look_up()
        if job.error:
            self._tidy(job)
        if job.error or (self._harmless and not was_running) or not self._still_counts(job):
            return None
        plan = replace(read_plan(job), notes=(_TAKEN,))
        self._announce(plan, job.reference)
        return self._succeed(plan)

    def _still_counts(self, last: Job) -> bool:
        """Return whether this try goes on from the last job, and is not a clear or a new start."""
        series = self._ledger.series() if isinstance(self._action, Table) else []
        undone = any(self._undone(job) and self._ledger.wrote(job) for job in series)
        return not (self._rebuild_overrides(last) or undone or self._ledger.has_success_marker(last))

    def _rebuild_overrides(self, job: Job) -> bool:
        """Return whether a rebuild is asked for, and the job was an incremental write or another backfill's."""
        if self._cause.mode is not Mode.REBUILD:
            return False
        return read_plan(job).mode is Mode.INCREMENTAL or read_backfill_id(job) != self._options.identity.backfill_id

    def _undone(self, job: Job) -> bool:
        """Return whether the table has been dropped or rebuilt since the job's script ended."""
        return self._table.state is None or self._table.state.creation_time > self._ledger.script_end(job)

    def _half_done(self) -> Progress | None:
        """Return what failed jobs have committed, if this try has to go on from it."""
        last = self._ledger.last
        progress = self._ledger.progress() if last and last.error else None
        if last is None or progress is None or (progress.swapping and self._table.state):
            return None
        return progress if self._still_counts(last) else None

    def _blind_append_made(self) -> Job | None:
        """Return the job of this run whose rows an append would add a second time."""
        if not self._ledger.jobs or self._cause.mode is not Mode.INCREMENTAL or not is_blind_append(self._action):
            return None
        standing = (job for job in reversed(self._ledger.jobs) if not self._undone(job))
        return next((job for job in standing if self._ledger.wrote(job)), None)

    # Sending

    def _send_next_job(self) -> Report | None:
        """Plan, send and wait for one job. Return None if another round is needed."""
        progress = self._half_done()
        if progress is None and (earlier := self._blind_append_made()):
            self._apply_metadata()
            return self._announce(Plan(cause=self._cause, notes=(_ALREADY_APPENDED,)), earlier.reference)
        plan = self._plan(progress)
        report = self._announce(plan, None)
        if not plan.sql:
            return self._succeed(plan) if plan.resumes else report
        self._table.create_missing_dataset()
        if plan.schema:
            self._table.patch(schema_patch(plan.schema))
        try:
            job = self._ledger.send(plan)
        except ApiError as error:
            raise SqlRefused.if_about_sql(error, plan.sql) from error
        if job is None:
            return None
        log.info("BigQuery job: %s", job.reference)
        self.report = replace(report, job=job.reference)
        return self._finish(self._wait(), plan)

    def _plan(self, progress: Progress | None) -> Plan:
        if self._stuck(progress):
            last = self._ledger.jobs[-1]
            self._announce(read_plan(last), last.reference)
            raise self._failure(f"job {last.reference} left the script half done.", progress, retryable=False)
        lookups = WarehouseLookups(self._tables, self._jobs, self._table.location, self._ledger.request)
        try:
            return plan_action(
                self._action, self._table.state, lookups, refresh=self._options.refresh, progress=progress
            )
        except SqlRefused as refusal:
            self._announce(Plan(cause=self._cause, sql=refusal.sql), None)
            raise

    def _wait(self) -> Job:
        job = self._ledger.jobs[-1]
        if not job.done and not self._options.wait:
            raise JobRunning(job.reference)
        return self._ledger.wait()

    def _announce(self, plan: Plan, job: JobReference | None) -> Report:
        self.report = Report(target=self._action.target, mode=plan.mode, reason=plan.reason, sql=plan.sql, job=job)
        log.info("%s: %s (%s)", self._action.target, plan.mode, plan.reason)
        if self._options.on_plan:
            self._options.on_plan(plan)
        return self.report

    def _finish(self, job: Job, plan: Plan) -> Report | None:
        """Handle the end of this try's own job. Return None if another job should follow."""
        error = job.error
        if error is None:
            return self._succeed(plan)
        self._table.look_up()
        self._tidy(job)
        progress = self._ledger.progress()
        if not self._stuck(progress) and self._prepare_another_job(error):
            return None
        failed_at = max((child.line for child in self._ledger.children(job) if child.error), default=0)
        message = job_errors.with_failing_line(error, job.sql, failed_at)
        raise self._failure(message, progress, retryable=job_errors.is_retryable(error))

    # After a failure

    def _prepare_another_job(self, error: JobError) -> bool:
        """Return whether one more job is worth sending in this try, after any pause that it needs."""
        failed = self._ledger.failures_in_a_row() % _JOBS_PER_TRY
        if failed and error.reason == "notFound":
            return self._table.finds_dataset_missing()
        if not (failed and job_errors.is_transient(error)):
            return False
        log.warning("Sending another job after a transient error: %s", error.message)
        # Longer than between calls: BigQuery counts a table's changes over ten seconds.
        self._jobs.backoff.pause(failed + 3)
        return True

    def _tidy(self, failed: Job) -> None:
        """Drop a failed job's staging table, and give a table that it created its policy tags."""
        progress = self._ledger.progress()
        holds_only_copy = progress is not None and progress.swapping and self._table.state is None
        if read_plan(failed).has(Phase.PUBLISH) and not holds_only_copy:
            self._tables.delete(staging_target(self._action.target))
        if progress and progress.written:
            self._apply_metadata()

    def _stuck(self, progress: Progress | None) -> bool:
        return progress is not None and not can_resume(self._action, progress, self._cause.mode)

    def _failure(self, message: str, progress: Progress | None, *, retryable: bool) -> ActionFailed:
        stuck = self._stuck(progress)
        if progress:
            message += "\n" + job_errors.describe_half_done(self._action, self._options.identity, progress, stuck=stuck)
        report = self.report and replace(self.report, wrote=bool(progress and progress.written))
        return ActionFailed(job_errors.about(self._action, message), retryable=retryable and not stuck, report=report)

    # After a success

    def _succeed(self, plan: Plan) -> Report:
        if self._needs_lookup(plan.mode):
            self._table.look_up()
            self._apply_metadata()
        series = self._ledger.series()
        last, statistics = series[-1], [job.statistics for job in series]
        report = Report(
            target=self._action.target,
            mode=plan.mode,
            reason=plan.reason,
            sql=last.sql,
            wrote=True,
            rows_written=self._rows_written(series, plan.mode),
            bytes_billed=sum(each.query.total_bytes_billed for each in statistics),
            seconds=sum(each.end_time - each.creation_time for each in statistics) / 1000,
            job=last.reference,
            success_marker=None if self._harmless else self._ledger.success_marker(last),
        )
        return self._check_assertion(report, last) if isinstance(self._action, Assertion) else report

    def _apply_metadata(self) -> None:
        if self._table.state:
            self._table.patch(metadata_patch(self._action, self._table.state))

    def _needs_lookup(self, mode: Mode) -> bool:
        action, state = self._action, self._table.state
        if isinstance(action, Operation):
            return bool(action.description or action.labels or action.columns)
        if mode is Mode.INCREMENTAL:
            return state is None or bool(metadata_patch(action, state))
        # The DDL has set the description and the labels, but its job does not count the rows.
        return self._holds_rows or bool(action.columns)

    def _rows_written(self, series: list[Job], mode: Mode) -> int | None:
        if mode in (Mode.INCREMENTAL, Mode.OPERATION):
            counts = [count for job in series for count in self._changed_rows(job)]
            return sum(counts) if counts else None
        return self._table.state.num_rows if self._holds_rows and self._table.state else None

    def _changed_rows(self, job: Job) -> list[int]:
        """Return the rows that a table's own write changed, or those of each statement of an operation."""
        line = read_plan(job).commit_line
        if self._holds_rows and line is None:
            return []
        statements = [job]
        if job.statistics.num_child_jobs or job.error:
            statements = [child for child in self._ledger.committed_statements(job) if line in (None, child.line)]
        counts = (each.statistics.query.num_dml_affected_rows for each in statements)
        return [count for count in counts if count is not None]

    def _check_assertion(self, report: Report, job: Job) -> Report:
        count = int(self._jobs.results(job).rows[0].cells[0].value)
        report = replace(report, failing_rows=count)
        if count:
            verdict = f"the assertion returned {count:,} {'rows' if count > 1 else 'row'}. Query that view to see them."
            raise AssertionFailed(job_errors.about(self._action, verdict), report=report)
        return report
