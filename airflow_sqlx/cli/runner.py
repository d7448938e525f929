"""Carries out one action of a command-line run, as its task does in the DAG."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from airflow_sqlx.cli.selection_flags import Chosen
from airflow_sqlx.cli.stopping import Stop
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.runs.scheduling import Outcome
from airflow_sqlx.warehouse.errors import ActionFailed, AssertionFailed
from airflow_sqlx.warehouse.job_options import RunIdentity
from airflow_sqlx.warehouse.report import Report

if TYPE_CHECKING:
    from airflow_sqlx.warehouse.session import Warehouse

_DAG_ID = "command-line"


@dataclass(frozen=True, kw_only=True)
class Runner:
    warehouse: "Warehouse"
    chosen: Chosen
    run_id: str
    stop: Stop
    dry_run: bool
    retries: int
    assertions_only_warn: bool
    # When each action in flight began.
    started: dict[str, float] = field(default_factory=dict)

    def perform(self, action_id: str) -> Outcome:
        self.started[action_id] = time.monotonic()
        try:
            return Outcome(action_id, "succeeded", report=self._with_retries(action_id))
        except AssertionFailed as error:
            return Outcome(action_id, "warned" if self.assertions_only_warn else "failed", str(error), error.report)
        except SqlxError as error:
            report = error.report if isinstance(error, ActionFailed) else None
            return Outcome(action_id, "cancelled" if self.stop.requested() else "failed", str(error), report)
        finally:
            del self.started[action_id]

    def cancel(self) -> None:
        self.warehouse.cancel()

    def _with_retries(self, action_id: str) -> Report:
        for _ in range(self.retries):
            try:
                return self._once(action_id)
            except ActionFailed as error:
                if not error.retryable or self.stop.requested():
                    raise
        return self._once(action_id)

    def _once(self, action_id: str) -> Report:
        action, refresh = self.chosen.actions[action_id], self.chosen.steps[action_id].refresh
        if self.dry_run:
            return self.warehouse.validate(action, refresh=refresh)
        # Successes are never acknowledged, so that the same run id again repeats no write.
        identity = RunIdentity(dag_id=_DAG_ID, run_id=self.run_id, task_id=action_id)
        return self.warehouse.run(action, identity, refresh=refresh)
