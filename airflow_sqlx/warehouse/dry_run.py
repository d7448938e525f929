"""A dry run: BigQuery checks what it can of an action's SQL, and nothing is written."""

import re

from airflow_sqlx.planning.modes import Runnable
from airflow_sqlx.planning.plan import Mode, Phase, Plan
from airflow_sqlx.planning.script import disassemble
from airflow_sqlx.sql.statements import Statement
from airflow_sqlx.warehouse.jobs import Jobs, Request
from airflow_sqlx.warehouse.lookups import SqlRefused
from airflow_sqlx.warehouse.rest import ApiError
from airflow_sqlx.warehouse.tables import TargetTable


def dry_run(action: Runnable, plan: Plan, table: TargetTable, jobs: Jobs) -> str:
    """Have BigQuery validate the plan's SQL, and return its verdict in words."""
    scripts = [plan.sql, *plan.later]
    if plan.probe_sql and _stops_before_query(plan, table):
        scripts = [plan.probe_sql]
    if not scripts[0]:
        return "there is nothing to validate"
    for index, sql in enumerate(scripts):
        try:
            jobs.dry_run(Request(sql, reservation=action.reservation), table.location)
        except ApiError as error:
            if _made_by_a_real_run(action, error.message):
                return f"not validated, since it needs what a real run would make first ({error.message})"
            raise SqlRefused.if_about_sql(error, sql) from error
        statements = disassemble(sql)
        stop = next((each for each in statements if _ends_dry_run(each)), None)
        if stop and (stop is not statements[-1] or stop.compound or scripts[index + 1 :]):
            first_words = " ".join(stop.code.split())[:60]
            return f"validated only in part, since BigQuery's dry run stops at: {first_words}"
    return "BigQuery found no error in a dry run"


def _ends_dry_run(statement: Statement) -> bool:
    """Return whether BigQuery checks only the syntax of what follows: after DDL, a call or a condition."""
    (first, *_) = (token.word for token in statement.tokens)
    is_function = any(token.word == "FUNCTION" for token in statement.tokens[:5]) and not statement.persists
    return statement.compound or (first in ("CREATE", "ALTER", "DROP", "EXECUTE") and not is_function)


def _stops_before_query(plan: Plan, table: TargetTable) -> bool:
    """Return whether a dry run would miss the query: it ends at the first DDL, and adds no dataset or column."""
    before = (each for each in disassemble(plan.sql) if plan.phase_at(each.first_line) is Phase.BEFORE)
    if any(each.persists and _ends_dry_run(each) for each in before):
        return False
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
