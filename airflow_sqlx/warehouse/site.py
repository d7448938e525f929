"""The place where one action writes: its table as last seen, its dataset, and the location of its jobs."""

from airflow_sqlx.graph.model import Operation
from airflow_sqlx.planning.modes import Runnable
from airflow_sqlx.planning.table_state import TableState
from airflow_sqlx.warehouse.jobs import Jobs
from airflow_sqlx.warehouse.rest import Backoff
from airflow_sqlx.warehouse.tables import Tables


class Site:
    def __init__(self, action: Runnable, tables: Tables, jobs: Jobs, backoff: Backoff, location: str) -> None:
        self.tables = tables
        self.jobs = jobs
        self.backoff = backoff
        self.state: TableState | None = None
        self._target = action.target
        self._has_table = not isinstance(action, Operation) or action.has_output
        self._uses_dataset = self._has_table or _names_dataset(action)
        self.look_up()
        # With none, BigQuery finds the location from the SQL.
        self.location = location or (self.state.location if self.state else "")

    def look_up(self) -> None:
        if self._uses_dataset:
            state = self.tables.get(self._target)
            self.state = state if self._has_table else None

    @property
    def lacks_dataset(self) -> bool:
        return self._uses_dataset and self.tables.dataset_is_missing(self._target)

    def finds_dataset_missing(self) -> bool:
        """Ask outright, after a job has failed: a lookup's 404 need not say what was not found."""
        return self._uses_dataset and self.state is None and self.tables.ask_if_dataset_is_missing(self._target)

    def create_missing_dataset(self) -> None:
        if self.lacks_dataset:
            self.tables.create_dataset(self._target, self.location)

    def patch(self, changes: dict[str, object]) -> None:
        if self.state and changes:
            self.state = self.tables.patch(self._target, self.state, changes)


def _names_dataset(action: Runnable) -> bool:
    return isinstance(action, Operation) and any(action.target.dataset in sql.text for sql in action.statements)
