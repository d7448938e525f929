"""Reads and updates the labels in which tables record the runs that wrote them."""

import logging
import time
from collections.abc import Callable

from msgspec.structs import replace

from airflow_sqlx.graph.model import Table, Target
from airflow_sqlx.planning.building import staging_target
from airflow_sqlx.planning.dates import show
from airflow_sqlx.planning.history import Overlap, Repeat, refresh_is_due, repeat_for
from airflow_sqlx.planning.load import Load
from airflow_sqlx.planning.plan import Cause, Mode, Phase, PlanError
from airflow_sqlx.planning.repeats import builds_one_date
from airflow_sqlx.planning.table_record import (
    BUILT_FOR,
    PendingWrite,
    TableRecord,
    built_for,
    read_built_for,
    read_record,
    whole_minute,
)
from airflow_sqlx.warehouse import job_labels
from airflow_sqlx.warehouse.errors import ProgressUnknown
from airflow_sqlx.warehouse.job_labels import read_plan
from airflow_sqlx.warehouse.job_resource import Job
from airflow_sqlx.warehouse.ledger import JobLedger
from airflow_sqlx.warehouse.tables import Tables, TargetTable

log = logging.getLogger(__name__)

_NO_DATE = "none"


class TableHistory:
    """An incremental table's record, as one task sees and extends it.

    A task names its next job in the record before it sends that job. The next writer looks the job up, waits for it if
    it is still running, and counts its date as written unless the job is known to have written nothing. So a worker
    may die at any point, and the record errs only towards comparing.
    """

    def __init__(self, action: Table, table: TargetTable, tables: Tables, ledger: JobLedger, load: Load) -> None:
        self._action = action
        self._table = table
        self._tables = tables
        self._ledger = ledger
        self._load = load

    def record(self) -> TableRecord | None:
        """Return the record, with the outcome of its pending write applied."""
        record = self._stored()
        if record is None or (pending := record.pending) is None:
            return record
        if pending.task == self._ledger.digest:
            if pending.number >= len(self._ledger.jobs):
                return replace(record, pending=None)
            job: Job | None = self._ledger.jobs[pending.number]
        elif (job := self._ledger.find_other(pending.task, pending.number)) and not job.done:
            log.info("Waiting for job %s, which another run sent to write %s.", job.reference, self._action.target)
            self._ledger.wait_for_other(job)
            self._table.look_up()
            return self.record()
        if job and not self._may_have_written(job):
            return replace(record, pending=None)
        if job and read_plan(job).mode is not Mode.INCREMENTAL:
            # Its rows were replaced in place, and its task did not get to record that.
            record = replace(record, covered_until=int(time.time()), settled=False)
        builder = record.builder if pending.task == record.builder else ""
        ended = job.statistics.end_time if job else int(time.time() * 1000)
        record = record.with_date(pending.date)
        return replace(record, builder=builder, written_at=ended, pending=None)

    def refresh_is_due(self) -> bool:
        """Return whether the refresh that the run asks for has still to be made."""
        jobs = [job for job in self._ledger.jobs if job_labels.was_for_request(job, self._load)]
        before_clear = [job.statistics.creation_time for job in jobs if job_labels.was_before_clear(job, self._load)]
        return refresh_is_due(
            self.record(),
            self._table.state.creation_time if self._table.state else 0,
            self._load,
            key=self._ledger.build_key,
            task=self._ledger.digest,
            handled=any(map(self._ledger.wrote, jobs)),
            tried_at=max(before_clear, default=None),
        )

    def built_by_this_task_alone(self) -> bool:
        """Return whether the table holds nothing but what this task has written."""
        return (record := self.record()) is not None and record.builder == self._ledger.digest

    def rebuilt_since(self, moment: int) -> bool:
        """Return whether another run has built the table after a moment, in milliseconds since the epoch."""
        record = self._stored()
        return record is not None and record.build_key != self._ledger.build_key and record.built_at > moment

    def repeat(self, undone: Callable[[Job], bool]) -> Repeat | None:
        """Return why the next write must compare its rows, or None for an ordinary write."""
        by_record = repeat_for(self.record(), self._load)
        last = next((job for job in reversed(self._ledger.jobs) if self._ledger.wrote(job)), None)
        if last is None and (self._load.history_lost or any(map(self._may_have_written, self._ledger.jobs))):
            return Repeat(overlap=Overlap.LIKELY, by_this_task=True)
        if last is None:
            return by_record
        if undone(last):
            likely = by_record is not None and by_record.overlap is Overlap.LIKELY
            return Repeat(overlap=Overlap.LIKELY if likely else Overlap.POSSIBLE, by_this_task=True)
        plan, counts = read_plan(last), self._ledger.row_counts(last)
        counted = plan.mode is Mode.INCREMENTAL and plan.cause is not Cause.OWN_DATE and counts.written is not None
        rows = (counts.written or 0) + (counts.found or 0) if counted else None
        return Repeat(overlap=Overlap.LIKELY, by_this_task=True, rows_before=rows)

    def labels_of_build(self) -> dict[str, str]:
        """Return the record of a table that this task builds now."""
        now = time.time()
        record = TableRecord(built_at=int(now * 1000), build_key=self._ledger.build_key, builder=self._ledger.digest)
        if not builds_one_date(self._action):
            record = replace(record, covered_until=int(now), settled=False)
        return record.with_lags(self._load.date).with_date(self._load.date).labels()

    def labels_before_write(self) -> dict[str, str]:
        """Return the record with this task's next job as its pending write."""
        record = self.record() or TableRecord(covered_until=int(time.time()), settled=False)
        pending = PendingWrite(self._ledger.digest, len(self._ledger.jobs), self._load.date)
        return replace(record.with_lags(self._load.date), pending=pending).labels()

    def record_build(self) -> None:
        """Record a build that could not set labels itself, as when it replaced the rows in place."""
        record = self._stored()
        if record is None or (record.pending and record.pending.task == self._ledger.digest):
            self._table.set_labels(self.labels_of_build())

    def record_nothing_found(self) -> None:
        """Stop comparing later dates, if this one lies beyond the last build and none of its rows was there."""
        record, moment = self._stored(), whole_minute(self._load.date.moment)
        # A run that loads an earlier day than its own may not have got past the build yet.
        loaded = moment + min(self._load.date.offset, 0)
        if record and not record.settled and loaded > (record.covered_until or 0) and moment > record.latest:
            self._table.look_up()
            if self._stored() == record:
                self._table.set_labels(replace(record, covered_until=moment - 60, settled=True).labels())

    def drop_abandoned_staging(self) -> None:
        """Drop the staging table of another run's rebuild that failed, so that nothing later takes it for the table."""
        record = self._stored()
        if record and (pending := record.pending) and pending.task != self._ledger.digest:
            job = self._ledger.find_other(pending.task, pending.number)
            if job and job.error and read_plan(job).has(Phase.PUBLISH):
                self._tables.delete(staging_target(self._action.target))

    def _may_have_written(self, job: Job) -> bool:
        """Return whether the job wrote the table's rows, or nothing shows that it did not."""
        try:
            if self._ledger.wrote(job):
                return True
        except ProgressUnknown:
            return True
        state = self._table.state
        touched = state is not None and state.last_modified_time > job.statistics.creation_time
        return touched and bool(read_plan(job).commit_line) and self._ledger.statements.may_have_gone_further(job)

    def _stored(self) -> TableRecord | None:
        return read_record(self._table.state.labels) if self._table.state else None


class DatedTables:
    """The tables and views that each run replaces for its own date. A label says which date that last was."""

    def __init__(self, tables: Tables, load: Load) -> None:
        self._tables = tables
        self._load = load
        self._other: dict[Target, str] | None = None

    def built_for_another_date(self) -> dict[Target, str]:
        """Return the label of each input that was last built for another date than the run's."""
        if self._other is None:
            states = {target: self._tables.get(target) for target in self._load.dated_inputs}
            labels = {target: state.labels.get(BUILT_FOR, _NO_DATE) for target, state in states.items() if state}
            self._other = {target: label for target, label in labels.items() if not self._is_current(target, label)}
        return self._other

    def has_unlabelled_input(self) -> bool:
        """Return whether nothing says for which date some input was built."""
        return _NO_DATE in self.built_for_another_date().values()

    def check_inputs(self) -> None:
        """Raise PlanError if an input holds another date's rows."""
        if not (other := self.built_for_another_date()):
            return
        period = self._load.date.period
        found = {target: read_built_for(label) for target, label in other.items()}
        inputs = "; ".join(
            f"{target} was last built for {show(date.moment, period) if date else 'an unknown date'}"
            for target, date in found.items()
        )
        tasks = ", ".join(sorted({self._load.dated_inputs[target] or str(target) for target in other}))
        raise PlanError(
            f"nothing was written. This run is for {show(self._load.date.moment, period)}, but it reads what each run "
            f"replaces for its own date: {inputs}. Build that again first, with the dated tables upstream of it: clear "
            f"this run's {tasks} with their downstream tasks, or start a run that includes them."
        )

    def label(self) -> dict[str, str]:
        """Return the label for what this task builds. A table that reads another date's rows is of that date."""
        return {BUILT_FOR: next(iter(self.built_for_another_date().values()), built_for(self._load.date))}

    def unlabel_outputs(self) -> None:
        """Take the date off the tables that an operation is about to replace. TRUNCATE would keep it."""
        for target in self._load.dated_outputs:
            if (state := self._tables.get(target)) and state.labels.get(BUILT_FOR, _NO_DATE) != _NO_DATE:
                self._tables.set_labels(target, {BUILT_FOR: _NO_DATE}, state)

    def label_outputs(self) -> None:
        """Give the tables that an operation has replaced their date, unless a later run has replaced them again."""
        for target in self._load.dated_outputs:
            if (state := self._tables.get(target)) and state.labels.get(BUILT_FOR, _NO_DATE) == _NO_DATE:
                self._tables.set_labels(target, self.label(), state)

    def _is_current(self, target: Target, label: str) -> bool:
        if (date := read_built_for(label)) is None:
            return False
        # Another DAG's vars may be spelt differently, so its table is known by its run's date.
        of_other_dag = not self._load.dated_inputs[target]
        return date.key == self._load.date.key or (of_other_dag and date.moment == whole_minute(self._load.date.moment))
