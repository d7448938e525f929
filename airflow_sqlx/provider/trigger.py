"""The trigger of tasks that release 0.1.0 deferred. Tasks now defer with Google's, which every triggerer has."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_sqlx.provider.compat.airflow3.triggerer import read_task_state
from airflow_sqlx.provider.operators.connection import Connection
from airflow_sqlx.warehouse.errors import ActionFailed
from airflow_sqlx.warehouse.report import JobReference


class Wait(msgspec.Struct, frozen=True):
    """The trigger's arguments: which job to poll, through which connection, how often and until when."""

    connection: Connection
    job: JobReference
    poll_interval: float
    # When the task's `execution_timeout` runs out, in seconds since the epoch. Airflow does not time deferred tasks.
    deadline: float | None


class SqlxJobTrigger(BaseTrigger):
    """Polls a BigQuery job for a deferred task, and fires when the job ends or the task times out.

    It cancels the job on a timeout, and when the task is cleared or marked by a user. It does not read the job's
    result: the resumed task does. `wait` is a `Wait` as JSON. Airflow stores it with this class's path, so neither
    may change.
    """

    def __init__(self, wait: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._encoded = wait
        self._wait = msgspec.json.decode(wait, type=Wait)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        """Return the class path and arguments from which the triggerer recreates this trigger."""
        return f"{__name__}.{type(self).__name__}", {"wait": self._encoded}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        """Poll the job, then yield one event that says whether the task timed out."""
        wait = self._wait
        warehouse = await sync_to_async(wait.connection.open)()
        timed_out = False
        try:
            while not timed_out and not await asyncio.to_thread(warehouse.job_finished, wait.job):
                await asyncio.sleep(wait.poll_interval)
                timed_out = wait.deadline is not None and time.time() > wait.deadline
        except ActionFailed as error:
            # The resumed task checks the job again, and decides whether to retry.
            self.log.warning("Cannot follow job %s: %s", wait.job, error)
        except asyncio.CancelledError:
            # A triggerer's shutdown also cancels this, but the task stays deferred and another triggerer takes over.
            if await sync_to_async(read_task_state)(self) != "deferred":
                await asyncio.to_thread(warehouse.cancel_job, wait.job)
            raise
        if timed_out:
            await asyncio.to_thread(warehouse.cancel_job, wait.job)
        yield TriggerEvent({"timed_out": timed_out})
