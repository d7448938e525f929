"""The warehouse as the provider and the command line see it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from google.api_core.exceptions import GoogleAPIError
from google.cloud.bigquery import Client, QueryJob
from msgspec.structs import replace

from airflow_sqlx.graph.model import Action, Assertion, Target
from airflow_sqlx.planning.modes import Runnable, runnable
from airflow_sqlx.planning.plan import Cause, Mode, Plan, PlanError
from airflow_sqlx.planning.planner import plan_action
from airflow_sqlx.warehouse import job_errors
from airflow_sqlx.warehouse.attempt import Attempt, Call
from airflow_sqlx.warehouse.dry_run import dry_run
from airflow_sqlx.warehouse.errors import ActionFailed
from airflow_sqlx.warehouse.job_options import JobOptions, RunIdentity
from airflow_sqlx.warehouse.jobs import Jobs, Request
from airflow_sqlx.warehouse.ledger import Ledger, send_receipt
from airflow_sqlx.warehouse.lookups import Refused, WarehouseFacts
from airflow_sqlx.warehouse.report import JobReference, Report
from airflow_sqlx.warehouse.rest import Api, ApiError, Backoff
from airflow_sqlx.warehouse.site import Site
from airflow_sqlx.warehouse.tables import Tables

log = logging.getLogger(__name__)

_PATIENT = Backoff()
_DISABLED = Plan(cause=Cause.DISABLED)


class Warehouse:
    """Safe to share between threads. Whatever goes wrong with an action is raised as `ActionFailed`."""

    def __init__(self, client: Client, options: JobOptions, backoff: Backoff = _PATIENT) -> None:
        api = Api(client, backoff)
        self._client = client
        self._backoff = backoff
        self._location = options.location or client.location or ""
        self._tables = Tables(api)
        self._jobs = Jobs(api, options, client.project)

    def plan(self, action: Action, *, refresh: bool) -> Plan:
        """What a first try would send now. Nothing is written."""
        if action.disabled:
            return _DISABLED
        with self._explaining(action):
            placed = self._placed(action)
            return self._preview(placed, self._site(placed), refresh=refresh)

    def validate(self, action: Action, *, refresh: bool) -> Report:
        if action.disabled:
            return self._unwritten(action, _DISABLED)
        report = None
        with self._explaining(action, lambda: report):
            placed = self._placed(action)
            site = self._site(placed)
            plan = self._preview(placed, site, refresh=refresh)
            report = self._unwritten(action, plan)
            return replace(report, reason=f"{plan.reason}; {dry_run(placed, plan, site)}")

    def run(
        self,
        action: Action,
        identity: RunIdentity,
        *,
        refresh: bool,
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
        call = Call(identity=identity, refresh=refresh, on_plan=on_plan, wait=wait, waited_for=waited_for)
        attempt = None
        with self._explaining(action, lambda: attempt.report if attempt else None):
            placed = self._placed(action)
            attempt = Attempt(placed, self._site(placed), call)
            return attempt.run()

    def acknowledge(self, report: Report) -> None:
        """Call this once the success is recorded. Until then, another try takes the same result and writes nothing."""
        if report.receipt:
            with _calling(f"record the success of {report.target}"):
                send_receipt(self._jobs, report.receipt)

    def committed(self, action: Action, identity: RunIdentity) -> Mode | None:
        """The mode in which the run, or its part in that backfill, wrote the table. A build counts before an append."""
        if action.disabled:
            return None
        with self._explaining(action):
            placed = self._placed(action)
            ledger = Ledger(self._jobs, placed, identity, self._site(placed).location)
            ledger.read()
            if ledger.entries:
                ledger.wait()
            entries = [entry for entry in ledger.entries if identity.backfill_id in (None, entry.backfill_id)]
            modes = [entry.plan.mode for entry in entries if ledger.wrote(entry)]
        return min(modes, key=lambda mode: mode is Mode.INCREMENTAL, default=None)

    def cancel(self) -> None:
        """Cancel the jobs in flight, and send no more. It may be called from a signal handler."""
        self._jobs.cancel_all()

    def cancel_job(self, job: JobReference) -> None:
        self._jobs.cancel(job)

    def job_finished(self, job: JobReference) -> bool:
        with _calling(f"ask about job {job}"):
            return self._jobs.get(job).done

    def query_rows(self, sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
        """The names of a query's columns, and its rows."""
        with _calling("run the query"):
            job = self._jobs.run(Request(sql), self._location)
        if job.error:
            raise ActionFailed(job_errors.with_failing_line(job.error, sql))
        reference = job.reference
        try:
            rows = cast("QueryJob", self._client.get_job(reference.id, reference.project, reference.location)).result()
            return [field.name for field in rows.schema], [tuple(row.values()) for row in rows]
        except GoogleAPIError as error:
            raise ActionFailed(f"Could not read the query's rows: {error}", retryable=True) from error

    def _preview(self, action: Runnable, site: Site, *, refresh: bool) -> Plan:
        return plan_action(action, site.state, WarehouseFacts(site), refresh=refresh)

    def _site(self, action: Runnable) -> Site:
        return Site(action, self._tables, self._jobs, self._backoff, self._location)

    def _placed(self, action: Action) -> Runnable:
        placed = replace(runnable(action), target=self._in_project(action.target))
        if isinstance(placed, Assertion) and placed.parent:
            return replace(placed, parent=self._in_project(placed.parent))
        return placed

    def _in_project(self, target: Target) -> Target:
        return replace(target, project=target.project or self._client.project)

    def _unwritten(self, action: Action, plan: Plan) -> Report:
        return Report(target=self._in_project(action.target), mode=plan.mode, reason=plan.reason, sql=plan.sql)

    @contextmanager
    def _explaining(self, action: Action, report: Callable[[], Report | None] = lambda: None) -> Iterator[None]:
        try:
            yield
        except PlanError as error:
            raise ActionFailed(job_errors.about(action, str(error)), report=report()) from None
        except Refused as refusal:
            message = job_errors.about(action, job_errors.with_failing_line(refusal.error, refusal.sql))
            raise ActionFailed(message, retryable=job_errors.is_retryable(refusal.error), report=report()) from None
        except ApiError as error:
            message = job_errors.about(action, f"a call to BigQuery failed: {error}")
            raise ActionFailed(message, retryable=error.status != 400, report=report()) from error


@contextmanager
def _calling(purpose: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise ActionFailed(f"Could not {purpose}: {error}", retryable=True) from error
