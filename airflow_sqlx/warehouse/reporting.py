"""Sums up the jobs of an action that has succeeded."""

from contextlib import suppress

from msgspec.structs import replace

from airflow_sqlx.graph.model import Assertion, Table
from airflow_sqlx.planning.columns import left_out
from airflow_sqlx.planning.load import Load
from airflow_sqlx.planning.metadata import unapplied_column_docs
from airflow_sqlx.planning.modes import Runnable
from airflow_sqlx.planning.plan import Cause, Mode, Plan, join_jobs, with_why
from airflow_sqlx.planning.table_state import TableState
from airflow_sqlx.warehouse import job_errors
from airflow_sqlx.warehouse.job_labels import read_plan
from airflow_sqlx.warehouse.job_resource import Job
from airflow_sqlx.warehouse.ledger import JobLedger, RowCounts
from airflow_sqlx.warehouse.report import Report
from airflow_sqlx.warehouse.rest import ApiError


def holds_rows(action: Runnable) -> bool:
    """Return whether the action is a table, and not a view or a script."""
    return isinstance(action, Table) and action.type != "view"


def report_of(
    action: Runnable, plan: Plan, state: TableState | None, ledger: JobLedger, load: Load, *, needs_marker: bool
) -> Report:
    """Return the report of an action whose last job had this plan, and left its table in this state."""
    series, warnings = ledger.series(), _warnings(action, plan, state, ledger)
    counts = _counts(action, series, ledger) if plan.mode in (Mode.INCREMENTAL, Mode.OPERATION) else RowCounts()
    marker = ledger.success_marker(series[-1]) if needs_marker else None
    shown, notes = series[-1], _count_notes(counts)
    found = counts.deleted if load.replace_by else counts.found
    if plan.cause is Cause.OWN_DATE:
        shown = next(job for job in reversed(ledger.jobs) if read_plan(job).cause is not Cause.OWN_DATE)
        series, plan, found = [shown, *series], read_plan(shown), None
        added = counts.written if counts.found is not None else 0
        notes = (f"the build left out this run's date, so {added:,} more were written",) if added else ()
    built = holds_rows(action) and plan.mode is not Mode.INCREMENTAL
    statistics = [job.statistics for job in series]
    return Report(
        target=action.target,
        mode=plan.mode,
        reason=with_why("; ".join((plan.reason, *notes)), load.why),
        sql=join_jobs((*(job.sql for job in series if read_plan(job).more and not job.error), shown.sql)),
        wrote=built or not (counts.found and not counts.written),
        rows_written=state.num_rows if built and state else counts.written,
        rows_found=found,
        bytes_billed=sum(each.query.total_bytes_billed for each in statistics),
        seconds=sum(each.end_time - each.creation_time for each in statistics) / 1000,
        job=shown.reference,
        warnings=warnings,
        success_marker=marker,
        written_at=0 if isinstance(action, Assertion) else statistics[-1].end_time,
    )


def _counts(action: Runnable, series: list[Job], ledger: JobLedger) -> RowCounts:
    jobs = [job for job in series if not holds_rows(action) or read_plan(job).commit_line]
    counts = [each for each in map(ledger.row_counts, jobs) if each.written is not None]
    return replace(counts[-1], written=sum(each.written or 0 for each in counts)) if counts else RowCounts()


def _count_notes(counts: RowCounts) -> tuple[str, ...]:
    if counts.found:
        return (f"rows already there: {counts.found:,}, added: {counts.written or 0:,}",)
    return (f"rows replaced: {counts.deleted:,}",) if counts.deleted else ()


def _warnings(action: Runnable, plan: Plan, state: TableState | None, ledger: JobLedger) -> tuple[str, ...]:
    warnings = plan.warnings
    if state:
        # The rows are written, and a warning is not worth failing for.
        with suppress(ApiError):
            warnings += left_out(state.schema.fields, ledger.probed_columns(ledger.jobs[-1]) or ())
        warnings += unapplied_column_docs(action, state)
    return tuple(job_errors.about(action, warning) for warning in warnings)
