"""Reads and extends the record of what a task has sent, which is BigQuery's own job history."""

from itertools import count, islice, takewhile

from msgspec import Struct
from msgspec.structs import replace

from airflow_sqlx.graph.model import BaseAction, Target
from airflow_sqlx.planning.columns import Fields
from airflow_sqlx.planning.load import Load
from airflow_sqlx.planning.plan import Phase, Plan
from airflow_sqlx.planning.resuming import Progress, progress_of
from airflow_sqlx.planning.table_record import digest
from airflow_sqlx.warehouse import job_labels
from airflow_sqlx.warehouse.job_labels import read_plan
from airflow_sqlx.warehouse.job_options import RunIdentity
from airflow_sqlx.warehouse.job_resource import Job
from airflow_sqlx.warehouse.jobs import JobIdTaken, Jobs, Request
from airflow_sqlx.warehouse.report import JobReference, SuccessMarker
from airflow_sqlx.warehouse.rest import ApiError
from airflow_sqlx.warehouse.script_statements import ScriptStatements

# BigQuery allows 64 on a job. The rest are left to the run's and ours.
_MOST_ACTION_LABELS = 32


class RowCounts(Struct, frozen=True):
    """What a write did, as far as its job says."""

    written: int | None = None
    # New rows that the table already held.
    found: int | None = None
    deleted: int = 0


class JobLedger:
    """The jobs that one task of one run has sent, over all of its tries.

    Workers share no disk, so the ledger is BigQuery's job history. A task's jobs are numbered from 0 under an id made
    from the run, the task and the target, and never from the SQL, because the retry of a create would be an insert.
    BigQuery accepts each id once, so two tries cannot both send the same job. Where a repeat could do harm, an
    empty job follows as a success marker once Airflow has recorded the success. Only then does a clear run it again.
    """

    def __init__(self, service: Jobs, action: BaseAction, identity: RunIdentity, load: Load, location: str) -> None:
        self.jobs: list[Job] = []
        self.digest = job_labels.task_digest(identity, action.target)
        # Names the run, or its backfill, in the record of a table that it builds.
        self.build_key = (load.backfill and load.backfill.key) or digest(
            identity.dag_id, identity.run_id, identity.run_key
        )
        self._service = service
        self._load = load
        self._others: dict[str, Job | None] = {}
        self._action = action
        self._identity = identity
        self._location = location
        self.statements = ScriptStatements(service)

    @property
    def last(self) -> Job | None:
        return self.jobs[-1] if self.jobs else None

    def read(self) -> None:
        """Load the jobs that earlier tries have sent."""
        while job := self._service.find(self._next_reference()):
            self._append(job)

    def send(self, plan: Plan, query: str) -> Job | None:
        """Send the plan as the next job. Return None if another try got in first, which makes the plan out of date."""
        request = self.request(plan.sql).with_labels(job_labels.plan_labels(plan, self._load, self.build_key, query))
        try:
            self._append(self._service.send(self._next_reference(), request))
        except JobIdTaken as taken:
            self._append(taken.job)
            self.read()
            return None
        return self.last

    def request(self, sql: str) -> Request:
        """Return a request with the action's labels and reservation."""
        labels = dict(islice(self._action.labels.items(), _MOST_ACTION_LABELS))
        names = job_labels.name_labels(self._identity, self._action.target)
        return Request(sql, labels | names | self._load.job_labels, self._action.reservation)

    def wait(self) -> Job:
        """Wait for the last job, the only one that can still be running, and return it."""
        self.jobs[-1] = self._service.wait(self.jobs[-1])
        return self.jobs[-1]

    def find_other(self, task: str, number: int) -> Job | None:
        """Return another task's job on the same table, or None if we cannot see it."""
        job_id = job_labels.job_id(self._action.target, task, number)
        if job_id not in self._others:
            try:
                self._others[job_id] = self._service.find(JobReference(self._service.project, self._location, job_id))
            except ApiError as error:
                # An account may read only its own jobs.
                if error.reason != "accessDenied":
                    raise
                self._others[job_id] = None
        return self._others[job_id]

    def wait_for_other(self, job: Job) -> None:
        """Wait for a job that `find_other` returned."""
        self._others[job.reference.id] = self._service.wait(job, own=False)

    def success_marker(self, job: Job) -> SuccessMarker:
        """Return the marker to send once Airflow has recorded this job's success."""
        reference = replace(job.reference, id=f"{job.reference.id}_ok")
        return SuccessMarker(reference, job_labels.name_labels(self._identity, self._action.target))

    def has_success_marker(self, job: Job) -> bool:
        """Return whether Airflow recorded this job's success, so that a later try is a clear."""
        if job.statistics.end_time <= self._load.marked_at and job.done and not (job.error or read_plan(job).more):
            return True
        return self._service.find(self.success_marker(job).job) is not None

    def wrote(self, job: Job) -> bool:
        """Return whether the job wrote the table's rows, whatever became of its later statements."""
        return read_plan(job).commit_line is not None and (job.error is None or self.statements.trace(job).written)

    def series(self) -> list[Job]:
        """Return the latest job and the jobs that it went on from."""
        start = max((index for index, job in enumerate(self.jobs) if not read_plan(job).resumes), default=0)
        return self.jobs[start:]

    def script_end(self, job: Job) -> int:
        """Return when the job's script ended, in it or in a job that resumed it, in milliseconds since the epoch."""
        later = self.jobs[self.jobs.index(job) + 1 :]
        return [job, *takewhile(lambda each: read_plan(each).resumes, later)][-1].statistics.end_time

    def failures_in_a_row(self) -> int:
        """Return how many of the latest jobs have failed. A job that another must follow does not end the row."""
        unfinished = takewhile(lambda job: job.error or read_plan(job).more, reversed(self.jobs))
        return sum(1 for job in unfinished if job.error)

    def progress(self) -> Progress | None:
        """Return what the latest series of jobs has committed, where it has not got to the action's end."""
        return progress_of([self.statements.trace(job) for job in self.series()])

    def row_counts(self, job: Job) -> RowCounts:
        """Return the counts of a table's own write, or of all the statements of an operation."""
        plan, statements = read_plan(job), [job]
        if job.statistics.num_child_jobs or job.error:
            statements = self.statements.committed(job)
        writes = [each for each in statements if each is job or plan.commit_line in (None, each.line)]
        compared = [each for each in statements if each is not job and plan.phase_at(each.line) is Phase.COMPARE]
        deleted = sum(each.statistics.query.dml_stats.deleted_row_count for each in writes if plan.commit_line)
        changed = _affected_rows(writes)
        return RowCounts(changed and changed - deleted, _affected_rows(compared), deleted)

    def probed_columns(self, job: Job) -> Fields | None:
        """Return the columns that the script's probe found, if it has one that ran."""
        line = next((step.line for step in read_plan(job).steps if step.phase is Phase.PROBE), None)
        if line is None:
            return None
        probes = (child for child in self.statements.children(job) if child.line >= line)
        probe = min(probes, key=lambda child: child.line, default=None)
        return self._service.results(probe).schema.fields if probe and probe.statement_type == "SELECT" else None

    def _append(self, job: Job) -> None:
        self._location = job.reference.location
        self.jobs.append(job)

    def _next_reference(self) -> JobReference:
        job_id = job_labels.job_id(self._action.target, self.digest, len(self.jobs))
        return JobReference(self._service.project, self._location, job_id)


def _affected_rows(statements: list[Job]) -> int | None:
    counts = [rows for each in statements if (rows := each.statistics.query.num_dml_affected_rows) is not None]
    return sum(counts) if counts else None


def send_success_marker(service: Jobs, marker: SuccessMarker) -> None:
    """Send the marker without waiting for it."""
    service.mark(marker.job, Request("SELECT 1 -- Airflow has recorded that the task succeeded", marker.labels))


def task_markers(service: Jobs, identity: RunIdentity, location: str) -> tuple[int, SuccessMarker]:
    """Return the time of the last marker of a task that runs many actions, or 0, and the one to send next.

    One marker stands for all of its actions, so that a clear runs either all of its operations again or none.
    """
    everything, marked_at = Target("", "", "project"), 0
    for number in count():
        job_id = job_labels.job_id(everything, job_labels.task_digest(identity, everything), number)
        reference = JobReference(service.project, location, f"{job_id}_ok")
        if (marker := service.find(reference)) is None:
            break
        marked_at = marker.statistics.creation_time
    return marked_at, SuccessMarker(reference, job_labels.name_labels(identity, everything))
