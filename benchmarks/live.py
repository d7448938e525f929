"""Runs a DAG under a live scheduler, with the local executor and PostgreSQL."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

import psutil
import psycopg2

from benchmarks.airflows import EMPTY_DAG, Airflow
from benchmarks.processes import PROBES, CommandFailed, environment, run
from benchmarks.projects import write_files
from tests.system.servers import Server, free_port, is_listening, postgres, wait_until

SLOTS = 16


class LiveRun(NamedTuple):
    """From the run's start to its end, or to when it was stopped."""

    seconds: float
    tasks_done: int
    tasks: int
    # Of the scheduler's own process, without its workers.
    scheduler_seconds: float


@contextmanager
def instant_warehouse() -> Iterator[str]:
    """Yield the URL of an empty warehouse that answers at once."""
    with subprocess.Popen(
        [sys.executable, "-I", PROBES / "instant_warehouse.py"], stdout=subprocess.PIPE, text=True
    ) as server:
        assert server.stdout
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def live_run(
    airflow: Airflow, warehouse_url: str, *, triggerer: bool = False, most_seconds: float | None = None
) -> LiveRun:
    """Trigger one run in an Airflow that has nothing else to do, and wait for its success or for `most_seconds`."""
    logs, port = airflow.bench.scratch, free_port()
    write_files(airflow.dag_file.parent, {"warm_up.py": EMPTY_DAG})
    with ExitStack() as stack:
        database = stack.enter_context(postgres(logs))
        settings = airflow.settings | _settings(database, port) | {"BIGQUERY_EMULATOR_HOST": warehouse_url}
        command = [str(airflow.python), "-m", "airflow"]
        for arguments in (["db", "migrate"], ["dags", "reserialize"]):
            run([*command, *arguments], settings)
        components = [
            ["api-server", "--apps=execution", "--host=127.0.0.1", f"--port={port}"],
            *([["triggerer", "--skip-serve-logs"]] if triggerer else []),
            ["scheduler", "--skip-serve-logs"],
        ]
        for arguments in components:
            server = Server([*command, *arguments], logs / f"{arguments[0]}.log", env=environment(settings))
            stack.callback(server.stop, signal.SIGKILL)
        connection = stack.enter_context(closing(psycopg2.connect(f"postgresql://{database}")))
        connection.autocommit = True
        wait_until(
            lambda: is_listening(port) and _value(connection, "count(*) FROM job") >= len(components) - 1, "Airflow"
        )
        scheduler = psutil.Process(server.process.pid)
        # A new Airflow takes seconds over its first task, whatever that is.
        run([*command, "dags", "trigger", "empty"], settings)
        _follow(connection, scheduler, None)
        connection.cursor().execute("DELETE FROM dag_run")
        run([*command, "dags", "trigger", airflow.dag_id], settings)
        return _follow(connection, scheduler, most_seconds)


def _follow(connection: Any, scheduler: psutil.Process, most_seconds: float | None) -> LiveRun:
    cpu_before, began = sum(scheduler.cpu_times()[:2]), time.monotonic()
    while (state := _value(connection, "state FROM dag_run")) in ("queued", "running"):
        if most_seconds and time.monotonic() - began > most_seconds:
            break
        time.sleep(0.5)
    if failed := _value(connection, "string_agg(task_id, ', ') FROM task_instance WHERE state = 'failed'"):
        raise CommandFailed(f"The run is {state}, and these tasks have failed: {failed[:1000]}")
    return LiveRun(
        float(_value(connection, "extract(epoch FROM coalesce(end_date, now()) - start_date) FROM dag_run")),
        _value(connection, "count(*) FROM task_instance WHERE state = 'success'"),
        _value(connection, "count(*) FROM task_instance"),
        sum(scheduler.cpu_times()[:2]) - cpu_before,
    )


def _value(connection: Any, query: str) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {query}")
        return cursor.fetchone()[0]


def _settings(database: str, port: int) -> dict[str, str]:
    return {
        "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}",
        "AIRFLOW__API_AUTH__JWT_SECRET": "a key for one benchmark on 127.0.0.1" * 2,
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
        "AIRFLOW__CORE__MAX_ACTIVE_TASKS_PER_DAG": str(SLOTS),
        "AIRFLOW__CORE__PARALLELISM": str(SLOTS),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"postgresql+psycopg2://{database}",
        "AIRFLOW__OPENLINEAGE__DISABLED": "true",
    }
