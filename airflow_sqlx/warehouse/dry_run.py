"""A dry run: BigQuery checks what it can of an action's SQL, and nothing is written."""

import re

from airflow_sqlx.planning.modes import Runnable
from airflow_sqlx.planning.plan import Mode, Plan
from airflow_sqlx.warehouse.jobs import Request
from airflow_sqlx.warehouse.lookups import Refused
from airflow_sqlx.warehouse.rest import ApiError
from airflow_sqlx.warehouse.site import Site


def dry_run(action: Runnable, plan: Plan, site: Site) -> str:
    """What BigQuery made of the SQL, in words."""
    sql = plan.probe_sql if plan.probe_sql and _stops_before_query(plan, site) else plan.sql
    if not sql:
        return "there is nothing to validate"
    try:
        site.jobs.dry_run(Request(sql, reservation=action.reservation), site.location)
    except ApiError as error:
        if _made_by_a_real_run(action, error.message):
            return f"not validated, since it needs what a real run would make first ({error.message})"
        raise Refused.if_about_sql(error, sql) from error
    return "BigQuery found no fault in a dry run"


def _stops_before_query(plan: Plan, site: Site) -> bool:
    """A dry run ends at a script's first DDL, and fails at a dataset or a column that a real run would add."""
    prepares = plan.write_lines is not None and plan.write_lines.first != plan.write_lines.write
    return prepares or plan.mode is Mode.ASSERTION or plan.schema is not None or site.lacks_dataset


def _made_by_a_real_run(action: Runnable, message: str) -> bool:
    if "not found" not in message.lower():
        return False
    names = (
        f"{target.dataset}{table}"
        for target in (action.target, *action.dependencies)
        for table in ("", f".{target.name}")
    )
    return any(re.search(rf"[:.`]{re.escape(name)}(?![\w.-])", message) for name in names)
