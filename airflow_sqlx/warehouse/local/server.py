# /// script
# requires-python = ">=3.13,<3.16"
# dependencies = ["local-bigquery==0.4.0", "duckdb~=2.0.1", "sqlglot~=30.41.0"]
# ///
"""The local warehouse's server process: `local-bigquery`, patched to work offline and to stop with its parent.

It needs a newer Python than Airflow may have, so `launcher.py` runs this file with uv in a separate environment, where
`airflow_sqlx` cannot be imported. It replaces private parts of the emulator, which is why the version is pinned.
"""

import functools
import importlib
import os
import runpy
import socket
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import duckdb
import uvicorn
from local_bigquery import app
from local_bigquery.catalog import datasets, metadata, row_access, tables
from local_bigquery.engine import database
from local_bigquery.errors import BigQueryError
from local_bigquery.jobs import runner, store
from local_bigquery.settings import settings
from local_bigquery.sql import native
from local_bigquery.sql.dialect import FUNCTIONS, MACRO
from starlette.middleware.trustedhost import TrustedHostMiddleware

PROJECTS = Path("projects")


def attach_file(connection: Any, path: Path, name: str) -> None:
    """Attach a DuckDB file as the database `name`."""
    connection.execute(f"ATTACH IF NOT EXISTS '{path}' AS {database.quote(name)}")


def attach_project(connection: Any, project: str) -> None:
    """Attach a project as a plain DuckDB file. The emulator's default, DuckLake, needs to download an extension."""
    attach_file(connection, PROJECTS / f"{quote(project, safe='')}.duckdb", project)
    database._attached.add(project)


@functools.cache
def connect() -> Any:
    """Return the shared DuckDB connection, with BigQuery's functions and every stored project."""
    connection = duckdb.connect(config={"TimeZone": "UTC", "autoinstall_known_extensions": False})
    attach_file(connection, Path("emulator.duckdb"), "emulator")
    connection.execute(database.EMULATOR_SCHEMA)
    connection.execute("ATTACH ':memory:' AS bq")
    native.register(connection)
    for path in FUNCTIONS:
        if path.stem != "geography":  # It would download the spatial extension.
            connection.execute(MACRO.sub(r"CREATE MACRO bq.main.\1", path.read_text()))
    PROJECTS.mkdir(exist_ok=True)
    for path in PROJECTS.glob("*.duckdb"):
        attach_project(connection, unquote(path.stem))
    return connection


def one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function wrapped in a lock."""
    lock = threading.Lock()

    def locked(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return function(*args, **kwargs)

    return locked


def cache_metadata() -> None:
    """Keep what the emulator reads from its metadata tables until it next writes one. A statement reads them often."""
    lock = threading.Lock()
    cached = functools.cache(lambda sql, keys: database.fetch(sql, list(keys)))

    def fetch(sql: str, keys: Iterable[str] = ()) -> list[Any]:
        with lock:
            return list(cached(sql, tuple(keys)))

    def execute(sql: str, values: list[str]) -> None:
        with lock:
            cached.cache_clear()
            database.execute(sql, values)

    metadata.fetch = row_access.fetch = fetch
    metadata.execute = execute


def patch_emulator() -> None:
    """Apply all the patches, including those in `patches.py` and `rewrites/`."""
    settings.data_dir = Path.cwd()
    database._connect = connect
    database._attach = attach_project
    database.projects = lambda: sorted(database._attached)
    runpy.run_path(str(Path(__file__).with_name("dry_runs.py")))
    # Of two simultaneous requests for one name, the second must get BigQuery's 409.
    datasets.create = one_at_a_time(datasets.create)
    runner.submit = one_at_a_time(runner.submit)
    tables.create = one_at_a_time(tables.create)
    cache_metadata()
    runpy.run_path(str(Path(__file__).with_name("patches.py")))
    runpy.run_path(str(Path(__file__).with_name("undo_patches.py")))
    runpy.run_path(str(Path(__file__).with_name("change_times.py")))

    sys.path.append(str(Path(__file__).parent))
    importlib.import_module("rewrites").install()
    # There is no login, so a web page must not reach the server by pointing its own host name at 127.0.0.1.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])


def fail_interrupted_jobs() -> None:
    """Mark as failed the jobs that were running when the server last stopped, so that no client waits for ever."""
    error = BigQueryError("stopped", "The local warehouse stopped while this job was running")
    for project, job_id in database.fetch("SELECT project_id, job_id FROM emulator.jobs WHERE state <> 'DONE'"):
        job = store.load(project, job_id)
        store.save(runner._done(job, job.statistics, error))


def exit_with_parent() -> None:
    """Exit as soon as the parent process writes to standard input or closes it."""
    sys.stdin.read(1)
    # Committed data is safe in DuckDB's write-ahead log, and a normal exit would wait for running queries.
    os._exit(0)


def serve(listener: socket.socket) -> None:
    """Serve on the inherited socket, after telling the parent process that the server is ready."""
    threading.Thread(target=exit_with_parent, daemon=True).start()
    patch_emulator()
    fail_interrupted_jobs()
    print("ready", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=600)).run(sockets=[listener])


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
