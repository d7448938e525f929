"""Keeps a rebuild from removing access controls, which BigQuery drops when it replaces a table.

Dataform does this with `preserveGovernanceControls`. Here it always applies.
"""

import re

from airflow_sqlx.graph.model import Table
from airflow_sqlx.planning import building, table_layout
from airflow_sqlx.planning.columns import Fields, compare, match, walk
from airflow_sqlx.planning.plan import PlanError
from airflow_sqlx.planning.script import Parts, Write
from airflow_sqlx.planning.strategies import overwrite
from airflow_sqlx.planning.table_state import TableState
from airflow_sqlx.sql.tokens import without_comments

_CREATED_POLICY = re.compile(
    r"CREATE\s+(?:OR\s+REPLACE\s+)?ROW\s+ACCESS\s+POLICY\s+(?:IF\s+NOT\s+EXISTS\s+)?`?(\w+)", re.IGNORECASE
)


def controls_at_risk(table: Table, parts: Parts, state: TableState, row_policies: list[str]) -> list[str]:
    """Return a description of each access control on the table that the action would not recreate."""
    tagged = {tuple(part.lower() for part in column.path) for column in table.columns if column.policy_tags}
    script = "\n".join(without_comments(statement.text, keep_strings=True) for statement in parts.after)
    created = {name.lower() for name in _CREATED_POLICY.findall(script)}
    controls = [f"the row access policy {name}" for name in row_policies if name.lower() not in created]
    for path, field in walk(state.schema.fields):
        if field.policy_tags and path not in tagged:
            controls.append(f"the policy tag on {'.'.join(path)}")
        if field.has_data_policies:
            controls.append(f"the data policy on {'.'.join(path)}")
    return controls


def refill(table: Table, state: TableState, query: str, columns: Fields | None, controls: list[str]) -> Write:
    """Return a write that replaces the rows but keeps the table. Raise PlanError if that would not equal a rebuild."""
    if reason := _why_not_in_place(table, state, columns):
        raise PlanError(
            f"rebuilding it would remove {', '.join(controls)}, and its rows cannot be replaced in place because "
            f"{reason}. Have the action create them (`bigqueryPolicyTags` on a column, CREATE ROW ACCESS POLICY "
            "in post_operations), or remove them from the table."
        )
    every_row = table_layout.every_partition(state, "DATAFORM_DEST.")
    fitting = match(state.schema.fields, query, columns)
    return Write(overwrite(table.target, f"(\n{fitting.query}\n)", fitting.columns, every_row))


def _why_not_in_place(table: Table, state: TableState, columns: Fields | None) -> str:
    """Return why the rows cannot be replaced in place, or an empty string if they can."""
    if state.kind != "TABLE" or not building.replaceable(table, state):
        return "its type, partitioning or clustering changes"
    difference = str(compare(state.schema.fields, columns)) if columns is not None else ""
    return difference and f"its query {difference}"
