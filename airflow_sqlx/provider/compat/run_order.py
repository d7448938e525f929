"""Gives each run its place among the others. This is the only module that writes to Airflow's own rows.

It works inside the scheduler's transaction, so a run never starts without its stamp.
"""

import logging
from collections.abc import Iterable

from airflow.models import DagRun, TaskInstance
from airflow.models.backfill import Backfill, BackfillDagRun
from airflow.models.dagbundle import DagBundleModel
from airflow.models.serialized_dag import SerializedDagModel
from airflow.utils.state import DagRunState, TaskInstanceState
from msgspec.structs import replace
from sqlalchemy import func, select, update
from sqlalchemy.orm import Session, object_session

from airflow_sqlx.provider.compat.run_conf import REFRESH_PARAMETERS, BackfillPlace, Stamp, read_stamp
from airflow_sqlx.provider.compat.serialized_dag import manifests_in
from airflow_sqlx.provider.dags.manifest import Manifest

log = logging.getLogger(__name__)


def stamp_run(run: DagRun) -> None:
    session = object_session(run)
    if session is None or run.start_date is None:
        return
    # Schedulers take this one lock in turn, so that two runs which start together cannot both be first.
    session.execute(select(DagBundleModel.name).order_by(DagBundleModel.name).limit(1).with_for_update(key_share=True))
    # Brings in the runs that this scheduler started earlier in the same loop.
    session.flush()

    manifests = _manifests(session, run.dag_id)
    may_overlap = all(manifest.allow_overlapping_runs for manifest in manifests)
    place = None
    if backfill := run.backfill_id and session.get(Backfill, run.backfill_id):
        refresh = {key: value for key, value in (backfill.dag_run_conf or {}).items() if key in REFRESH_PARAMETERS}
        may_overlap = may_overlap and not any(refresh.values())
        members = _members(session, backfill)
        position = members.index(run)
        if not may_overlap:
            backfill.max_active_runs = 1
            if any(earlier.state == DagRunState.QUEUED for earlier in members[:position]):
                # Another scheduler holds the earlier run. This one would block it by waiting for it.
                run.state = DagRunState.QUEUED
                return
        may_rebuild = position == 0 and not any(later.state == DagRunState.SUCCESS for later in members[1:])
        dates = session.scalar(select(func.count()).where(BackfillDagRun.backfill_id == backfill.id)) or 0
        first = members[0]
        place = BackfillPlace(backfill.id, first.run_id, _run_key(first), may_rebuild, refresh, dates - len(members))

    ahead = _join_queue(session, run, manifests, may_overlap)
    run.conf = Stamp(run.run_id, run.start_date, _run_key(run), may_overlap, ahead, place).added_to(run.conf)


def _run_key(run: DagRun) -> str:
    # SQLite gives a deleted run's id to the next one. Airflow 3.1 has no `created_at`.
    created = getattr(run, "created_at", None) or run.run_after
    return f"{run.id}@{created.timestamp():.6f}"


def _members(session: Session, backfill: Backfill) -> list[DagRun]:
    """The runs that the backfill really made or reprocessed, in its order."""
    members = select(DagRun).join(BackfillDagRun, BackfillDagRun.dag_run_id == DagRun.id)
    return list(
        session.scalars(members.where(BackfillDagRun.backfill_id == backfill.id).order_by(BackfillDagRun.sort_ordinal))
    )


def _join_queue(
    session: Session, run: DagRun, manifests: list[Manifest], may_overlap: bool
) -> tuple[tuple[str, str], ...]:
    """Put `run` behind every running run that writes one of its tables, and return those."""
    shares_tables = {run.dag_id: True}
    ahead = []
    running = select(DagRun.id, DagRun.dag_id, DagRun.run_id, DagRun.conf).where(DagRun.state == DagRunState.RUNNING)
    for other in session.execute(running.where(DagRun.id != run.id).order_by(DagRun.id)).all():
        stamp = read_stamp(other.conf, other.run_id)
        if stamp and (run.dag_id, run.run_id) in stamp.ahead:
            # A cleared run goes to the back. If the other still waited for it, each would wait for ever.
            stamp = replace(stamp, ahead=tuple(entry for entry in stamp.ahead if entry != (run.dag_id, run.run_id)))
            session.execute(update(DagRun).where(DagRun.id == other.id).values(conf=stamp.added_to(other.conf)))
        if other.dag_id not in shares_tables and stamp:
            shares_tables[other.dag_id] = _write_one_table(manifests, _manifests(session, other.dag_id))
        if shares_tables.get(other.dag_id) and not (may_overlap and stamp and stamp.may_overlap):
            ahead.append((other.dag_id, other.run_id))
    return tuple(ahead)


def _manifests(session: Session, dag_id: str) -> list[Manifest]:
    stored = SerializedDagModel.get(dag_id, session=session)
    return manifests_in(stored.data) if stored and stored.data else []


def _write_one_table(ours: Iterable[Manifest], theirs: Iterable[Manifest]) -> bool:
    projects = {(n.target.dataset, n.target.name): n.target.project for m in ours for n in m.outline.values()}
    for target in (node.target for manifest in theirs for node in manifest.outline.values()):
        project = projects.get((target.dataset, target.name))
        # A project that is left to the connection could be any.
        if project is not None and (project == target.project or not project or not target.project):
            return True
    return False


def fail_if_tasks_vanished(run: DagRun, plan_task_ids: list[str]) -> None:
    """A half-copied project can still compile. Airflow then drops its missing tasks, and calls the run a success."""
    session = object_session(run)
    if session is None:
        return
    session.flush()
    in_run = (TaskInstance.dag_id == run.dag_id, TaskInstance.run_id == run.run_id)
    planned = select(func.min(TaskInstance.start_date)).where(*in_run, TaskInstance.task_id.in_(plan_task_ids))
    if (planned_at := session.scalar(planned)) is None:
        return
    removed = select(TaskInstance.task_id).where(
        *in_run,
        TaskInstance.state == TaskInstanceState.REMOVED,
        TaskInstance.updated_at > planned_at,
        TaskInstance.end_date.is_(None) | (TaskInstance.end_date < planned_at),
    )
    if vanished := sorted(session.scalars(removed)):
        run.state = DagRunState.FAILED
        run.note = (
            f"{len(vanished)} planned tasks left the DAG before they ran, such as `{vanished[0]}`. "
            "If the project was being copied, clear this run now that it is whole."
        )
        log.warning("Failed run %s of %s: %s", run.run_id, run.dag_id, run.note)
