"""Turns statements into queries that use the same tables, columns and expressions.

BigQuery checks a statement only if its table exists, and tells the types of a query alone. Each function keeps the
statement's text on its lines, so that an error in the query is at the right line of the statement.
"""

from itertools import pairwise

from airflow_sqlx.sql.names import Edit, edited, outside_brackets
from airflow_sqlx.sql.statements import Command, split
from airflow_sqlx.sql.tokens import Token, tokenize

_STARTS_QUERY = ("SELECT", "WITH", "FROM", "(")


def _end(token: Token) -> int:
    return token.start + len(token.text)


def _first(tokens: list[Token], *words: str) -> Token | None:
    return next((token for token in outside_brackets(tokens) if token.word in words), None)


def _parsed(sql: str) -> tuple[Command, list[Token]]:
    """Return the command, and its tokens after the name of its table."""
    command = split(sql)[0].commands[0]
    return command, command.tokens[command.tokens.index(command.path[-1]) + 1 :]


def value_of(sql: str) -> str | None:
    """Return a query for the expression of a DECLARE, a SET or an ASSERT, or None if it has none."""
    tokens = tokenize(sql)
    if not (before := _first(tokens, "ASSERT", "DEFAULT", "=")):
        return None
    is_described = before.word == "ASSERT" and [token.word for token in tokens[-2:-1]] == ["AS"]
    end = tokens[-2].start if is_described else len(sql)
    return edited(sql, [(0, _end(before), "SELECT ("), (end, len(sql), ") AS value")])


def declared_type(sql: str) -> str:
    """Return the type that a DECLARE names, without any length or precision, or an empty string."""
    tokens = tokenize(sql)
    start = next((index for index in range(2, len(tokens), 2) if tokens[index].word != ","), len(tokens))
    outer = outside_brackets(tokens[start : tokens.index(end) if (end := _first(tokens, "DEFAULT")) else None])
    return " ".join(token.text for token in outer if token.word not in ("(", ")"))


def created_from(sql: str) -> str | None:
    """Return the query that a CREATE TABLE or VIEW is filled from, or None if it has none."""
    _, rest = _parsed(sql)
    if before := _first(rest, "LIKE", "COPY", "CLONE"):
        options = _first(rest, "OPTIONS", "PARTITION", "CLUSTER", "AS", "FOR")
        return edited(sql[: options.start if options else None], [(0, _end(before), "SELECT * FROM ")])
    return edited(sql, [(0, _end(before), "")]) if (before := _first(rest, "AS")) else None


def exported(sql: str) -> str | None:
    """Return the query of an EXPORT DATA, or None if it has none."""
    return edited(sql, [(0, _end(before), "")]) if (before := _first(tokenize(sql), "AS")) else None


def listed_columns(sql: str) -> list[tuple[str, str]]:
    """Return the name and the type of each column that a CREATE lists. A view's have no type."""
    _, rest = _parsed(sql)
    if not rest or rest[0].word != "(":
        return []
    columns: list[list[str]] = [[]]
    angles, skipping = 0, False
    for token in outside_brackets(rest[1 : rest.index(_first(rest, ")") or rest[-1])]):
        if token.word == "," or (token.word == ">" and angles):
            skipping = False
        elif token.word in ("NOT", "OPTIONS", "DEFAULT", "COLLATE", "PRIMARY", "FOREIGN", "REFERENCES", "CONSTRAINT"):
            skipping = True
        if token.word == "," and not angles:
            columns.append([])
        elif not skipping and token.word not in ("(", ")"):
            angles += (token.word == "<") - (token.word == ">")
            columns[-1].append(token.text)
    return [(name, " ".join(words)) for name, *words in filter(None, columns)]


def rows_changed_by(sql: str) -> str | None:
    """Return a query for a DML statement, or None if there is none. Of a MERGE, it has the source and the ON."""
    command, rest = _parsed(sql)
    table = "".join(token.text for token in command.path)
    head: Edit = (0, command.path[0].start, "SELECT 1 FROM ")
    if command.starts("INSERT"):
        return _inserted(sql, table, rest)
    if command.starts("UPDATE"):
        return _updated(sql, table, rest)
    if not command.starts("MERGE"):
        return edited(sql, [head])
    outer = list(outside_brackets(rest))
    using = _first(rest, "USING")
    end = next(
        (when for when, word in pairwise(outer) if when.word == "WHEN" and word.word in ("MATCHED", "NOT")), None
    )
    return edited(sql[: end.start], [head, (using.start, _end(using), "JOIN")]) if using and end else None


def _inserted(sql: str, table: str, rest: list[Token]) -> str | None:
    """A union has BigQuery match the number and the types of the values to those of the columns."""
    if len(rest) < 2 or any(token.word in ("DEFAULT", "RECURSIVE") for token in rest):
        return None
    edits: list[Edit] = [(0, rest[0].start, f"SELECT * FROM {table} ")]
    if rest[0].word == "(" and rest[1].word not in _STARTS_QUERY and (close := _first(rest, ")")):
        edits = [(0, _end(rest[0]), "SELECT "), (close.start, _end(close), f" FROM {table} ")]
        rest = rest[rest.index(close) + 1 :]
    if not rest:
        return None
    if rest[0].word != "VALUES":
        return edited(sql, [*edits, (rest[0].start, _end(rest[0]), f"UNION ALL ({rest[0].text}")]) + ")"
    rows = [(each.start, _end(each), " UNION ALL SELECT " * (each.word == "(")) for each in outside_brackets(rest)]
    return edited(sql, edits + rows)


def _updated(sql: str, table: str, rest: list[Token]) -> str | None:
    """Each assignment becomes an IF, which needs a common type for the column and its new value."""
    outer = list(outside_brackets(rest))
    start = _first(rest, "SET")
    end = next(
        (now for last, now in pairwise(outer) if now.word in ("FROM", "WHERE") and last.word != "DISTINCT"), None
    )
    if not (start and end) or any(token.word in ("DEFAULT", "STRUCT", "ARRAY") for token in outer):
        return None
    position = outer.index(start)
    alias = outer[position - 1].text if position else table.strip("`").rpartition(".")[2].strip("`")
    edits: list[Edit] = []
    for index in range(position, outer.index(end) - 1):
        if outer[index].word in ("SET", ","):
            is_qualified = outer[index + 1].text.lower() == alias.lower() and outer[index + 2].word == "."
            opening = "IF(TRUE, " if is_qualified else f"IF(TRUE, {alias}."
            if not (equals := _first(outer[index:], "=")):
                return None
            column = outer[index + 1]
            first, lead = (0, "SELECT ") if index == position else (outer[index].start, "), ")
            edits += [(first, column.start, lead), (column.start, _end(column), opening + column.text)]
            edits.append((equals.start, _end(equals), ","))
    source = f") FROM {table} AS {alias}{',' if end.word == 'FROM' else ' WHERE'}"
    return edited(sql, [*edits, (end.start, _end(end), source)])
