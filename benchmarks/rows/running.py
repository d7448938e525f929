"""A whole run under a live scheduler: against the command line, empty tasks and Cosmos."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from airflow_sqlx.warehouse.local import local_warehouse
from benchmarks import airflows
from benchmarks.airflows import Airflow, CosmosMode
from benchmarks.bench import AIRFLOW_SQLX, Bench
from benchmarks.live import SLOTS, instant_warehouse, live_run
from benchmarks.processes import Command, Stopwatch, run
from benchmarks.table import Row, Target, faster, judged, seconds

Warehouse = Callable[[], AbstractContextManager[str]]
_WAREHOUSES: dict[str, Warehouse] = {"on the local warehouse": local_warehouse, "answered at once": instant_warehouse}
_COSMOS_MODES: dict[CosmosMode, str] = {"WATCHER": "Cosmos's watcher", "BUILD": "Cosmos's `dbt build` as one task"}
_HALF_AGAIN = Target("≤", 1.5)
_SCHEDULER_SECONDS = 180


def as_one_task(bench: Bench) -> Iterator[Row]:
    for files in bench.sizes.runs:
        for where, warehouse in _WAREHOUSES.items():
            work = f"{files:,} models as one task, {where}"
            ours, command = (
                _seconds(airflows.ours_as_one_task(bench, files), warehouse),
                _command(bench, files, warehouse),
            )
            yield judged(
                work,
                seconds(ours),
                f"`airflow-sqlx run`: {seconds(command)}",
                ours / command,
                " times the time",
                _HALF_AGAIN,
            )
            for mode, peer in _COSMOS_MODES.items():
                theirs = _seconds(airflows.running_cosmos(bench, files, mode), warehouse, triggerer=mode == "WATCHER")
                yield faster("The same", ours, peer, theirs, at_least=2)


def task_for_each(bench: Bench) -> Iterator[Row]:
    for files in bench.sizes.runs:
        work = f"{files:,} models, a task for each action, answered at once"
        ours, floor = (
            _seconds(make(bench, files), instant_warehouse) for make in (airflows.ours, airflows.empty_graph)
        )
        yield judged(
            work, seconds(ours), f"Empty tasks: {seconds(floor)}", ours / floor, " times the time", _HALF_AGAIN
        )
        theirs = _seconds(airflows.running_cosmos(bench, files, "LOCAL"), instant_warehouse)
        yield faster("The same", ours, "Cosmos in local mode", theirs, at_least=2)


def scheduler(bench: Bench) -> Iterator[Row]:
    for files in (*bench.sizes.runs, bench.sizes.large):
        with instant_warehouse() as url:
            done = live_run(airflows.ours(bench, files), url, most_seconds=_SCHEDULER_SECONDS)
        pace = f"{done.tasks_done / done.seconds * 60:,.0f} tasks a minute"
        cost = f"{seconds(done.scheduler_seconds / max(done.tasks_done, 1))} of its CPU for each"
        yield Row(f"The scheduler with {files:,} models, for up to {_SCHEDULER_SECONDS} s", pace, "", cost)


def _seconds(airflow: Airflow, warehouse: Warehouse, *, triggerer: bool = False) -> float:
    with warehouse() as url:
        return live_run(airflow, url, triggerer=triggerer).seconds


def _command(bench: Bench, files: int, warehouse: Warehouse) -> float:
    project, cache = bench.project(files), {"AIRFLOW__SQLX__CACHE_DIR": str(bench.scratch / "cache")}
    # The DAG has been compiled before its run, too.
    run([AIRFLOW_SQLX, "compile", project], cache)
    command: Command = [AIRFLOW_SQLX, "run", project, "--jobs", str(SLOTS)]
    with warehouse() as url:
        return Stopwatch(cpu=False).once(command, cache | {"BIGQUERY_EMULATOR_HOST": url}).seconds
