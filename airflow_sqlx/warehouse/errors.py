"""The exceptions that running an action can raise."""

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.warehouse.report import JobReference, Report


class ActionFailed(SqlxError):
    """An action failed. `retryable` says whether another try can succeed with nothing changed."""

    def __init__(self, message: str, *, retryable: bool = False, report: Report | None = None) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.report = report


class AssertionFailed(ActionFailed):
    """An assertion ran, and returned rows."""


class ProgressUnknown(ActionFailed):
    """BigQuery's list of a failed script's statements has gaps, so what the script committed is not known."""

    def __init__(self, job: JobReference) -> None:
        super().__init__(
            f"BigQuery does not yet say how far job {job} got, so nothing is sent again. If that lasts, look in the "
            "job's history for what it committed, and then start a new run.",
            retryable=True,
        )


class SourceMissing(Exception):
    """A source does not exist yet."""


class JobRunning(Exception):
    """Raised in place of waiting. Once `job` has finished, running the action again goes on from there."""

    def __init__(self, job: JobReference) -> None:
        super().__init__(f"BigQuery job {job} is still running")
        self.job = job
