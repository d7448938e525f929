"""Runs one action: finds what earlier tries left, sends what is still to do, and reports the result."""

import logging
import shlex
from collections.abc import Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from airflow_sqlx.graph.model import Assertion, Operation, Table, Target
from airflow_sqlx.planning.building import publish_staging, staging_target
from airflow_sqlx.planning.gate import assertion_in, behind_gate, rejected_target
from airflow_sqlx.planning.history import Overlap, Repeat, dates_at_risk
from airflow_sqlx.planning.load import Load
from airflow_sqlx.planning.metadata import metadata_patch, schema_patch
from airflow_sqlx.planning.modes import Runnable, choose_mode, variant
from airflow_sqlx.planning.plan import Cause, Mode, Phase, Plan, PlanError, read_stop_message
from airflow_sqlx.planning.planner import can_resume, plan_action
from airflow_sqlx.planning.repeats import after_own_build, builds_one_date, is_harmless_to_repeat, may_load_again
from airflow_sqlx.planning.resuming import Progress
from airflow_sqlx.planning.script import assemble, parts_of
from airflow_sqlx.planning.table_planner import Precautions
from airflow_sqlx.planning.table_record import read_record
from airflow_sqlx.sql.statements import Splitter
from airflow_sqlx.sql.tokens import lines
from airflow_sqlx.warehouse import job_errors, job_labels
from airflow_sqlx.warehouse.error_places import describe_error
from airflow_sqlx.warehouse.errors import ActionFailed, AssertionFailed, JobRunning, ProgressUnknown
from airflow_sqlx.warehouse.job_labels import read_plan
from airflow_sqlx.warehouse.job_options import RunIdentity
from airflow_sqlx.warehouse.job_resource import Job, JobError
from airflow_sqlx.warehouse.jobs import Jobs
from airflow_sqlx.warehouse.kept_copies import KeptCopies
from airflow_sqlx.warehouse.ledger import JobLedger
from airflow_sqlx.warehouse.lookups import SqlRefused, WarehouseLookups
from airflow_sqlx.warehouse.report import JobReference, Report
from airflow_sqlx.warehouse.reporting import holds_rows, report_of
from airflow_sqlx.warehouse.rest import ApiError
from airflow_sqlx.warehouse.table_history import DatedTables, TableHistory
from airflow_sqlx.warehouse.tables import Tables, TargetTable

log = logging.getLogger(__name__)

# How many jobs one try sends while they fail for a transient reason.
_JOBS_PER_TRY = 3
_TAKEN = "an earlier try's job has done this, so its result is taken"
_WRITTEN_BEFORE_UPGRADE = "nothing is sent: this run has written its rows, and its inputs no longer say their date"
# How often a try plans again because the table's metadata changed under it.
_MOST_CONFLICTS = 5


class TryOptions(Struct, frozen=True, kw_only=True):
    """The arguments of `Warehouse.run`."""

    identity: RunIdentity
    load: Load
    on_plan: Callable[[Plan], None] | None
    wait: bool
    waited_for: JobReference | None


class ActionRun:
    """One try of one action.

    A try may be the first, a retry, a clear, or the return from a deferral, and it starts the same way in each case: it
    reads the task's earlier jobs from the ledger and looks the table up. Then it takes the result of a job that has
    already done the work, sends the rest of a script that failed halfway, or plans and sends a whole script.

    A build of a dated incremental table takes two jobs. The build may load every date, a window or nothing, so the
    second job adds whatever it left out of the run's own date.
    """

    def __init__(self, action: Runnable, table: TargetTable, tables: Tables, jobs: Jobs, options: TryOptions) -> None:
        # What a failure reports: the SQL and the job, as far as they are known.
        self.report: Report | None = None
        # As the project has it, with the source lines of its SQL.
        self._written = action
        self._action = action = behind_gate(action) if options.load.gate and isinstance(action, Table) else action
        self._tables = tables
        self._jobs = jobs
        self._options = options
        self._load = options.load
        self._table = table
        self._harmless = is_harmless_to_repeat(action)
        location = options.waited_for.location if options.waited_for else self._table.location
        self._ledger = JobLedger(jobs, action, options.identity, options.load, location)
        self._dated = DatedTables(tables, options.load)
        self._copies = KeptCopies(action.target, tables, jobs, self._ledger.request)
        self._kept: Target | None = None
        self._history: TableHistory | None = None
        if isinstance(action, Table) and action.incremental:
            self._history = TableHistory(action, self._table, tables, self._ledger, options.load)
        self._may_load_again = isinstance(action, Table) and may_load_again(action) and not options.load.always_append
        self._adding_own_date = False
        self._rebuilding_own_table = False
        self._conflicts = 0
        self._refusals = 0
        # Whether the last job is this try's own, so that no other run has come in between.
        self._unbroken = False
        self._transactions = options.load.transactions

    def run(self) -> Report:
        """Run the action to its end, and return its report."""
        # Where a repeat is harmless, earlier jobs are read only if the first id turns out to be taken.
        if self._options.waited_for or self._load.may_be_done or not self._harmless:
            self._ledger.read()
        self._publish_stranded_rebuild()
        report = self._finish_deferred()
        while report is None:
            report = self._take_earlier_result() or self._send_next_job()
        return report

    # What earlier tries left

    def _publish_stranded_rebuild(self) -> None:
        """Finish another run's rebuild that stopped between dropping the old table and renaming the new one."""
        if not self._history or self._table.state or self._table.lacks_dataset:
            return
        if self._ledger.last and read_plan(self._ledger.last).has(Phase.PUBLISH):
            return
        if (staged := self._tables.get(staging_target(self._action.target))) and staged.kind == "TABLE":
            log.warning("%s is absent, and an unfinished rebuild holds its rows. Finishing that.", self._action.target)
            assert isinstance(self._action, Table)
            sql, _ = assemble([], publish_staging(self._action), [])
            if error := self._jobs.run(self._ledger.request(sql), staged.location).error:
                raise SqlRefused(error, sql)
            self._table.look_up()

    def _finish_deferred(self) -> Report | None:
        """Handle the end of the job that the task was deferred for. It is this try's own, and so is its failure."""
        last, waited_for = self._ledger.last, self._options.waited_for
        if not (last and waited_for and last.reference.id == waited_for.id):
            return None
        plan = read_plan(last)
        if plan.cause is Cause.OWN_DATE:
            self._start_adding_own_date()
        self._announce(plan, waited_for)
        job = self._wait()
        self._table.look_up()
        return self._finish(job, plan)

    def _take_earlier_result(self) -> Report | None:
        job = self._ledger.last
        if job is None or (self._adding_own_date and read_plan(job).cause is not Cause.OWN_DATE):
            return None
        was_running = not job.done
        if was_running:
            log.info("Job %s of an earlier try is still running", job.reference)
            self._announce(read_plan(job), job.reference)
            job = self._wait()
        self._table.look_up()
        if job.error:
            self._tidy(job)
        if (self._harmless and not (was_running or self._load.may_be_done)) or not self._still_counts(job):
            return None
        plan = replace(read_plan(job), notes=(_TAKEN,))
        if plan.cause is Cause.OWN_DATE:
            self._start_adding_own_date()
        if job.error or plan.more:
            return None
        if isinstance(self._action, Assertion) and not was_running and self._failing_rows(job):
            return None
        self._announce(plan, job.reference)
        return self._succeed(plan)

    def _still_counts(self, last: Job) -> bool:
        """Return whether this try goes on from the last job, and is not a clear or a new start."""
        plan = read_plan(last)
        series = self._ledger.series() if isinstance(self._action, Table) else []
        if any(self._undone(job) and self._ledger.wrote(job) for job in series):
            return False
        if self._harmless:
            is_behind = last.statistics.creation_time < self._load.upstream_written_at
            return not (is_behind or job_labels.was_before_clear(last, self._load) or self._edited(last))
        other_refresh = self._load.refresh and job_labels.was_for_other_refresh(last, self._ledger.build_key)
        if other_refresh and self._cause.mode is Mode.REBUILD:
            return False
        # A build that stopped halfway has post-operations left that no incremental write would run.
        unfinished_build = last.error is not None and plan.mode is not Mode.INCREMENTAL
        if self._may_load_again and not unfinished_build and not job_labels.is_format_1(last):
            return not (job_labels.was_before_clear(last, self._load) or self._edited(last))
        # Airflow 2 has the marker sent just before it records the success, so a retry may still follow one.
        return job_labels.was_since_last_clear(last, self._load) or not self._ledger.has_success_marker(last)

    def _undone(self, job: Job) -> bool:
        """Return whether the table has been dropped or rebuilt since the job's script ended."""
        state, ended = self._table.state, self._ledger.script_end(job)
        return (
            state is None or state.creation_time > ended or bool(self._history and self._history.rebuilt_since(ended))
        )

    def _edited(self, job: Job) -> bool:
        return job_labels.was_for_other_query(job, self._query(read_plan(job).mode))

    def _query(self, mode: Mode) -> str:
        """Return the table's query as tokens, so that a new comment is no edit."""
        if not isinstance(self._action, Table):
            return ""
        return " ".join(token.text for token in parts_of(variant(self._action, mode)).query.tokens)

    def _half_done(self) -> Progress | None:
        """Return what the jobs of an unfinished action have committed, if this try has to go on from it."""
        last = self._ledger.last
        progress = self._ledger.progress() if last and (last.error or read_plan(last).more) else None
        if (
            last is None
            or progress is None
            or (progress.swapping and self._table.state)
            or not self._still_counts(last)
        ):
            return None
        if self._history and progress.written and self._edited(last):
            self._start_again_with_new_query(progress, self._history)
            return None
        progress.on_course &= self._unbroken
        return progress

    def _start_again_with_new_query(self, progress: Progress, history: TableHistory) -> None:
        """Have the edited query replace the rows that the old one wrote, or raise ActionFailed if it cannot."""
        table = self._action
        assert isinstance(table, Table)
        assert table.incremental is not None
        if progress.cause.mode is Mode.INCREMENTAL:
            replaces_rows = table.incremental.strategy != "append" or bool(self._load.replace_by)
        else:
            replaces_rows = not table.protected and history.built_by_this_task_alone()
            self._rebuilding_own_table = replaces_rows
        if not (replaces_rows and progress.repeatable):
            message = job_errors.describe_edit_after_write(progress)
            raise ActionFailed(job_errors.about(table, message), report=self.report)

    # Sending

    @property
    def _cause(self) -> Cause:
        if self._adding_own_date:
            return Cause.OWN_DATE
        cause = choose_mode(self._action, self._table.state, refresh=self._load.refresh or self._rebuilding_own_table)
        if cause is Cause.FULL_REFRESH and self._history and not self._rebuilding_own_table:
            return cause if self._history.refresh_is_due() else Cause.REFRESHED
        return cause

    def _start_adding_own_date(self) -> None:
        if isinstance(self._action, Table) and not self._adding_own_date:
            self._action, self._adding_own_date = after_own_build(self._action), True

    def _send_next_job(self) -> Report | None:
        """Plan, send and wait for one job. Return None if another round is needed."""
        progress = self._half_done()
        if self._history and not (progress and (progress.written or progress.swapping)):
            if earlier := self._written_before_upgrade():
                return self._announce(Plan(cause=Cause.PRESENT, notes=(_WRITTEN_BEFORE_UPGRADE,)), earlier.reference)
            self._dated.check_inputs()
        self._keep_rows()
        plan = self._plan(progress)
        report = self._announce(plan, None)
        if progress and plan.resumes and not self._unbroken:
            self._check_work_tables(progress, plan)
        if not plan.sql:
            return self._succeed(plan) if plan.resumes else report
        if not self._prepare_table(plan):
            return None
        try:
            job = self._ledger.send(plan, self._query(plan.mode))
        except ApiError as error:
            self._refusals += 1
            if self._refusals < _JOBS_PER_TRY and self._awaits_dataset(
                JobError(reason=error.reason, message=error.message)
            ):
                return None
            raise SqlRefused.if_about_sql(error, plan.sql) from error
        if job is None:
            return None
        log.info("BigQuery job: %s", job.reference)
        self.report = replace(report, job=job.reference)
        return self._finish(self._wait(), plan)

    def _keep_rows(self) -> None:
        """Copy an incremental table that is about to be rebuilt, or replaced by an action of another type."""
        state, key = self._table.state, self._ledger.build_key
        if self._kept or not (self._load.keep_seconds and state and state.kind == "TABLE"):
            return
        if self._cause not in (Cause.FULL_REFRESH, Cause.NOT_INCREMENTAL):
            return
        record = self._history.record() if self._history else read_record(state.labels)
        # A table that this run has built holds nothing that the run's first copy lacks.
        if (self._history or record) and not (record and record.build_key == key):
            self._kept = self._copies.keep(self._table.state or state, record, key, self._load.keep_seconds)
            log.info("The rows of %s are kept. To put them back: %s", self._action.target, self._restore_command)

    @property
    def _restore_command(self) -> str:
        return f"{self._load.restore_command} --kept {shlex.quote(str(self._kept))}" if self._kept else ""

    def _check_work_tables(self, progress: Progress, plan: Plan) -> None:
        """Raise ActionFailed if the rest of a script reads a table that it had filled, and that has changed since."""
        rest = Splitter().split((plan.sql, *plan.later, self._query(plan.mode) if plan.more else ""))
        ended = self._ledger.jobs[-1].statistics.end_time
        for path in progress.work_tables(rest):
            target = Target.named(path, self._jobs.default_project) if "." in path else None
            state = (
                self._tables.get(target) if target and not (self._history and target == self._action.target) else None
            )
            if state and max(state.last_modified_time, state.creation_time) > ended:
                message = job_errors.about(self._action, job_errors.describe_replaced_work_table(path, progress))
                raise ActionFailed(message, report=self.report)

    def _written_before_upgrade(self) -> Job | None:
        """Return the job with which release 0.1.0 wrote this run's rows, if its inputs cannot be checked."""
        jobs = (job for job in self._ledger.jobs if job_labels.is_format_1(job) and not self._undone(job))
        return next(filter(self._ledger.wrote, jobs), None) if self._dated.has_unlabelled_input() else None

    def _plan(self, progress: Progress | None) -> Plan:
        if self._stuck(progress):
            last = self._ledger.jobs[-1]
            self._announce(read_plan(last), last.reference)
            raise self._failure(
                job_errors.about(self._action, f"job {last.reference} left the script half done."),
                progress,
                retryable=False,
            )
        cause, action, precautions = self._cause, self._labelled(), Precautions(self._load)
        if self._history and cause.mode is Mode.INCREMENTAL:
            own_build = Repeat(overlap=Overlap.OWN_BUILD) if self._adding_own_date else None
            precautions = Precautions(self._load, repeat=own_build or self._history.repeat(self._undone))
        elif self._history:
            action = replace(action, labels=action.labels | self._history.labels_of_build())
            if cause is Cause.FULL_REFRESH:
                precautions = Precautions(
                    self._load, at_risk=dates_at_risk(self._history.record(), self._load.backfill)
                )
        lookups = WarehouseLookups(self._tables, self._jobs, self._table.location, self._ledger.request)
        try:
            return plan_action(
                action,
                self._table.state,
                lookups,
                cause,
                progress=progress,
                precautions=precautions,
                transactions=self._transactions,
            )
        except PlanError as error:
            raise self._failure(job_errors.about(self._action, str(error)), progress, retryable=False) from None
        except SqlRefused as refusal:
            self._announce(Plan(cause=cause, sql=refusal.sql), None)
            raise

    def _labelled(self) -> Runnable:
        """Return the action with the label of its date, if each run replaces it for its own."""
        if isinstance(self._action, Table) and self._load.dated_outputs:
            return replace(self._action, labels=self._action.labels | self._dated.label())
        return self._action

    def _prepare_table(self, plan: Plan) -> bool:
        """Make the metadata changes that must come before the job. Return False if the plan is out of date."""
        self._table.create_missing_dataset()
        if isinstance(self._action, Operation):
            self._dated.unlabel_outputs()
        changes = schema_patch(plan.schema) if plan.schema else {}
        if self._history and self._table.state and plan.commit_line:
            self._history.drop_abandoned_staging()
            changes["labels"] = self._table.state.labels | self._history.labels_before_write()
        try:
            self._table.patch(changes)
        except ApiError as error:
            self._conflicts += 1
            if error.status != 412 or self._conflicts > _MOST_CONFLICTS:
                raise
            self._jobs.backoff.pause(self._conflicts)
            self._table.look_up()
            return False
        return True

    def _wait(self) -> Job:
        job = self._ledger.jobs[-1]
        if not job.done and not self._options.wait:
            raise JobRunning(job.reference)
        return self._ledger.wait()

    def _announce(self, plan: Plan, job: JobReference | None) -> Report:
        plan = replace(plan, why=self._load.why)
        self.report = Report(target=self._action.target, mode=plan.mode, reason=plan.reason, sql=plan.all_sql, job=job)
        level = logging.WARNING if plan.cause is Cause.REFRESHED and self._load.backfill is None else logging.INFO
        log.log(level, "%s: %s (%s)", self._action.target, plan.mode, plan.reason)
        if self._options.on_plan:
            self._options.on_plan(plan)
        return self.report

    def _finish(self, job: Job, plan: Plan) -> Report | None:
        """Handle the end of this try's own job. Return None if another job should follow."""
        error, self._unbroken = job.error, True
        if error is None:
            if not plan.more:
                return self._succeed(plan)
            self._table.look_up()
            return None
        try:
            self._recover(job, error, plan)
        except (ApiError, ProgressUnknown) as trouble:
            message = f"{self._describe(error, job.sql)}\nAfter that: {trouble}"
            raise ActionFailed(message, retryable=True, report=self.report) from trouble
        return None

    # After a failure

    def _recover(self, job: Job, error: JobError, plan: Plan) -> None:
        """Get ready for another job, or raise ActionFailed."""
        self._table.look_up()
        self._tidy(job)
        progress = self._ledger.progress()
        child = self._ledger.statements.failed(job)
        errors = [error, *([child.error] if child and child.error else [])]
        if self._stuck(progress) or read_stop_message(error.message) or not self._prepare_another_job(errors, plan):
            message = self._describe(error, job.sql, child.line if child else 0)
            if self.report and (rejected := str(rejected_target(self._action.target))) in (
                read_stop_message(error.message) or ""
            ):
                self.report = replace(self.report, rejected=rejected)
            is_passing = any(map(job_errors.is_retryable, errors)) or self._lacks_new_dataset(error)
            raise self._failure(message, progress, retryable=is_passing)

    def _describe(self, error: JobError, sql: str, statement_line: int = 0) -> str:
        if own_words := read_stop_message(error.message):
            return job_errors.about(self._action, own_words)
        repeats = sum(job.sql == sql and not job.error for job in self._ledger.series())
        statement = "".join(lines(sql)[statement_line - 1 : statement_line])
        action = assertion_in(statement, self._load.gate) or self._written
        located = describe_error(action, self._load.folder, error, sql, statement_line, repeats)
        return located + job_errors.advice(error.message)

    def _prepare_another_job(self, errors: list[JobError], plan: Plan) -> bool:
        """Return whether one more job is worth sending in this try, after any pause that it needs."""
        may_be_ours = self._transactions and plan.mode is Mode.INCREMENTAL and "BEGIN TRANSACTION;" in plan.sql
        if may_be_ours and job_errors.is_refused_in_transaction(errors[0]):
            how = "with the query ahead of the transaction" if self._load.gate else "without a transaction"
            log.warning("Sending the statements again %s: %s", how, errors[0].message)
            self._transactions = False
            return True
        if not (failed := self._ledger.failures_in_a_row() % _JOBS_PER_TRY):
            return False
        if plan.mode is Mode.CREATE and errors[0].reason == "duplicate" and self._history and self._history.record():
            log.info("A run that overlaps this one has just built %s. Adding to that.", self._action.target)
            return True
        if not any(map(job_errors.is_transient, errors)):
            return self._awaits_dataset(errors[0])
        log.warning("Sending another job after a transient error: %s", errors[0].message)
        # Longer than between calls: BigQuery counts a table's changes over ten seconds.
        self._jobs.backoff.pause(failed + 3)
        return True

    def _lacks_new_dataset(self, error: JobError) -> bool:
        return job_errors.is_missing_dataset(error, self._action.target) and self._table.may_find_dataset_now()

    def _awaits_dataset(self, error: JobError) -> bool:
        """Return whether the error is that the dataset is missing or new, after a pause if it is new."""
        if not self._lacks_new_dataset(error):
            return False
        if not self._table.lacks_dataset:
            log.warning("Waiting for BigQuery to find the new dataset: %s", error.message)
            self._jobs.backoff.pause(4)
        return True

    def _tidy(self, failed: Job) -> None:
        """Drop a failed job's staging table, and give a table that it created its policy tags."""
        progress = self._ledger.progress()
        # Where the table is absent, the staging table may hold the only copy of its rows.
        if read_plan(failed).has(Phase.PUBLISH) and self._table.state and not (progress and progress.swapping):
            self._tables.delete(staging_target(self._action.target))
        if progress and progress.written and not self._undone(failed):
            self._apply_metadata(progress.cause.mode)

    def _stuck(self, progress: Progress | None) -> bool:
        return progress is not None and not can_resume(self._action, progress, self._cause.mode)

    def _failure(self, message: str, progress: Progress | None, *, retryable: bool) -> ActionFailed:
        stuck = self._stuck(progress)
        if progress and progress.describe():
            message += "\n" + job_errors.describe_half_done(self._action, self._options.identity, progress, stuck=stuck)
        # Until something has committed, there is nothing to undo.
        restore = self._restore_command if progress else ""
        report = self.report and replace(self.report, wrote=bool(progress and progress.written), restore=restore)
        return ActionFailed(message, retryable=retryable and not stuck, report=report)

    # After a success

    def _succeed(self, plan: Plan) -> Report | None:
        """Finish what follows a script that has run to its end. Return None if the run's own date is still to add."""
        if isinstance(self._action, Operation):
            self._dated.label_outputs()
        if self._needs_lookup(plan.mode):
            self._table.look_up()
            self._apply_metadata(plan.mode)
        if plan.mode is not Mode.INCREMENTAL and self._may_lack_own_date():
            self._start_adding_own_date()
            return None
        needs_marker = self._ledger.jobs[-1].error is not None or not (self._harmless or self._may_load_again)
        report = report_of(self._action, plan, self._table.state, self._ledger, self._load, needs_marker=needs_marker)
        if self._history and self._load.keep_seconds and report.mode is Mode.REBUILD:
            self._kept = self._kept or self._copies.made_for(self._ledger.build_key)
        report = replace(report, restore=self._restore_command)
        for warning in report.warnings:
            log.warning("%s", warning)
        if self._history and report.rows_written and not report.rows_found and plan.mode is Mode.INCREMENTAL:
            self._history.record_nothing_found()
        return self._check_assertion(report, self._ledger.jobs[-1]) if isinstance(self._action, Assertion) else report

    def _may_lack_own_date(self) -> bool:
        table = self._action
        if not (isinstance(table, Table) and table.incremental and self._load.dated) or builds_one_date(table):
            return False
        # A merge that adds to the table's own values would count the date twice.
        accumulates = table.incremental.strategy != "append" and not may_load_again(table)
        is_empty = self._table.state is not None and self._table.state.num_rows == 0
        return is_empty or not accumulates

    def _apply_metadata(self, mode: Mode) -> None:
        if self._history and mode is not Mode.INCREMENTAL:
            self._history.record_build()
        self._table.update(partial(metadata_patch, self._labelled()))

    def _needs_lookup(self, mode: Mode) -> bool:
        action, state = self._action, self._table.state
        if isinstance(action, Operation):
            return bool(action.description or action.labels or action.columns)
        if mode is Mode.INCREMENTAL:
            return state is None or self._adding_own_date or bool(metadata_patch(action, state))
        # The DDL has set the description and the labels, but its job does not count the rows.
        overrides_labels = isinstance(action, Table) and bool(
            self._load.dated_outputs and action.storage.additional_options
        )
        return holds_rows(action) or bool(action.columns) or overrides_labels

    def _failing_rows(self, job: Job) -> int:
        return int(self._jobs.results(job).rows[0].cells[0].value or 0)

    def _check_assertion(self, report: Report, job: Job) -> Report:
        count = self._failing_rows(job)
        report = replace(report, failing_rows=count)
        if count:
            verdict = f"the assertion returned {count:,} {'rows' if count > 1 else 'row'}. Query that view to see them."
            raise AssertionFailed(job_errors.about(self._action, verdict), report=report)
        return report
