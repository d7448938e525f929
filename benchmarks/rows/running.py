"""A whole run under a live scheduler: against the command line, empty tasks and Cosmos."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from airflow_sqlx.warehouse.local import local_warehouse
from benchmarks import airflows
from benchmarks.airflows import Airflow, CosmosMode
from benchmarks.bench import AIRFLOW_SQLX, Bench
from benchmarks.live import SLOTS, LiveRun, instant_warehouse, live_run
from benchmarks.processes import Command, Stopwatch, run
from benchmarks.table import Row, Target, faster, judged, seconds

Warehouse = Callable[[], AbstractContextManager[str]]
_WAREHOUSES: dict[str, Warehouse] = {"on the local warehouse": local_warehouse, "answered at once": instant_warehouse}
_COSMOS_MODES: dict[CosmosMode, str] = {
    "WATCHER": "Cosmos's watcher",
    "BUILD": "Cosmos's `dbt build` as one task",
    "LOCAL": "Cosmos in local mode",
}
_HALF_AGAIN = Target("≤", 1.5)
_SCHEDULER_SECONDS = 180
# Cosmos is stopped once it has taken this long, and twice our time. At 1,000 models it would need most of an hour.
_PATIENCE_SECONDS = 270


def as_one_task(bench: Bench) -> Iterator[Row]:
    for files in bench.sizes.runs:
        for where, warehouse in _WAREHOUSES.items():
            ours = _run(airflows.ours_as_one_task(bench, files), warehouse).seconds
            command = _command(bench, files, warehouse)
            yield _against_floor(f"{files:,} models as one task, {where}", ours, "`airflow-sqlx run`", command)
            for mode in ("WATCHER", "BUILD"):
                yield _against_cosmos(bench, files, mode, warehouse, ours)


def task_for_each(bench: Bench) -> Iterator[Row]:
    for files in bench.sizes.runs:
        ours, floor = (_run(make(bench, files), instant_warehouse) for make in (airflows.ours, airflows.empty_graph))
        work = f"{files:,} models, a task for each action, answered at once"
        yield _against_floor(work, ours.seconds, "Empty tasks", floor.seconds)
        yield _pace("The same, for the scheduler", ours, floor)
        yield _against_cosmos(bench, files, "LOCAL", instant_warehouse, ours.seconds)


def scheduler(bench: Bench) -> Iterator[Row]:
    ours, floor = (
        _run(make(bench, bench.sizes.large), instant_warehouse, most_seconds=_SCHEDULER_SECONDS)
        for make in (airflows.ours, airflows.empty_graph)
    )
    yield _pace(f"The scheduler, in the first {_SCHEDULER_SECONDS} s of a run of {ours.tasks:,} tasks", ours, floor)


def _against_floor(work: str, ours: float, floor: str, theirs: float) -> Row:
    return judged(work, seconds(ours), f"{floor}: {seconds(theirs)}", ours / theirs, " times the time", _HALF_AGAIN)


def _against_cosmos(bench: Bench, files: int, mode: CosmosMode, warehouse: Warehouse, ours: float) -> Row:
    cosmos, limit = airflows.running_cosmos(bench, files, mode), max(2 * ours + 10, _PATIENCE_SECONDS)
    theirs = _run(cosmos, warehouse, triggerer=mode == "WATCHER", most_seconds=limit)
    row = faster("The same", ours, _COSMOS_MODES[mode], theirs.seconds, at_least=2)
    if theirs.tasks_done == theirs.tasks:
        return row
    stopped = f"{row.against}, stopped with {theirs.tasks_done:,} of {theirs.tasks:,} tasks done"
    return row._replace(against=stopped, result=f"over {row.result}")


def _pace(work: str, ours: LiveRun, floor: LiveRun) -> Row:
    own, empty = (
        f"{each.tasks_done / each.seconds * 60:,.0f} tasks a minute, "
        f"{seconds(each.scheduler_seconds / max(each.tasks_done, 1))} of CPU each"
        for each in (ours, floor)
    )
    return Row(work, own, f"Empty tasks: {empty}")


def _run(
    airflow: Airflow, warehouse: Warehouse, *, triggerer: bool = False, most_seconds: float | None = None
) -> LiveRun:
    with warehouse() as url:
        return live_run(airflow, url, triggerer=triggerer, most_seconds=most_seconds)


def _command(bench: Bench, files: int, warehouse: Warehouse) -> float:
    project, cache = bench.project(files), {"AIRFLOW__SQLX__CACHE_DIR": str(bench.scratch / "cache")}
    # The DAG has been compiled before its run, too.
    run([AIRFLOW_SQLX, "compile", project], cache)
    command: Command = [AIRFLOW_SQLX, "run", project, "--jobs", str(SLOTS)]
    with warehouse() as url:
        return Stopwatch(cpu=False).once(command, cache | {"BIGQUERY_EMULATOR_HOST": url}).seconds
