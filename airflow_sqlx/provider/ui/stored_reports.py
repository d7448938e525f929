"""Reads the `report` XComs of a run in one query, where Airflow's API would take a request for each task."""

import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from airflow_sqlx.provider.compat.xcom_store import XComRow, load_from_backend, read_xcoms
from airflow_sqlx.provider.operators.skipping import REPORT_KEY
from airflow_sqlx.warehouse.report import JobReference

log = logging.getLogger(__name__)

_ERROR_LENGTH = 300
_BACKEND_THREADS = 16
_UNREADABLE = "The API server cannot read this report from the XCom backend. The task's log has the same facts."


class Summary(msgspec.Struct, frozen=True, omit_defaults=True):
    """A report without its SQL. A task that failed early has only the error."""

    error: str
    mode: str = ""
    reason: str = ""
    rows_written: int | None = None
    failing_rows: int | None = None
    bytes_billed: int | None = None
    seconds: float | None = None
    unreadable: bool = False


class Details(Summary, frozen=True):
    sql: str = ""
    job: JobReference | None = None


_Shape = TypeVar("_Shape", bound=Summary)


def read_summaries(dag_id: str, run_id: str) -> dict[str, Summary]:
    summaries = {}
    in_backend = []
    for stored in read_xcoms(dag_id, run_id, REPORT_KEY):
        if summary := _as(Summary, stored.value):
            summaries[stored.task_id] = _shortened(summary)
        else:
            in_backend.append(stored)
    with ThreadPoolExecutor(_BACKEND_THREADS) as pool:
        fetched = pool.map(_summary_from_backend, in_backend)
        return summaries | {stored.task_id: summary for stored, summary in zip(in_backend, fetched, strict=True)}


def read_details(dag_id: str, run_id: str, task_id: str) -> Details | None:
    if not (found := list(read_xcoms(dag_id, run_id, REPORT_KEY, task_id))):
        return None
    try:
        return _as(Details, found[0].value) or _fetch(Details, found[0])
    except Exception as error:  # A backend can raise anything.
        return _unreadable(Details, found[0], error)


def _as(shape: type[_Shape], value: Any) -> _Shape | None:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError:
        return None


def _summary_from_backend(stored: XComRow) -> Summary:
    try:
        return _remembered_summary(stored.task_id, stored.timestamp, msgspec.json.encode(stored.value))
    except Exception as error:  # A backend can raise anything.
        return _unreadable(Summary, stored, error)


@lru_cache(maxsize=20_000)
def _remembered_summary(task_id: str, timestamp: datetime, reference: bytes) -> Summary:
    return _shortened(_fetch(Summary, XComRow(task_id, timestamp, msgspec.json.decode(reference))))


def _fetch(shape: type[_Shape], stored: XComRow) -> _Shape:
    return msgspec.convert(load_from_backend(stored), shape)


def _unreadable(shape: type[_Shape], stored: XComRow, error: Exception) -> _Shape:
    log.warning("Cannot read the report of %s from the XCom backend: %r", stored.task_id, error)
    return shape(error="", reason=_UNREADABLE, unreadable=True)


def _shortened(summary: Summary) -> Summary:
    if len(summary.error) <= _ERROR_LENGTH:
        return summary
    return msgspec.structs.replace(summary, error=summary.error[:_ERROR_LENGTH] + "…")
