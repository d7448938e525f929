"""The entry point for planning, validating and running actions on BigQuery."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from hashlib import sha256
from typing import Any, cast
from urllib.parse import urlsplit

from msgspec.structs import replace

from airflow_sqlx.graph.model import Action, Assertion, Graph, Operation, Sql, Table, Target
from airflow_sqlx.planning.history import repeat_for
from airflow_sqlx.planning.load import Load
from airflow_sqlx.planning.modes import Runnable, choose_mode, runnable
from airflow_sqlx.planning.plan import Cause, Plan, PlanError
from airflow_sqlx.planning.planner import plan_action
from airflow_sqlx.planning.table_planner import Precautions
from airflow_sqlx.planning.table_record import read_record
from airflow_sqlx.sql.tokens import lines
from airflow_sqlx.warehouse import job_errors
from airflow_sqlx.warehouse.account import Account
from airflow_sqlx.warehouse.action_run import ActionRun, TryOptions
from airflow_sqlx.warehouse.checkup import Checkup, Finding
from airflow_sqlx.warehouse.dry_run import dry_run
from airflow_sqlx.warehouse.error_places import describe_error
from airflow_sqlx.warehouse.errors import ActionFailed
from airflow_sqlx.warehouse.job_options import JobOptions, RunIdentity
from airflow_sqlx.warehouse.job_resource import POSITION
from airflow_sqlx.warehouse.jobs import JobIdTaken, Jobs, Request
from airflow_sqlx.warehouse.ledger import send_success_marker
from airflow_sqlx.warehouse.lookups import SqlRefused, WarehouseLookups
from airflow_sqlx.warehouse.report import JobReference, Report
from airflow_sqlx.warehouse.rest import Api, ApiError, Backoff
from airflow_sqlx.warehouse.shared_state import SharedStates
from airflow_sqlx.warehouse.tables import Tables, TargetTable

log = logging.getLogger(__name__)

_DEFAULT_BACKOFF = Backoff()
_DISABLED = Plan(cause=Cause.DISABLED)


class Warehouse:
    """A session with BigQuery in which actions are planned, validated and run.

    It is safe to share between threads. Whatever goes wrong with an action is raised as `ActionFailed`.
    """

    def __init__(self, account: Account, options: JobOptions, backoff: Backoff = _DEFAULT_BACKOFF) -> None:
        self.api = Api(account, backoff)
        self.default_project = account.project
        self._account = account
        self._location = options.location or account.location
        self._tables = Tables(self.api)
        self._jobs = Jobs(self.api, options, account.project)
        self.shared_states = SharedStates(self._tables, backoff, account.project, self._location)

    @property
    def name(self) -> str:
        """Which server, account and project this is, for people to read."""
        server = urlsplit(self._account.endpoint)
        is_local = server.hostname in ("127.0.0.1", "localhost")
        kind = "BigQuery" if server.scheme == "https" else "the local warehouse" if is_local else "an emulator"
        where = "" if kind == "BigQuery" else f" at {server.hostname}:{server.port}"
        email = getattr(self._account.credentials, "service_account_email", "default")
        account = "" if email == "default" else f" as {email}"
        return f"{kind}{where}{account}, with jobs in the project {self._jobs.project}"

    def put_new_datasets_beside(self, graph: Graph) -> None:
        """Have a new dataset take the location of those that the project reads or writes, if no location is set."""
        if not self._location:
            datasets = {replace(target, name="") for action in graph.actions for target in action.dependencies}
            self.shared_states.neighbours = sorted(map(self._in_project, datasets))

    def close(self) -> None:
        self.api.session.close()

    def plan(self, action: Action, load: Load) -> Plan:
        """Return what a first try would send now. Nothing is written."""
        if action.disabled:
            return _DISABLED
        with self._explaining(action, load):
            resolved = self._resolve(action)
            table = self._target_table(resolved)
            record = read_record(table.state.labels) if table.state else None
            if record and record.pending:
                record = record.with_date(record.pending.moment, record.pending.date_key)
            return self._preview(resolved, table, load, Precautions(load, repeat=repeat_for(record, load)))

    def validate(self, action: Action, load: Load) -> Report:
        """Have BigQuery check what a first try would send now. Nothing is written."""
        if action.disabled:
            return self._unwritten(action, _DISABLED)
        report = None
        with self._explaining(action, load, lambda: report):
            resolved = self._resolve(action)
            table = self._target_table(resolved)
            plan = self._preview(resolved, table, load)
            report = self._unwritten(action, plan)
            for warning in report.warnings:
                log.warning("%s", warning)
            return replace(report, reason=f"{plan.reason}; {dry_run(resolved, plan, table, self._jobs)}")

    def run(
        self,
        action: Action,
        identity: RunIdentity,
        load: Load,
        *,
        on_plan: Callable[[Plan], None] | None = None,
        wait: bool = True,
        waited_for: JobReference | None = None,
    ) -> Report:
        """Run the action, or go on from what earlier calls with this identity have done.

        With `wait=False` it raises `JobRunning` in place of waiting. Call it again with that job as `waited_for`.
        """
        if action.disabled:
            log.info("%s: %s", action.target, _DISABLED.reason)
            if on_plan:
                on_plan(_DISABLED)
            return self._unwritten(action, _DISABLED)
        options = TryOptions(
            identity=identity, load=self._resolve_load(load), on_plan=on_plan, wait=wait, waited_for=waited_for
        )
        action_run = None
        with self._explaining(action, load, lambda: action_run.report if action_run else None):
            resolved = self._resolve(action)
            action_run = ActionRun(resolved, self._target_table(resolved), self._tables, self._jobs, options)
            return action_run.run()

    def check_up(self, graph: Graph, threads: int) -> list[Finding]:
        """Check that the account can run the project. Nothing is written."""
        actions = [
            replace(
                each, target=self._in_project(each.target), dependencies=tuple(map(self._in_project, each.dependencies))
            )
            for each in graph.actions
        ]
        return Checkup(self._tables, self._jobs, self._location, actions).run(threads)

    def mark_success(self, report: Report) -> None:
        """Send the report's success marker. Until then, another try takes the same result and writes nothing."""
        if report.success_marker:
            with _calling(f"record the success of {report.target}"):
                send_success_marker(self._jobs, report.success_marker)

    def remember(self, key: str, value: str) -> str:
        """Store a label's value under `key` in the job history, unless one is there. Return the one that is."""
        job = JobReference(self._jobs.project, self._location, f"sqlx_note_{sha256(key.encode()).hexdigest()[:32]}")
        with _calling(f"record the {key}"):
            try:
                self._jobs.send(job, Request("SELECT 1", {"sqlx_note": value}))
            except JobIdTaken as taken:
                return taken.job.configuration.labels["sqlx_note"]
        return value

    def cancel(self) -> None:
        """Cancel the jobs in flight, and send no more. It may be called from a signal handler."""
        self._jobs.cancel_all()

    def cancel_job(self, job: JobReference) -> None:
        self._jobs.cancel(job)

    def job_finished(self, job: JobReference) -> bool:
        with _calling(f"ask about job {job}"):
            return self._jobs.get(job).done

    def query_rows(self, sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Run a query, and return the names of its columns and its rows as Python values."""
        from google.api_core.exceptions import GoogleAPIError
        from google.cloud.bigquery import QueryJob

        from airflow_sqlx.warehouse.client import client_for

        with _calling("run the query"):
            job = self._jobs.run(Request(sql), self._location)
        if job.error:
            failing = lines(sql)[job.error.line - 1 : job.error.line] if job.error.line else []
            raise ActionFailed("\n    ".join((POSITION.sub("", job.error.message), *map(str.strip, failing))))
        reference = job.reference
        try:
            with closing(client_for(self._account)) as client:
                rows = cast(QueryJob, client.get_job(reference.id, reference.project, reference.location)).result()
                return [field.name for field in rows.schema], [tuple(row.values()) for row in rows]
        except GoogleAPIError as error:
            raise ActionFailed(f"Could not read the query's rows: {error}", retryable=True) from error

    def _preview(
        self, action: Runnable, table: TargetTable, load: Load, precautions: Precautions | None = None
    ) -> Plan:
        lookups = WarehouseLookups(self._tables, self._jobs, table.location)
        cause = choose_mode(action, table.state, refresh=load.refresh)
        return plan_action(action, table.state, lookups, cause, precautions=precautions, transactions=load.transactions)

    def _target_table(self, action: Runnable) -> TargetTable:
        texts = action.statements if isinstance(action, Operation) else [_query_of(action)]
        inputs = (self._in_project(target) for sql in texts for target in sql.references)
        return TargetTable(action, self._tables, self._location, inputs)

    def _resolve(self, action: Action) -> Runnable:
        """Return the action with the account's project wherever it names none."""
        resolved = replace(runnable(action), target=self._in_project(action.target))
        if isinstance(resolved, Assertion) and resolved.parent:
            return replace(resolved, parent=self._in_project(resolved.parent))
        return resolved

    def _resolve_load(self, load: Load) -> Load:
        inputs = {self._in_project(target): task for target, task in load.dated_inputs.items()}
        return replace(load, dated_inputs=inputs, dated_outputs=tuple(map(self._in_project, load.dated_outputs)))

    def _in_project(self, target: Target) -> Target:
        return replace(target, project=target.project or self._account.project)

    def _unwritten(self, action: Action, plan: Plan) -> Report:
        warnings = tuple(job_errors.about(action, warning) for warning in plan.warnings)
        target = self._in_project(action.target)
        return Report(target=target, mode=plan.mode, reason=plan.reason, sql=plan.all_sql, warnings=warnings)

    @contextmanager
    def _explaining(
        self, action: Action, load: Load, report: Callable[[], Report | None] = lambda: None
    ) -> Iterator[None]:
        try:
            yield
        except PlanError as error:
            raise ActionFailed(job_errors.about(action, str(error)), report=report()) from None
        except SqlRefused as refusal:
            message = describe_error(self._resolve(action), load.folder, refusal.error, refusal.sql)
            message += job_errors.advice(refusal.error.message)
            raise ActionFailed(message, retryable=job_errors.is_retryable(refusal.error), report=report()) from None
        except ApiError as error:
            message = job_errors.about(action, f"a call to BigQuery failed: {error}{job_errors.advice(error.message)}")
            raise ActionFailed(message, retryable=error.status != 400, report=report()) from error


def _query_of(action: Table | Assertion) -> Sql:
    return action.script.query if isinstance(action, Table) else action.query


@contextmanager
def _calling(purpose: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise ActionFailed(f"Could not {purpose}: {error}", retryable=True) from error
