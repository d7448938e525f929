"""Reads what a comparison of rows needs to know about a query: its load times, and how it reads its own table.

This imports sqlglot, so only a write that compares pays for it. SQL that it cannot parse has no load times, and
that errs on the safe side: its rows look changed, which stops the task.
"""

# `exp.Expr` is new in sqlglot 30.
from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from sqlglot import exp, parse_one
from sqlglot.errors import SqlglotError

from airflow_sqlx.graph.model import Table, Target
from airflow_sqlx.planning.script import Parts, parts_of
from airflow_sqlx.sql.statements import Effect, Statement
from airflow_sqlx.sql.tokens import mentions

VARIES = re.compile(r"\bCURRENT_(?:DATE|TIME)|\b(?:GENERATE_UUID|RAND|SESSION_USER)\s*\(|@@", re.IGNORECASE)
_EXCLUDES = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.NEQ, exp.Not, exp.Is)


def load_time_columns(parts: Parts, upstream: Iterable[Table], run_marks: tuple[str, ...]) -> set[str]:
    """Return the names of the columns that hold only the time of the load, a random value or the run's id.

    Columns are followed by name, through variables, subqueries and the tables upstream.
    """
    names: set[str] = set()
    for table in upstream:
        script = table.incremental.script if table.incremental else table.script
        text = " ".join(map(str, (*script.pre_operations, script.query))).lower()
        if VARIES.search(text) or any(word.lower() in text for word in (*names, *run_marks)):
            names = _load_times(parts_of(script), names, run_marks)
    return _load_times(parts, names, run_marks)


def skips_rows_it_holds(parts: Parts, target: Target) -> bool:
    """Return whether the query filters by its own table, as with a watermark, and so returns only what is new."""
    own = {name for each in _definitions(parts) if mentions(each.text, target) for name in each.commands[0].defines}
    if (tree := _parse(parts.query.text)) is None:
        return False
    for cte in tree.find_all(exp.CTE):
        if _reads(cte, target, own):
            own |= {cte.alias.lower(), *(alias.alias.lower() for alias in cte.find_all(exp.Alias))}
    own |= {table.alias_or_name.lower() for table in tree.find_all(exp.Table) if _reads(table, target, own)}
    if any(_reads(difference.expression, target, own) for difference in tree.find_all(exp.Except)):
        return True
    return any(
        _reads(condition, target, own)
        for clause in tree.find_all(exp.Where, exp.Having)
        if not all(_reads(table, target, own) for table in _sources(clause))
        for condition in clause.find_all(*_EXCLUDES)
    )


def parsed_queries(parts: Parts) -> list[exp.Expr]:
    """Return the syntax trees of the query and of what its pre-operations define, as far as they can be parsed."""
    return [tree for text in _queries(parts) if (tree := _parse(text))]


def _sources(clause: exp.Expr) -> list[exp.Expr]:
    select = clause.find_ancestor(exp.Select)
    parts = select.iter_expressions() if select else ()
    return [part.this for part in parts if isinstance(part, exp.From | exp.Join)] or [exp.Null()]


def _reads(node: exp.Expr, target: Target, own: set[str]) -> bool:
    tables = any(
        (table.db, table.name) == (target.dataset, target.name) or table.name.lower() in own
        for table in node.find_all(exp.Table)
    )
    return tables or any(column.parts[0].name.lower() in own for column in node.find_all(exp.Column))


def _load_times(parts: Parts, inherited: set[str], run_marks: tuple[str, ...]) -> set[str]:
    trees = parsed_queries(parts)
    clauses = (clause for tree in trees for clause in tree.find_all(exp.Where, exp.Group))
    # Rows that are chosen by an upstream load time belong to that date.
    names = inherited - {column.name.lower() for clause in clauses for column in clause.find_all(exp.Column)}
    aliases = [
        alias for tree in trees for alias in tree.find_all(exp.Alias) if alias.alias.lower() not in inherited - names
    ]
    while found := {each.alias.lower() for each in aliases if _is_load_time(each.this, names, run_marks)} - names:
        names |= found
    return names


def _is_load_time(value: exp.Expr, names: set[str], run_marks: tuple[str, ...]) -> bool:
    sql = value.sql("bigquery", comments=False)
    columns = {column.name.lower() for column in value.find_all(exp.Column)}
    if value.find(exp.Uuid) and not value.find(exp.Select, exp.Window):
        return True
    if not columns <= names or value.find(exp.Table, exp.Star, exp.Window):
        return False
    return bool(columns or VARIES.search(sql) or any(mark in sql for mark in run_marks))


def _queries(parts: Parts) -> Iterator[str]:
    """Yield the query and its temporary tables, and each variable's value as a query with a column of that name."""
    for statement in _definitions(parts):
        command, code = statement.commands[0], statement.code
        if command.starts("CREATE"):
            yield code
        elif value := re.search(r"(?is)(?:\bDEFAULT\b|=)(.+)", code):
            yield from (f"SELECT {value[1]} AS `{name}`" for name in command.defines)
    yield parts.query.text


def _definitions(parts: Parts) -> list[Statement]:
    return [statement for statement in parts.before if statement.effects == {Effect.LOCAL}]


def _parse(sql: str) -> exp.Expr | None:
    try:
        return parse_one(sql, dialect="bigquery")
    except (SqlglotError, RecursionError):
        return None
