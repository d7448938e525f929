"""Reads XComs outside a task: from the metadata database, and from a custom XCom backend."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_sqlx.provider.compat.version import IS_AIRFLOW_2

if TYPE_CHECKING or not IS_AIRFLOW_2:
    from airflow.models.xcom import XComModel
    from airflow.sdk.execution_time.xcom import XCom
else:
    from airflow.models.xcom import BaseXCom as XComModel
    from airflow.models.xcom import XCom

# Airflow 2 stores bytes, which its model converts.
_BYTES: Any = XComModel


class XComRow(NamedTuple):
    """An XCom as the database holds it."""

    task_id: str
    timestamp: datetime
    # With a custom backend, only a reference to the value. Backends read this attribute by name.
    value: Any


def read_xcoms(
    dag_id: str, run_id: str, key: str, task_id: str | None = None, *, numbered: bool = False
) -> Iterator[XComRow]:
    """Yield a run's XComs with this key, from a single query. With `task_id`, yield only that task's.

    With `numbered`, yield those whose keys go on from `key`, the oldest first.
    """
    with create_session() as session:
        of_run: Any = {"dag_ids": dag_id, "run_id": run_id, "task_ids": task_id, "key": None if numbered else key}
        if IS_AIRFLOW_2:
            of_run["session"] = session
        xcoms = XComModel.get_many(**of_run).order_by(None).subquery()
        # In batches, so that a large run's values are never all in memory.
        query = select(xcoms.c.task_id, xcoms.c.timestamp, xcoms.c.value).execution_options(yield_per=500)
        if numbered:
            query = query.where(xcoms.c.key.startswith(key, autoescape=True)).order_by(xcoms.c.timestamp)
        for row in map(XComRow._make, session.execute(query)):
            yield row._replace(value=_BYTES.deserialize_value(row)) if IS_AIRFLOW_2 else row


def load_from_backend(row: XComRow) -> Any:
    """Return the value that a row refers to, from the configured XCom backend. A backend can raise any exception."""
    if IS_AIRFLOW_2:
        row = row._replace(value=_BYTES.serialize_value(row.value))
    # Airflow 3.4 added `load_value`, and a backend written for it may have no `deserialize_value`.
    return XCom.load_value(row.value) if hasattr(XCom, "load_value") else XCom.deserialize_value(row)
