"""The statements that write new rows into a table that exists: append, merge and insert-overwrite."""

from msgspec.structs import replace

from airflow_sqlx.graph.model import Incremental, Table, Target
from airflow_sqlx.planning import table_layout
from airflow_sqlx.planning.columns import Fitting
from airflow_sqlx.planning.plan import PlanError
from airflow_sqlx.planning.rendering import render
from airflow_sqlx.planning.script import Write
from airflow_sqlx.planning.table_state import TableState
from airflow_sqlx.sql.quoting import enclose, quote_name, quote_path
from airflow_sqlx.sql.tokens import closed, tokenize

NEW_ROWS = "sqlx_new_rows"
_DESTINATION = "DATAFORM_DEST."
# Filters written for older versions of Dataform name the sides of a merge so.
_OLD_ALIASES = {"T": "DATAFORM_DEST", "S": "DATAFORM_SOURCE"}


def new_rows(incremental: Incremental, query: str) -> str:
    """Return the query with `incremental_where` applied."""
    if not tokenize(incremental.where.text):
        return query
    return f"SELECT * FROM (\n{query}\n) AS subquery\nWHERE {incremental.where.text.strip()}"


def write_incrementally(table: Table, incremental: Incremental, state: TableState, fit: Fitting) -> Write:
    """Return the statements of the table's strategy."""
    if incremental.strategy == "append":
        write = Write(render("insert", target=table.target, columns=fit.columns, query=fit.query))
    elif incremental.strategy == "merge":
        write = _merge(table.target, incremental, state, fit)
    else:
        write = _overwrite_partitions(table, incremental, state, fit)
    # Columns go last, so that a write that fails has cost nothing.
    drops = ", ".join(f"DROP COLUMN IF EXISTS {quote_name(column)}" for column in fit.dropped)
    tidy = (f"ALTER TABLE {quote_name(table.target)} {drops}",) if drops else ()
    iceberg = state.biglake_configuration is not None
    return replace(write, tidy=tidy + write.tidy, transactional=not iceberg)


def stage_new_rows(query: str) -> str:
    """Return the statement that runs the query into a temporary table."""
    return f"CREATE TEMP TABLE {NEW_ROWS} AS\n{query}"


def overwrite(target: Target, source: str, columns: list[str], conditions: list[str]) -> str:
    """Return one atomic statement that deletes the rows that meet the conditions and inserts the source's."""
    return render("overwrite", target=target, source=source, columns=columns, conditions=conditions)


def _merge(target: Target, incremental: Incremental, state: TableState, fit: Fitting) -> Write:
    keys = [quote_path(key) for key in incremental.unique_key]
    conditions = [f"{_DESTINATION}{key} = DATAFORM_SOURCE.{key}" for key in keys] + _limits(incremental, state)
    return Write(render("merge", target=target, query=fit.query, conditions=conditions, columns=fit.columns))


def _overwrite_partitions(table: Table, incremental: Incremental, state: TableState, fit: Fitting) -> Write:
    if not table.storage.partition_by:
        raise PlanError("insert-overwrite needs `bigquery.partitionBy`")
    expressions = [closed(table.storage.partition_by)]
    # Until a rebuild, a row goes only if the config's partitioning and the table's both say that it is replaced.
    if not table_layout.same_partitioning(table.storage, state) and (
        actual := table_layout.partition_expression(state)
    ):
        expressions.append(actual)
    prepare, conditions = [stage_new_rows(fit.query)], []
    for number, partition in enumerate(expressions, start=1):
        # BigQuery prunes partitions by a variable, but not by a subquery.
        found, null_found = f"sqlx_partitions_{number}", f"sqlx_null_partition_{number}"
        distinct = f"SELECT DISTINCT {partition} FROM {NEW_ROWS} WHERE {partition} IS NOT NULL"
        prepare.append(f"DECLARE {found} DEFAULT (ARRAY({distinct}))")
        prepare.append(f"DECLARE {null_found} DEFAULT (EXISTS(SELECT 1 FROM {NEW_ROWS} WHERE {partition} IS NULL))")
        conditions.append(f"({partition} IN UNNEST({found}) OR ({null_found} AND {partition} IS NULL))")
    statement = overwrite(table.target, NEW_ROWS, fit.columns, conditions + _limits(incremental, state))
    return Write(statement, prepare=tuple(prepare), tidy=(f"DROP TABLE {NEW_ROWS}",))


def _limits(incremental: Incremental, state: TableState) -> list[str]:
    """Return the conditions on the rows of the table that a merge may touch."""
    limits = [enclose(predicate) for predicate in incremental.predicates if tokenize(predicate)]
    if tokenize(incremental.update_partition_filter):
        return [enclose(_of_destination(incremental.update_partition_filter, state)), *limits]
    return table_layout.every_partition(state, _DESTINATION) + limits


def _of_destination(condition: str, state: TableState) -> str:
    """Return the condition with the table's alias before each of the table's columns outside subqueries."""
    from sqlglot import exp, parse_one
    from sqlglot.errors import SqlglotError

    try:
        tree = parse_one(condition, dialect="bigquery")
    except SqlglotError:
        # BigQuery will refuse a bare column as ambiguous, and has the better message for a syntax error.
        return condition
    columns = {field.key for field in state.schema.fields} | {"_partitiontime", "_partitiondate"}
    paths = [column.parts for column in tree.find_all(exp.Column) if not column.find_ancestor(exp.Select)]
    for head, *rest in sorted(paths, key=lambda parts: -parts[0].meta["start"]):
        start, end = head.meta["start"], head.meta["end"] + 1
        if head.name.lower() in columns:
            condition = condition[:start] + _DESTINATION + condition[start:]
        elif rest and head.name.upper() in _OLD_ALIASES:
            condition = condition[:start] + _OLD_ALIASES[head.name.upper()] + condition[end:]
    return condition
