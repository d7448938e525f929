"""Makes the emulator's dry run check what BigQuery's does: temporary functions, and columns of clashing types.

DuckDB would cast one of two such columns, and fail only on a row. Like `server.py`, which loads it, this runs in the
emulator's environment.
"""

from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from local_bigquery.errors import BigQueryError, position
from local_bigquery.jobs import query
from local_bigquery.sql.rules import NODE_RULES, STATEMENT_RULES, typing
from sqlglot import exp
from sqlglot.errors import SqlglotError

is_dry_run = ContextVar("is_dry_run", default=False)
FAMILIES = [*typing.FAMILIES, typing.TEMPORAL]


def execute(cursor: Any, project: str, job_id: str, config: Any, dry_run: bool, *rest: Any) -> Any:
    """Run a job. A dry run of a query that starts with temporary functions defines them first."""
    isolated, context, statements = rest
    if dry_run and (functions := [each for each in statements if each.kind == "TEMP_FUNCTION"]):
        run_job(cursor, project, job_id, config, False, isolated, context, functions)
        statements = [each for each in statements if each.kind != "TEMP_FUNCTION"]
    token = is_dry_run.set(dry_run)
    try:
        return run_job(cursor, project, job_id, config, dry_run, isolated, context, statements)
    finally:
        is_dry_run.reset(token)


def branches(node: Any) -> list[list[Any]]:
    """Return the columns of each SELECT of a union."""
    node = node.unnest()
    if isinstance(node, exp.SetOperation):
        return [] if node.args.get("by_name") else branches(node.this) + branches(node.expression)
    return [[each.unalias() for each in node.selects]] if isinstance(node, exp.Select) and not node.is_star else []


def refuse_clashing_columns(node: Any, context: Any) -> Any:
    """Refuse a comparison or a union of columns that have no common type. Only a column's type is sure enough."""
    if not is_dry_run.get():
        return node
    if operator := typing.COMPARISONS.get(type(node)):
        groups, message = [(node.this, node.expression)], f"No matching signature for operator {operator} for argument"
    elif isinstance(node, exp.SetOperation):
        groups, message = list(zip(*branches(node), strict=False)), "A column of the set operation has incompatible"
    else:
        return node
    for group in groups:
        columns: list[Any] = [each for each in group if isinstance(each, exp.Column) and each.type]
        by_family = {n: each for each in columns for n, family in enumerate(FAMILIES) if each.type.this in family}
        if len(by_family) > 1:
            types = ", ".join(each.type.sql(dialect="bigquery") for each in by_family.values())
            place = f" at [{position(columns[-1].this)}]" if "line" in columns[-1].this.meta else ""
            raise BigQueryError("invalidQuery", f"{message} types: {types}{place}")
    return node


def refuse_clashing_keys(tree: Any, context: Any) -> Any:
    """Refuse a join USING columns that have no common type."""
    keys = {key.name.lower(): key for join in tree.find_all(exp.Join) for key in join.args.get("using") or ()}
    if keys and is_dry_run.get():
        # Typing a copy also spells each USING out as comparisons. It fails for SQL that sqlglot cannot follow.
        with suppress(SqlglotError):
            for equal in typing._typed(tree, typing._schema(tree), False).find_all(exp.EQ):
                if isinstance(equal.expression, exp.Column) and (key := keys.get(equal.expression.name.lower())):
                    equal.expression.this.meta.update(key.meta | equal.expression.this.meta)
                    refuse_clashing_columns(equal, context)
    return tree


run_job, query._execute = query._execute, execute
NODE_RULES.insert(0, refuse_clashing_columns)
STATEMENT_RULES.append(refuse_clashing_keys)
