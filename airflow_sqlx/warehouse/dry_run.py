"""A dry run: BigQuery checks what it can of an action's SQL, and nothing is written."""

import re

from airflow_sqlx.planning.modes import Runnable
from airflow_sqlx.planning.plan import Mode, Phase, Plan
from airflow_sqlx.warehouse.jobs import Jobs, Request
from airflow_sqlx.warehouse.lookups import SqlRefused
from airflow_sqlx.warehouse.rest import ApiError
from airflow_sqlx.warehouse.tables import TargetTable


def dry_run(action: Runnable, plan: Plan, table: TargetTable, jobs: Jobs) -> str:
    """Have BigQuery validate the plan's SQL, and return its verdict in words."""
    sql = plan.probe_sql if plan.probe_sql and _stops_before_query(plan, table) else plan.sql
    if not sql:
        return "there is nothing to validate"
    try:
        jobs.dry_run(Request(sql, reservation=action.reservation), table.location)
    except ApiError as error:
        if _made_by_a_real_run(action, error.message):
            return f"not validated, since it needs what a real run would make first ({error.message})"
        raise SqlRefused.if_about_sql(error, sql) from error
    return "BigQuery found no error in a dry run"


def _stops_before_query(plan: Plan, table: TargetTable) -> bool:
    """Return whether a dry run would miss the query: it ends at the first DDL, and adds no dataset or column."""
    return plan.has(Phase.PREPARE) or plan.mode is Mode.ASSERTION or plan.schema is not None or table.lacks_dataset


def _made_by_a_real_run(action: Runnable, message: str) -> bool:
    if "not found" not in message.lower():
        return False
    names = (
        f"{target.dataset}{table}"
        for target in (action.target, *action.dependencies)
        for table in ("", f".{target.name}")
    )
    return any(re.search(rf"[:.`]{re.escape(name)}(?![\w.-])", message) for name in names)
