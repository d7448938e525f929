"""Runs the actions of a run, and says how each ended."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.graph.selection import Selected
from airflow_sqlx.planning.load import Load
from airflow_sqlx.planning.plan import Mode
from airflow_sqlx.runs.dry_run import DryRuns
from airflow_sqlx.runs.project import CompiledProject
from airflow_sqlx.runs.run_plan import PlannedRun, PlannedStep
from airflow_sqlx.runs.sources import check_source
from airflow_sqlx.warehouse.errors import ActionFailed, AssertionFailed
from airflow_sqlx.warehouse.job_options import RunIdentity
from airflow_sqlx.warehouse.report import Report

if TYPE_CHECKING:
    from airflow_sqlx.warehouse.session import Warehouse

Status = Literal["succeeded", "unchecked", "warned", "failed", "skipped", "cancelled", "disabled"]
_STATUSES: dict[Mode, Status] = {Mode.DISABLED: "disabled", Mode.UNCHECKED: "unchecked"}


class Result(Struct, frozen=True):
    """How one action of a run ended."""

    id: str
    status: Status
    message: str = ""
    report: Report | None = None
    # For a failure: whether another try can succeed with nothing changed.
    retryable: bool = False

    @classmethod
    def of_error(cls, action_id: str, error: SqlxError, compiled: CompiledProject) -> "Result":
        """Return the result of an action that raised. An assertion's rows only warn under `assertions: warn`."""
        warns = isinstance(error, AssertionFailed) and compiled.policies.get(action_id) == "warn"
        report, retryable = (error.report, error.retryable) if isinstance(error, ActionFailed) else (None, False)
        return cls(action_id, "warned" if warns else "failed", str(error), report, retryable)

    @property
    def passed(self) -> bool:
        """Whether the actions that depend on it may run."""
        return self.status in ("succeeded", "unchecked", "warned", "disabled")


@dataclass(frozen=True, kw_only=True)
class Runner:
    """Runs any action of one run in this process, with retries. Threads may share it."""

    warehouse: "Warehouse"
    run: PlannedRun
    steps: Mapping[str, Selected | PlannedStep]
    # Its `task_id` is put before each action's id.
    identity: RunIdentity
    should_stop: Callable[[], bool]
    # Set for a dry run.
    dry_runs: DryRuns | None
    retries: int
    # Adds what only an Airflow task knows of an action's try.
    adapt: Callable[[str, Load], Load] = lambda _, load: load
    # When each action in flight began.
    started: dict[str, float] = field(default_factory=dict)
    # When the wait for each source began.
    waiting_since: dict[str, float] = field(default_factory=dict)

    def perform(self, action_id: str) -> Result:
        """Run one action to its end. Raise SourceStale for a source that is to be checked again."""
        self.started[action_id] = time.monotonic()
        try:
            report = self._with_retries(action_id)
            return Result(action_id, _STATUSES.get(report.mode, "succeeded"), report=report)
        except SqlxError as error:
            result = Result.of_error(action_id, error, self.run.compiled)
            cancelled = self.should_stop() and not isinstance(error, AssertionFailed)
            return replace(result, status="cancelled") if cancelled else result
        finally:
            del self.started[action_id]

    def _with_retries(self, action_id: str) -> Report:
        for _ in range(self.retries):
            try:
                return self._once(action_id)
            except ActionFailed as error:
                if not error.retryable or self.should_stop():
                    raise
        return self._once(action_id)

    def _once(self, action_id: str) -> Report:
        action, step = self.run.compiled.actions[action_id], self.steps[action_id]
        if action_id in self.run.compiled.sources:
            now = time.monotonic()
            waited = timedelta(seconds=now - self.waiting_since.setdefault(action_id, now))
            return check_source(self.warehouse, self.run, action_id, waited, dry_run=bool(self.dry_runs))
        if self.dry_runs:
            return self.dry_runs.check(action_id)
        load = self.adapt(action_id, self.run.load(action_id, step))
        # No success marker is sent, so that the same run id again repeats no write.
        return self.warehouse.run(action, replace(self.identity, task_id=self.identity.task_id + action_id), load)
