"""Makes a backfill rebuild each table once, and holds later runs back until that rebuild has committed."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.graph.model import Table
from airflow_sqlx.planning.plan import Mode
from airflow_sqlx.provider.compat.run_conf import BackfillPlace
from airflow_sqlx.provider.operators.run_plan import PlannedStep
from airflow_sqlx.warehouse.job_options import RunIdentity

if TYPE_CHECKING:
    from airflow_sqlx.warehouse.session import Warehouse


def backfill_mode(
    warehouse: "Warehouse", table: Table, step: PlannedStep, place: BackfillPlace, identity: RunIdentity
) -> Mode | None:
    """REBUILD or INCREMENTAL, or nothing where this run must leave the table alone."""
    must_rebuild = step.refresh and not table.protected
    if not (must_rebuild or step.built_once):
        return Mode.INCREMENTAL
    first_run = replace(identity, run_id=place.first_run_id, run_key=place.first_run_key)
    first_write = warehouse.committed(table, first_run)
    if first_write is None and must_rebuild:
        if place.may_rebuild:
            return Mode.REBUILD
        raise SqlxError(
            f"Nothing was written to {table.target}: this backfill rebuilds it in its first run, {place.first_run_id}, "
            "and BigQuery has no record that the rebuild committed. Fix and clear the task there, then clear this one."
        )
    # The first run goes on even so: its retry may have a post-operation or the descriptions left to do.
    holds_every_date = step.built_once and first_write in (Mode.CREATE, Mode.REBUILD) and identity != first_run
    return None if holds_every_date else Mode.INCREMENTAL
