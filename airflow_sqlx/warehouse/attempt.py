"""One try at running an action: find what earlier tries left, send what is still to do, and report."""

import logging
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from airflow_sqlx.planning.building import staging_target
from airflow_sqlx.planning.metadata import schema_patch
from airflow_sqlx.planning.modes import Runnable
from airflow_sqlx.planning.plan import Plan
from airflow_sqlx.planning.planner import can_go_on, plan_action
from airflow_sqlx.planning.repeats import is_harmless_to_repeat
from airflow_sqlx.planning.resuming import Progress
from airflow_sqlx.warehouse import job_errors
from airflow_sqlx.warehouse.errors import ActionFailed, JobRunning
from airflow_sqlx.warehouse.history import History
from airflow_sqlx.warehouse.job_options import RunIdentity
from airflow_sqlx.warehouse.job_resource import JobError
from airflow_sqlx.warehouse.ledger import Entry, Ledger
from airflow_sqlx.warehouse.lookups import Refused, WarehouseFacts
from airflow_sqlx.warehouse.outcome import Outcome
from airflow_sqlx.warehouse.report import JobReference, Report
from airflow_sqlx.warehouse.rest import ApiError
from airflow_sqlx.warehouse.site import Site

log = logging.getLogger(__name__)

# How many jobs one try sends while they fail for a transient reason.
_JOBS_PER_TRY = 3
_TAKEN = "an earlier try's job has done this, so its result is taken"
_ALREADY_APPENDED = "nothing is sent: this run has already written its rows, and appending again would duplicate them"


class Call(Struct, frozen=True, kw_only=True):
    """The arguments of `Warehouse.run`."""

    identity: RunIdentity
    refresh: bool
    on_plan: Callable[[Plan], None] | None
    wait: bool
    waited_for: JobReference | None


class Attempt:
    def __init__(self, action: Runnable, site: Site, call: Call) -> None:
        # What a failure reports: the SQL and the job, as far as they are known.
        self.report: Report | None = None
        self._action = action
        self._site = site
        self._call = call
        self._harmless = is_harmless_to_repeat(action)
        location = call.waited_for.location if call.waited_for else site.location
        self._ledger = Ledger(site.jobs, action, call.identity, location)
        self._history = History(action, site, self._ledger, refresh=call.refresh)
        self._outcome = Outcome(action, site, self._ledger)

    def run(self) -> Report:
        # Where a repeat is harmless, earlier jobs are read only if the first id turns out to be taken.
        if self._call.waited_for or not self._harmless:
            self._ledger.read()
        report = self._conclude_deferred()
        while report is None:
            report = self._take_earlier_result() or self._send_next_job()
        return report

    def _conclude_deferred(self) -> Report | None:
        """The job that the task was deferred for is this try's own, so its failure is this try's too."""
        last, waited_for = self._ledger.last, self._call.waited_for
        if not (last and waited_for and last.job.reference.id == waited_for.id):
            return None
        self._announce(last.plan, waited_for)
        entry = self._wait()
        self._site.look_up()
        return None if self._history.rebuild_overrides(entry) else self._conclude(entry, entry.plan)

    def _take_earlier_result(self) -> Report | None:
        if (entry := self._ledger.last) is None:
            return None
        was_running = not entry.job.done
        if was_running:
            log.info("Job %s of an earlier try is still running", entry.job.reference)
            self._announce(entry.plan, entry.job.reference)
            entry = self._wait()
        self._site.look_up()
        if entry.job.error:
            self._tidy(entry)
        if entry.job.error or (self._harmless and not was_running) or not self._history.still_counts(entry):
            return None
        plan = replace(entry.plan, notes=(_TAKEN,))
        self._announce(plan, entry.job.reference)
        return self._outcome.success(plan)

    def _send_next_job(self) -> Report | None:
        """None where another round is needed."""
        progress = self._history.half_done()
        if progress is None and (earlier := self._history.blind_append_made()):
            self._outcome.apply_metadata()
            return self._announce(Plan(cause=self._history.cause, notes=(_ALREADY_APPENDED,)), earlier.job.reference)
        plan = self._plan(progress)
        report = self._announce(plan, None)
        if not plan.sql:
            return self._outcome.success(plan) if plan.resumes else report
        self._site.create_missing_dataset()
        if plan.schema:
            self._site.patch(schema_patch(plan.schema))
        try:
            entry = self._ledger.send(plan)
        except ApiError as error:
            raise Refused.if_about_sql(error, plan.sql) from error
        if entry is None:
            return None
        log.info("BigQuery job: %s", entry.job.reference)
        self.report = replace(report, job=entry.job.reference)
        return self._conclude(self._wait(), plan)

    def _plan(self, progress: Progress | None) -> Plan:
        if self._stuck(progress):
            last = self._ledger.entries[-1]
            self._announce(last.plan, last.job.reference)
            raise self._failure(f"job {last.job.reference} left the script half done.", progress, retryable=False)
        facts = WarehouseFacts(self._site, self._ledger.request)
        try:
            return plan_action(self._action, self._site.state, facts, refresh=self._call.refresh, progress=progress)
        except Refused as refusal:
            self._announce(Plan(cause=self._history.cause, sql=refusal.sql), None)
            raise

    def _wait(self) -> Entry:
        job = self._ledger.entries[-1].job
        if not job.done and not self._call.wait:
            raise JobRunning(job.reference)
        return self._ledger.wait()

    def _conclude(self, entry: Entry, plan: Plan) -> Report | None:
        """The end of a job that is this try's own. None where another should follow."""
        error = entry.job.error
        if error is None:
            return self._outcome.success(plan)
        self._site.look_up()
        self._tidy(entry)
        progress = self._ledger.progress()
        if not self._stuck(progress) and self._prepare_another_job(error):
            return None
        failed_at = max((child.line for child in self._ledger.children(entry) if child.error), default=0)
        message = job_errors.with_failing_line(error, entry.job.sql, failed_at)
        raise self._failure(message, progress, retryable=job_errors.is_retryable(error))

    def _prepare_another_job(self, error: JobError) -> bool:
        """Whether one more job is worth sending in this try."""
        failed = self._history.failures_in_a_row() % _JOBS_PER_TRY
        if failed and error.reason == "notFound":
            return self._site.finds_dataset_missing()
        if not (failed and job_errors.is_transient(error)):
            return False
        log.warning("Sending another job after a transient error: %s", error.message)
        # Longer than between calls: BigQuery counts a table's changes over ten seconds.
        self._site.backoff.pause(failed + 3)
        return True

    def _tidy(self, failed: Entry) -> None:
        """A failure must leave no staging table, and no new table without its policy tags."""
        progress = self._ledger.progress()
        staging = staging_target(self._action.target)
        holds_only_copy = progress is not None and progress.swapping and self._site.state is None
        if str(staging) in failed.job.sql and not holds_only_copy:
            self._site.tables.delete(staging)
        if progress and progress.written:
            self._outcome.apply_metadata()

    def _stuck(self, progress: Progress | None) -> bool:
        return progress is not None and not can_go_on(self._action, progress, self._history.cause.mode)

    def _announce(self, plan: Plan, job: JobReference | None) -> Report:
        self.report = Report(target=self._action.target, mode=plan.mode, reason=plan.reason, sql=plan.sql, job=job)
        log.info("%s: %s (%s)", self._action.target, plan.mode, plan.reason)
        if self._call.on_plan:
            self._call.on_plan(plan)
        return self.report

    def _failure(self, message: str, progress: Progress | None, *, retryable: bool) -> ActionFailed:
        stuck = self._stuck(progress)
        if progress:
            message += "\n" + job_errors.committed_and_way_on(self._action, self._call.identity, progress, stuck=stuck)
        report = self.report and replace(self.report, wrote=bool(progress and progress.written))
        return ActionFailed(job_errors.about(self._action, message), retryable=retryable and not stuck, report=report)
