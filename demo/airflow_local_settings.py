"""Makes SQLite's writers take turns. Airflow loads this from the demo's `config` folder, in each of its processes.

A backfill opens a savepoint, reads, and then writes. SQLite refuses that at once if another process is writing, and
Airflow then deletes the runs that it was reprocessing. A transaction that takes the write lock first waits for it.
"""

from typing import Any

from sqlalchemy import Engine, event

__all__: list[str] = []

_BUSY_MILLISECONDS = 120_000


@event.listens_for(Engine, "connect")
def _wait_for_locks(connection: Any, _: Any) -> None:
    cursor = connection.cursor()
    cursor.execute(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}")
    # Readers and the writer then never block each other.
    cursor.execute("PRAGMA journal_mode = WAL")
    cursor.close()


@event.listens_for(Engine, "savepoint")
def _lock_before_reading(connection: Any, _: Any) -> None:
    if not connection.connection.driver_connection.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
