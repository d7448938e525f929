"""What follows a script that has run to its end: the table's metadata, an assertion's verdict, and the report."""

from msgspec.structs import replace

from airflow_sqlx.graph.model import Assertion, Operation, Table
from airflow_sqlx.planning.metadata import metadata_patch
from airflow_sqlx.planning.modes import Runnable
from airflow_sqlx.planning.plan import Mode, Plan
from airflow_sqlx.planning.repeats import is_harmless_to_repeat
from airflow_sqlx.warehouse import job_errors
from airflow_sqlx.warehouse.errors import AssertionFailed
from airflow_sqlx.warehouse.ledger import Entry, Ledger
from airflow_sqlx.warehouse.report import Report
from airflow_sqlx.warehouse.site import Site


class Outcome:
    def __init__(self, action: Runnable, site: Site, ledger: Ledger) -> None:
        self._action = action
        self._site = site
        self._ledger = ledger
        self._holds_rows = isinstance(action, Table) and action.type != "view"

    def success(self, plan: Plan) -> Report:
        if self._table_needs_a_look(plan.mode):
            self._site.look_up()
            self.apply_metadata()
        series = self._ledger.series()
        last, statistics = series[-1], [entry.job.statistics for entry in series]
        report = Report(
            target=self._action.target,
            mode=plan.mode,
            reason=plan.reason,
            sql=last.job.sql,
            wrote=True,
            rows_written=self._rows_written(series, plan.mode),
            bytes_billed=sum(each.query.total_bytes_billed for each in statistics),
            seconds=sum(each.end_time - each.creation_time for each in statistics) / 1000,
            job=last.job.reference,
            receipt=None if is_harmless_to_repeat(self._action) else self._ledger.receipt(last),
        )
        return self._judge(report, last) if isinstance(self._action, Assertion) else report

    def apply_metadata(self) -> None:
        if self._site.state:
            self._site.patch(metadata_patch(self._action, self._site.state))

    def _table_needs_a_look(self, mode: Mode) -> bool:
        action, state = self._action, self._site.state
        if isinstance(action, Operation):
            return bool(action.description or action.labels or action.columns)
        if mode is Mode.INCREMENTAL:
            return state is None or bool(metadata_patch(action, state))
        # The DDL has set the description and the labels, but its job does not count the rows.
        return self._holds_rows or bool(action.columns)

    def _rows_written(self, series: list[Entry], mode: Mode) -> int | None:
        if mode in (Mode.INCREMENTAL, Mode.OPERATION):
            counts = [count for entry in series for count in self._changed_rows(entry)]
            return sum(counts) if counts else None
        return self._site.state.num_rows if self._holds_rows and self._site.state else None

    def _changed_rows(self, entry: Entry) -> list[int]:
        """For a table, by its own write; for an operation, by each statement."""
        job, lines = entry.job, entry.plan.write_lines
        if self._holds_rows and lines is None:
            return []
        jobs = [job]
        if job.statistics.num_child_jobs or job.error:
            committed = self._ledger.committed_statements(entry)
            jobs = [child for child in committed if lines is None or child.line == lines.write]
        counts = (each.statistics.query.num_dml_affected_rows for each in jobs)
        return [count for count in counts if count is not None]

    def _judge(self, report: Report, entry: Entry) -> Report:
        count = int(self._site.jobs.results(entry.job).rows[0].cells[0].value)
        report = replace(report, failing_rows=count)
        if count:
            verdict = f"the assertion returned {count:,} {'rows' if count > 1 else 'row'}. Query that view to see them."
            raise AssertionFailed(job_errors.about(self._action, verdict), report=report)
        return report
