"""Answers the questions that planning asks about the warehouse."""

import logging
from collections.abc import Callable

from airflow_sqlx.graph.model import Target
from airflow_sqlx.planning.columns import Fields
from airflow_sqlx.planning.probe import Probe
from airflow_sqlx.planning.table_state import TableState
from airflow_sqlx.warehouse.job_errors import is_retryable
from airflow_sqlx.warehouse.job_resource import JobError
from airflow_sqlx.warehouse.jobs import Jobs, Request
from airflow_sqlx.warehouse.rest import ApiError
from airflow_sqlx.warehouse.tables import Tables

log = logging.getLogger(__name__)


class SqlRefused(Exception):
    """BigQuery rejected SQL without leaving a job in the task's ledger."""

    def __init__(self, error: JobError, sql: str) -> None:
        self.error = error
        self.sql = sql

    @classmethod
    def if_about_sql(cls, error: ApiError, sql: str) -> Exception:
        """Return the error as a refusal of the SQL, unless it is about the call."""
        if error.status not in (400, 404, 409):
            return error
        return cls(JobError(reason=error.reason, message=error.message), sql)


class WarehouseLookups:
    """Looks up what planning asks for.

    Without `make_request` it sends no job, and so cannot learn the columns of a query that has pre-operations.
    """

    def __init__(
        self, tables: Tables, jobs: Jobs, location: str, make_request: Callable[[str], Request] | None = None
    ) -> None:
        self._tables = tables
        self._jobs = jobs
        self._location = location
        self._make_request = make_request

    def table(self, target: Target) -> TableState | None:
        return self._tables.get(target)

    def row_policies(self, target: Target) -> list[str]:
        return self._tables.row_policies(target)

    def columns(self, probe: Probe, *, essential: bool = True) -> Fields | None:
        try:
            return self._run(probe) or None
        except SqlRefused as refusal:
            previewing_too_early = self._make_request is None and refusal.error.reason == "notFound"
            if is_retryable(refusal.error) or (essential and not previewing_too_early):
                raise
            log.info("Could not learn the query's columns beforehand: %s", refusal.error.message)
            return None

    def _run(self, probe: Probe) -> Fields | None:
        request = (self._make_request or Request)(probe.sql)
        try:
            if not probe.needs_job:
                return self._jobs.dry_run(request, self._location).statistics.query.schema.fields
            if self._make_request is None:
                return None
            job = self._jobs.run(request, self._location)
        except ApiError as error:
            raise SqlRefused.if_about_sql(error, probe.sql) from error
        if job.error:
            raise SqlRefused(job.error, probe.sql)
        return self._jobs.results(job).schema.fields
