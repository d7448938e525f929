"""Runs actions in parallel, in the order and with the blocking that Airflow gives the DAG's tasks."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from graphlib import TopologicalSorter

from airflow_sqlx.runs.execution import Result, Runner

_POLL_SECONDS = 0.2


def schedule(dependencies: Mapping[str, Sequence[str]], runner: Runner, jobs: int) -> Iterator[Result]:
    """Yield every action's result as it becomes known. On a stop, start nothing and cancel what runs."""
    order = TopologicalSorter(dependencies)
    order.prepare()
    # For an action that did not pass: the failure that began it.
    causes: dict[str, str] = {}
    ready: deque[str] = deque()
    running: set[Future[Result]] = set()
    with ThreadPoolExecutor(jobs) as pool:
        while order.is_active():
            ready += order.get_ready()
            known: list[Result] = []
            while ready and len(running) < jobs:
                action_id = ready.popleft()
                if runner.should_stop():
                    known.append(Result(action_id, "cancelled", "not started"))
                elif cause := next((causes[other] for other in dependencies[action_id] if other in causes), None):
                    causes[action_id] = cause
                    known.append(Result(action_id, "skipped", f"{cause} failed"))
                else:
                    running.add(pool.submit(runner.perform, action_id))
            if not known:
                if runner.should_stop():
                    # Each time round, because a thread may have been about to send its job.
                    runner.warehouse.cancel()
                finished, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
                known = [future.result() for future in finished]
            for result in known:
                if not result.passed:
                    causes.setdefault(result.id, result.id)
                order.done(result.id)
                yield result
