"""Works out the refreshing backfill that a run belongs to, from what its version of Airflow tells a task."""

import logging
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from airflow_sqlx.planning.dates import holds
from airflow_sqlx.planning.load import Backfill
from airflow_sqlx.planning.table_record import digest
from airflow_sqlx.provider.compat.task_view import BackfillCommand
from airflow_sqlx.provider.operators.plan import PLAN_KEY, SqlxPlanOperator
from airflow_sqlx.provider.operators.task_run import TaskRun
from airflow_sqlx.provider.operators.waiting import Turns
from airflow_sqlx.runs.backfill import BackfillRun, backfill_of_range, join_backfill
from airflow_sqlx.runs.run_plan import RunPlan
from airflow_sqlx.warehouse.shared_state import Dataset

if TYPE_CHECKING:
    from airflow_sqlx.warehouse.session import Warehouse

log = logging.getLogger(__name__)


def refreshing_backfill(
    run: TaskRun,
    plan: SqlxPlanOperator,
    refreshed: Collection[str],
    turns: Turns,
    warehouse: "Warehouse",
    dataset: Dataset,
) -> Backfill:
    """Return the backfill of a run that refreshes these tasks' tables, and that holds its lock in `dataset`."""
    if command := run.airflow.backfill_command():
        return _continued(run, plan, command) or _new(run, command, refreshed)
    if run.airflow.knows_backfills:
        log.warning(
            "This run has the conf of an earlier backfill, so its tables are not rebuilt. A new backfill would."
        )
        return Backfill()
    dag_run = run.dag_run
    moment, started = int(dag_run.logical_date.timestamp()), int(dag_run.start_date.timestamp() * 1000)
    return join_backfill(
        warehouse.shared_states,
        dataset,
        BackfillRun(moment, run.request(plan.prefix), dag_run.clear_number or 0, started),
        partial(turns.other_backfill_runs, plan.prefix, refreshed),
        run.schedule,
        count_runs=turns.count_runs,
        drop_other_dates=run.parameters.drop_other_dates,
    )


def _continued(run: TaskRun, plan: SqlxPlanOperator, command: BackfillCommand) -> Backfill | None:
    """Return the earlier backfill that stopped short of this run, if the command is given again to finish it."""
    stored = command.earlier_xcom(plan.task_id, PLAN_KEY)
    facts = RunPlan.decode(stored).facts if stored else None
    if not (facts and facts.backfill and facts.request == run.request(plan.prefix)):
        return None
    moment = int(run.dag_run.logical_date.timestamp())
    if not holds(facts.backfill.periods, [(moment, moment)]):
        return None
    log.info("This command goes on with an earlier backfill. To rebuild its tables again, add --reset-dagruns.")
    return facts.backfill


def _new(run: TaskRun, command: BackfillCommand, refreshed: Collection[str]) -> Backfill:
    passed_over = command.passed_over(refreshed) - {run.dag_run.logical_date}
    return backfill_of_range(
        digest(run.ti.dag_id, command.started),
        int(command.started.timestamp() * 1000),
        [int(date.timestamp()) for date in command.dates],
        {int(date.timestamp()) for date in passed_over},
        run.schedule,
        drop_other_dates=run.parameters.drop_other_dates,
    )
