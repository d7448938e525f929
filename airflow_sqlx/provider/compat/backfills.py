"""Backfills, for the page: how this version of Airflow starts one, and which runs belong to it."""

import json
import shlex
from datetime import datetime
from typing import Any, NamedTuple

from airflow import __version__
from airflow.models import DagRun
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_sqlx.provider.compat.database import RUN_DATE
from airflow_sqlx.provider.compat.version import IS_AIRFLOW_2

# The key under which the page names a backfill in its conf. A conf of its own tells tasks that the backfill is new.
NAME_KEY = "_backfill"
# And how many dates it has: Airflow 2 creates their runs a few at a time.
COUNT_KEY = "_backfill_dates"
# These versions reprocess a run with the conf that it had before.
KEEPS_OLD_CONF = __version__ in ("3.2.0", "3.2.1")
# Airflow 2 pickles a conf, so finding a backfill's runs means reading them all.
_RUNS_SEARCHED = 5000


class BackfillRequest(NamedTuple):
    """A backfill to start."""

    dag_id: str
    first: datetime
    last: datetime
    conf: dict[str, Any]
    reprocess: bool
    backwards: bool
    max_active_runs: int

    def body(self) -> dict[str, Any]:
        """Return the body for Airflow 3's REST API."""
        return {
            "dag_id": self.dag_id,
            "from_date": self.first,
            "to_date": self.last,
            "dag_run_conf": self.conf,
            "reprocess_behavior": "completed" if self.reprocess else "none",
            "run_backwards": self.backwards,
            "max_active_runs": self.max_active_runs,
            # The version that was previewed, whatever the DAG's default.
            "run_on_latest_version": True,
        }

    def command(self) -> str:
        """Return the command for Airflow 2, whose API has no backfills."""
        words = ["airflow", "dags", "backfill", self.dag_id, "-s", self.first.isoformat(), "-e", self.last.isoformat()]
        words += ["--reset-dagruns", "--yes"] if self.reprocess else []
        words += ["--run-backwards"] if self.backwards else []
        return shlex.join([*words, "--conf", json.dumps(self.conf)])


class BackfillRow(NamedTuple):
    """A backfill that has started."""

    id: str
    # Empty unless the page started it.
    name: str
    # Its range, which only Airflow 3 records.
    first: datetime | None = None
    last: datetime | None = None
    active: bool = False
    paused: bool = False


class DateRow(NamedTuple):
    """One date of a backfill. It has no run if Airflow passed over it, or if its run has been deleted."""

    logical_date: datetime
    run_id: str | None
    state: str | None
    ended: datetime | None
    # A later backfill has reprocessed the run.
    superseded: bool = False
    passed_over: bool = False


def read_backfills(dag_id: str, limit: int) -> list[BackfillRow]:
    """Return a DAG's latest backfills, newest first. On Airflow 2, only those whose command the page gave."""
    if IS_AIRFLOW_2:
        return [BackfillRow(name, name) for name in sorted(_dates_by_name(dag_id), reverse=True)[:limit]]
    from airflow.models.backfill import Backfill

    query = select(Backfill).filter_by(dag_id=dag_id).order_by(Backfill.id.desc()).limit(limit)
    with create_session() as session:
        return [
            BackfillRow(
                str(row.id),
                _name_in(row.dag_run_conf),
                row.from_date,
                row.to_date,
                not row.completed_at,
                bool(row.is_paused),
            )
            for row in session.scalars(query)
        ]


def read_backfill_dates(dag_id: str, backfill_id: str) -> list[DateRow]:
    """Return the dates of one of a DAG's backfills, earliest first."""
    if IS_AIRFLOW_2:
        return sorted(_dates_by_name(dag_id).get(backfill_id, []))
    from airflow.models.backfill import Backfill, BackfillDagRun

    if not backfill_id.isdecimal():
        return []
    query = (
        select(
            BackfillDagRun.logical_date,
            DagRun.run_id,
            DagRun.state,
            DagRun.end_date,
            DagRun.backfill_id != Backfill.id,
            BackfillDagRun.exception_reason.is_not(None),
        )
        .join(Backfill, Backfill.id == BackfillDagRun.backfill_id)
        .outerjoin(DagRun, DagRun.id == BackfillDagRun.dag_run_id)
        .where(Backfill.dag_id == dag_id, Backfill.id == int(backfill_id), BackfillDagRun.logical_date.is_not(None))
        .order_by(BackfillDagRun.logical_date)
    )
    with create_session() as session:
        return list(map(DateRow._make, session.execute(query)))


def _dates_by_name(dag_id: str) -> dict[str, list[DateRow]]:
    query = select(DagRun.conf, RUN_DATE, DagRun.run_id, DagRun.state, DagRun.end_date)
    dates: dict[str, list[DateRow]] = {}
    with create_session() as session:
        newest = query.filter_by(dag_id=dag_id).order_by(DagRun.updated_at.desc()).limit(_RUNS_SEARCHED)
        for conf, date, run_id, state, ended in session.execute(newest):
            if name := _name_in(conf):
                dates.setdefault(name, []).append(DateRow(date, run_id, state, ended))
    return dates


def _name_in(conf: dict[str, Any] | None) -> str:
    return str((conf or {}).get(NAME_KEY, ""))
