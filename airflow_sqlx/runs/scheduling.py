"""Runs actions in parallel, in the order and with the blocking that Airflow gives the DAG's tasks."""

import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from graphlib import TopologicalSorter

from airflow_sqlx.runs.execution import Result, Runner
from airflow_sqlx.runs.sources import SourceStale

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


def schedule(
    dependencies: Mapping[str, Sequence[str]], runner: Runner, jobs: int, on_wait: Callable[[], None] = lambda: None
) -> Generator[Result, None, None]:
    """Yield every action's result as it becomes known. On a stop, start nothing and cancel what runs.

    `on_wait` is called in this thread, several times a second.
    """
    order = TopologicalSorter(dependencies)
    order.prepare()
    # For an action that did not pass: the failure that began it.
    causes: dict[str, str] = {}
    ready: deque[str] = deque()
    running: dict[Future[Result], str] = {}
    stale = _StaleSources()
    with ThreadPoolExecutor(jobs) as pool, _cancelling_on_error(runner):
        while order.is_active():
            ready += (*order.get_ready(), *stale.due(all_of_them=runner.should_stop()))
            known: list[Result] = []
            while ready and len(running) < jobs:
                action_id = ready.popleft()
                if runner.should_stop():
                    known.append(Result(action_id, "cancelled", "not started"))
                elif cause := next((causes[other] for other in dependencies[action_id] if other in causes), None):
                    causes[action_id] = cause
                    known.append(Result(action_id, "skipped", f"{cause} failed"))
                else:
                    running[pool.submit(runner.perform, action_id)] = action_id
            if not known:
                if runner.should_stop():
                    # Each time round, because a thread may have been about to send its job.
                    runner.warehouse.cancel()
                on_wait()
                known = _finished(running, stale)
            for result in known:
                if not result.passed:
                    causes.setdefault(result.id, result.id)
                order.done(result.id)
                yield result


@contextmanager
def _cancelling_on_error(runner: Runner) -> Iterator[None]:
    """Cancel the jobs in flight after an error such as a task's timeout. The pool would wait for their ends."""
    try:
        yield
    except BaseException:
        runner.warehouse.cancel()
        raise


class _StaleSources:
    """The sources that are being waited for. Between their checks they hold no thread."""

    def __init__(self) -> None:
        self._next_check: dict[str, float] = {}
        self._announced: set[str] = set()

    def add(self, action_id: str, stale: SourceStale) -> None:
        self._next_check[action_id] = time.monotonic() + stale.pause.total_seconds()
        if action_id not in self._announced:
            self._announced.add(action_id)
            log.warning("%s", stale)

    def due(self, *, all_of_them: bool) -> list[str]:
        due = [key for key, moment in self._next_check.items() if all_of_them or moment <= time.monotonic()]
        for key in due:
            del self._next_check[key]
        return due


def _finished(running: dict[Future[Result], str], stale: _StaleSources) -> list[Result]:
    """Wait a moment, and take the actions that have ended out of `running`."""
    if not running:
        time.sleep(_POLL_SECONDS)
    results = []
    for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
        action_id = running.pop(future)
        try:
            results.append(future.result())
        except SourceStale as error:
            stale.add(action_id, error)
    return results
