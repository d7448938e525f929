"""How actions' reports are stored in XComs, for the run's page and the user's own tasks. It is a stored format."""

from typing import TYPE_CHECKING, Any

from airflow_sqlx.provider.compat.sdk import redact
from airflow_sqlx.warehouse.report import Report

if TYPE_CHECKING:
    from airflow_sqlx.provider.operators.task_run import TaskRun

REPORT_KEY = "report"
# With a number from 0 after it: the XComs in which a task that runs many actions leaves their reports as they end.
BATCH_KEY = "reports_"
# Format 1 has no `version` key.
REPORT_FORMAT = 2


def stored_report(report: Report | None, sql: str, error: str) -> dict[str, Any]:
    """Return a report as an XCom holds it. A var may have come from a secret, and Airflow does not mask an XCom."""
    return (report.as_dict() if report else {}) | {"version": REPORT_FORMAT, "sql": redact(sql), "error": redact(error)}


def has_passed(run: "TaskRun", task_id: str) -> bool:
    """Return whether a task has left a report with no error."""
    report = run.ti.xcom_pull(task_ids=task_id, key=REPORT_KEY)
    return bool(report and not report["error"])
