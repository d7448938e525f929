"""What earlier tries of a task have sent, read from the only place that every worker can see: the job service.

A task's jobs are numbered from 0 under an id made from the run, the task and the target, and never from the SQL,
since the retry of a create would be an insert. Each job's labels say what it was for. A job whose success Airflow
has recorded is followed by a receipt, an empty job, and so a later try can tell a clear from a retry.
"""

import hashlib
import re
from contextlib import suppress
from itertools import islice

import msgspec
from msgspec.structs import astuple, replace

from airflow_sqlx.graph.model import BaseAction
from airflow_sqlx.planning.plan import Cause, Plan, WriteLines
from airflow_sqlx.planning.resuming import Progress, Trace, progress_of
from airflow_sqlx.warehouse.errors import ActionFailed
from airflow_sqlx.warehouse.job_options import RunIdentity
from airflow_sqlx.warehouse.job_resource import Job
from airflow_sqlx.warehouse.jobs import JobIdTaken, Jobs, Request
from airflow_sqlx.warehouse.report import JobReference, Receipt

_CHANGES_NOTHING = ("SELECT", "ASSERT", "BEGIN_TRANSACTION", "ROLLBACK_TRANSACTION")
# BigQuery allows 64 on a job. The rest are left to the run's and ours.
_MOST_ACTION_LABELS = 32


class Entry(msgspec.Struct, frozen=True):
    """A job, and what its labels say."""

    job: Job

    @property
    def plan(self) -> Plan:
        labels = self.job.configuration.labels
        lines = labels.get("sqlx_lines")
        return Plan(
            cause=Cause[labels["sqlx_cause"].upper()],
            sql=self.job.sql,
            write_lines=WriteLines(*map(int, lines.split("-"))) if lines else None,
            resumes="sqlx_resumes" in labels,
        )

    @property
    def backfill_id(self) -> int | None:
        label = self.job.configuration.labels.get("sqlx_backfill")
        return int(label) if label else None


class Ledger:
    def __init__(self, jobs: Jobs, action: BaseAction, identity: RunIdentity, location: str) -> None:
        self.entries: list[Entry] = []
        self._jobs = jobs
        self._action = action
        self.identity = identity
        self._location = location
        self._children: dict[str, list[Job]] = {}
        key = (identity.dag_id, identity.run_id, identity.run_key, identity.task_id, action.target)
        digest = hashlib.sha256(msgspec.json.encode(key)).hexdigest()[:32]
        self._stem = f"sqlx_{_label(action.target.name)}_{digest}"

    @property
    def last(self) -> Entry | None:
        return self.entries[-1] if self.entries else None

    def read(self) -> None:
        while job := self._jobs.find(self._next_reference()):
            self._append(job)

    def send(self, plan: Plan) -> Entry | None:
        """None where another try got in first. Its jobs have then been read, and the plan is out of date."""
        request = self.request(plan.sql).with_labels(self._plan_labels(plan))
        try:
            self._append(self._jobs.send(self._next_reference(), request))
        except JobIdTaken as taken:
            self._append(taken.job)
            self.read()
            return None
        return self.last

    def request(self, sql: str) -> Request:
        labels = dict(islice(self._action.labels.items(), _MOST_ACTION_LABELS))
        return Request(sql, labels | self._names(), self._action.reservation)

    def wait(self) -> Entry:
        """For the last job, the only one that can still be running."""
        self.entries[-1] = Entry(self._jobs.wait(self.entries[-1].job))
        return self.entries[-1]

    def receipt(self, entry: Entry) -> Receipt:
        job = entry.job.reference
        return Receipt(replace(job, id=f"{job.id}_ok"), self._names())

    def acknowledged(self, entry: Entry) -> bool:
        return self._jobs.find(self.receipt(entry).job) is not None

    def wrote(self, entry: Entry) -> bool:
        """Whether the table's rows were written by this job, whatever became of its later statements."""
        return entry.plan.write_lines is not None and (entry.job.error is None or self._trace(entry).written)

    def series(self) -> list[Entry]:
        """The last job, after those that it went on from."""
        start = max((index for index, entry in enumerate(self.entries) if not entry.plan.resumes), default=0)
        return self.entries[start:]

    def progress(self) -> Progress | None:
        """What the last series has committed, given that it failed."""
        return progress_of([self._trace(entry) for entry in self.series()])

    def children(self, entry: Entry) -> list[Job]:
        job = entry.job
        if job.reference.id not in self._children:
            self._children[job.reference.id] = [self._jobs.wait(child) for child in self._jobs.children(job)]
        return self._children[job.reference.id]

    def committed_statements(self, entry: Entry) -> list[Job]:
        """The child jobs that changed something, and were not rolled back."""
        succeeded = [child for child in self.children(entry) if child.error is None]
        lasting = {"", *(child.transaction for child in succeeded if child.statement_type == "COMMIT_TRANSACTION")}
        return [job for job in succeeded if job.statement_type not in _CHANGES_NOTHING and job.transaction in lasting]

    def _trace(self, entry: Entry) -> Trace:
        job, children = entry.job, self.children(entry)
        committed = frozenset(child.line for child in self.committed_statements(entry))
        if len(children) < job.statistics.num_child_jobs or 0 in committed:
            raise ActionFailed(f"BigQuery does not yet say how far job {job.reference} got.", retryable=True)
        # A statement that BigQuery refuses need not leave a job, but the error says where it is.
        reached = max([job.error.line if job.error else 0, *(child.line for child in children)])
        return Trace(entry.plan, committed, reached)

    def _append(self, job: Job) -> None:
        self._location = job.reference.location
        self.entries.append(Entry(job))

    def _next_reference(self) -> JobReference:
        return JobReference(self._jobs.project, self._location, f"{self._stem}_{len(self.entries)}")

    def _names(self) -> dict[str, str]:
        identity, target = self.identity, self._action.target
        names = {"sqlx_dag": identity.dag_id, "sqlx_run": identity.run_id, "sqlx_action": target.name}
        return {key: _label(name) for key, name in names.items()}

    def _plan_labels(self, plan: Plan) -> dict[str, str]:
        labels = {"sqlx_cause": plan.cause.name.lower()}
        if plan.write_lines:
            labels["sqlx_lines"] = "-".join(map(str, astuple(plan.write_lines)))
        if plan.resumes:
            labels["sqlx_resumes"] = "true"
        if self.identity.backfill_id is not None:
            labels["sqlx_backfill"] = str(self.identity.backfill_id)
        return labels


def send_receipt(jobs: Jobs, receipt: Receipt) -> None:
    """That the id exists is all that counts, so nobody waits for the job."""
    with suppress(JobIdTaken):
        jobs.send(receipt.job, Request("SELECT 1 -- Airflow has recorded that the task succeeded", receipt.labels))


def _label(text: str) -> str:
    return re.sub(r"[^a-z0-9_-]", "_", text.lower())[:63]
