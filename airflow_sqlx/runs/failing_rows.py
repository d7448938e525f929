"""Shows a few of the rows that failed an assertion or closed a gate."""

from typing import TYPE_CHECKING

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.graph.model import Target
from airflow_sqlx.warehouse.report import Report

if TYPE_CHECKING:
    from airflow_sqlx.warehouse.session import Warehouse


def failing_rows(warehouse: "Warehouse", report: Report | None, limit: int) -> str:
    """Return up to `limit` rows as text, or an empty string if the report is not that of a failed assertion or gate.

    The text is the user's data, so it belongs in no report, XCom or alert.
    """
    if not (limit and report and (report.failing_rows or report.rejected)):
        return ""
    try:
        if report.rejected:
            # It holds each row as one long value.
            return warehouse.sample_rows(Target.named(report.rejected), limit).as_text(widest=300)
        return warehouse.sample_rows(report.target, limit).as_text()
    except SqlxError as error:
        # The assertion has failed, whatever happens here.
        return str(error)
