"""Runs actions in parallel, in the order and with the blocking that Airflow gives the DAG's tasks."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from graphlib import TopologicalSorter
from typing import Literal, Protocol

from msgspec import Struct

from airflow_sqlx.warehouse.report import Report

Status = Literal["succeeded", "warned", "failed", "skipped", "cancelled"]

_POLL_SECONDS = 0.2


class Outcome(Struct, frozen=True):
    id: str
    status: Status
    message: str = ""
    report: Report | None = None

    @property
    def passed(self) -> bool:
        return self.status in ("succeeded", "warned")


class Worker(Protocol):
    def perform(self, action_id: str) -> Outcome:
        """Called on several threads at once."""

    def cancel(self) -> None:
        """Make the calls of `perform` in flight end soon."""


def schedule(
    dependencies: Mapping[str, Sequence[str]], worker: Worker, jobs: int, should_stop: Callable[[], bool]
) -> Iterator[Outcome]:
    """Yield every action's outcome as it becomes known. Once `should_stop`, start nothing and cancel what runs."""
    order = TopologicalSorter(dependencies)
    order.prepare()
    # For an action that did not pass: the failure that began it.
    causes: dict[str, str] = {}
    ready: deque[str] = deque()
    running: set[Future[Outcome]] = set()
    with ThreadPoolExecutor(jobs) as pool:
        while order.is_active():
            ready += order.get_ready()
            known: list[Outcome] = []
            while ready and len(running) < jobs:
                action_id = ready.popleft()
                if should_stop():
                    known.append(Outcome(action_id, "cancelled", "not started"))
                elif cause := next((causes[other] for other in dependencies[action_id] if other in causes), None):
                    causes[action_id] = cause
                    known.append(Outcome(action_id, "skipped", f"{cause} failed"))
                else:
                    running.add(pool.submit(worker.perform, action_id))
            if not known:
                if should_stop():
                    # Each time round, because a worker may have been about to send its job.
                    worker.cancel()
                finished, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
                known = [future.result() for future in finished]
            for outcome in known:
                if not outcome.passed:
                    causes.setdefault(outcome.id, outcome.id)
                order.done(outcome.id)
                yield outcome
