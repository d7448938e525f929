"""The statements that write new rows into a table that exists: append, merge and insert-overwrite."""

from msgspec.structs import replace

from airflow_sqlx.graph.model import Incremental, Table, Target
from airflow_sqlx.planning import table_layout
from airflow_sqlx.planning.columns import Fields, Fitting
from airflow_sqlx.planning.plan import Phase, PlanError, stop_message
from airflow_sqlx.planning.rendering import render
from airflow_sqlx.planning.script import Write
from airflow_sqlx.planning.table_state import Field, TableState
from airflow_sqlx.sql.quoting import enclose, quote_name, quote_path, quote_string
from airflow_sqlx.sql.tokens import closed, tokenize

_NEW_ROWS = "sqlx_new_rows"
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
    return _with_dropped_columns(write, table.target, fit)


def replace_dates(table: Table, state: TableState, fit: Fitting, by: Fields) -> Write:
    """Return a write that replaces the rows whose values in the columns `by` are among the new rows'."""
    staging = [(Phase.PREPARE, _stage_new_rows(fit.query))]
    staging += [(Phase.CHECK, _stop_if_exact_times(each)) for each in by if each.type in ("DATETIME", "TIMESTAMP")]
    prepare, conditions = _among_new_rows([quote_name(field.name) for field in by])
    if len(by) > 1:
        # The lists of each column prune partitions, but allow combinations that no new row has.
        texts = ", ".join(f"CAST({quote_name(field.name)} AS {field.type}) AS c{n}" for n, field in enumerate(by))
        combination = f"TO_JSON_STRING(STRUCT({texts}))"
        prepare.append(f"DECLARE sqlx_combinations DEFAULT (ARRAY(SELECT DISTINCT {combination} FROM {_NEW_ROWS}))")
        conditions.append(f"{combination} IN UNNEST(sqlx_combinations)")
    statement = overwrite(table.target, _NEW_ROWS, fit.columns, conditions + table_layout.every_partition(state))
    write = Write(statement, leading=tuple(staging), prepare=tuple(prepare), tidy=(f"DROP TABLE {_NEW_ROWS}",))
    return _with_dropped_columns(write, table.target, fit)


def _stop_if_exact_times(field: Field) -> str:
    """Return a statement that fails if a column holds each row's own time, and not that of its day or its load."""
    column = quote_name(field.name)
    message = (
        f"nothing was written. `reloads` replaces it by {field.name!r}, which holds times to the second. A row whose "
        "time has changed would stay beside its new version. Name a column that holds only the day, or the hour."
    )
    exact = f"COUNT(DISTINCT {column}) > 1 AND LOGICAL_OR(MOD(UNIX_MICROS(CAST({column} AS TIMESTAMP)), 60000000) != 0)"
    return f"SELECT IF({exact}, ERROR({quote_string(stop_message(message))}), NULL) AS sqlx_checked FROM {_NEW_ROWS}"


def rows_out_of_reach(incremental: Incremental, state: TableState) -> list[str] | None:
    """Return the conditions on the table's rows that a write adds to and never replaces, or None if there are none."""
    if incremental.strategy == "append":
        return []
    limits = [limit for limit in _own_limits(incremental, state) if "DATAFORM_SOURCE" not in limit.upper()]
    keys = incremental.unique_key if incremental.strategy == "merge" else ()
    reach = [*(f"{_DESTINATION}{quote_path(key)} IS NOT NULL" for key in keys), *limits]
    return [f"NOT IFNULL({' AND '.join(reach)}, FALSE)"] if reach else None


def _with_dropped_columns(write: Write, target: Target, fit: Fitting) -> Write:
    # Columns go last, so that a write that fails has cost nothing.
    drops = ", ".join(f"DROP COLUMN IF EXISTS {quote_name(column)}" for column in fit.dropped)
    tidy = (f"ALTER TABLE {quote_name(target)} {drops}",) if drops else ()
    return replace(write, tidy=tidy + write.tidy)


def _stage_new_rows(query: str) -> str:
    return f"CREATE TEMP TABLE {_NEW_ROWS} AS\n{query}"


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
    prepare, conditions = _among_new_rows(expressions)
    statement = overwrite(table.target, _NEW_ROWS, fit.columns, conditions + _limits(incremental, state))
    return Write(statement, prepare=(_stage_new_rows(fit.query), *prepare), tidy=(f"DROP TABLE {_NEW_ROWS}",))


def _among_new_rows(expressions: list[str]) -> tuple[list[str], list[str]]:
    """Return variables with the new rows' values of each expression, and the conditions that a row has one of them."""
    prepare, conditions = [], []
    for number, value in enumerate(expressions, start=1):
        # BigQuery prunes partitions by a variable, but not by a subquery.
        found, null_found = f"sqlx_partitions_{number}", f"sqlx_null_partition_{number}"
        distinct = f"SELECT DISTINCT {value} FROM {_NEW_ROWS} WHERE {value} IS NOT NULL"
        prepare.append(f"DECLARE {found} DEFAULT (ARRAY({distinct}))")
        prepare.append(f"DECLARE {null_found} DEFAULT (EXISTS(SELECT 1 FROM {_NEW_ROWS} WHERE {value} IS NULL))")
        conditions.append(
            f"({value} IN UNNEST({found}) OR ({null_found} AND {table_layout.partitioned_column(value)} IS NULL))"
        )
    return prepare, conditions


def _limits(incremental: Incremental, state: TableState) -> list[str]:
    """Return the conditions on the rows of the table that a merge may touch."""
    filtered = tokenize(incremental.update_partition_filter)
    return ([] if filtered else table_layout.every_partition(state, _DESTINATION)) + _own_limits(incremental, state)


def _own_limits(incremental: Incremental, state: TableState) -> list[str]:
    limits = [enclose(predicate) for predicate in incremental.predicates if tokenize(predicate)]
    if tokenize(incremental.update_partition_filter):
        return [enclose(_of_destination(incremental.update_partition_filter, state)), *limits]
    return limits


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
