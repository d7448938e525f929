"""Words the local warehouse's errors as BigQuery does, and adds that the emulator may be their cause."""

import re
from collections.abc import Container
from typing import Any

from local_bigquery import errors
from local_bigquery.errors import BigQueryError
from local_bigquery.jobs import query, runner
from local_bigquery.sql import script
from local_bigquery.sql.rules import tables
from sqlglot import exp

NOTE = "(If BigQuery accepts this SQL, the local warehouse's emulator may be the cause.)"
# DuckDB's words for a name that it cannot find, and BigQuery's.
MISSING_NAMES = {
    r'Could not find key "(?P<name>[^"]+)" in struct': "Field name {name} does not exist in STRUCT",
    r'"(?P<table>[^"]+)" does not have a column named "(?P<name>[^"]+)"': "Name {name} not found inside {table}",
    r'Referenced column "(?P<name>[^"]+)" (was )?not found': "Unrecognized name: {name}",
    r'Referenced table "(?P<name>[^"]+)" not found': "Unrecognized name: {name}",
    r'Column "(?P<name>[^"]+)" referenced that exists in the SELECT clause': "Unrecognized name: {name}",
    r'Column "(?P<name>[^"]+)" in EXCLUDE list not found': "Column {name} in SELECT * EXCEPT list does not exist",
    r'Column "(?P<name>[^"]+)" does not exist on (?P<side>\w+) side': (
        "Column {name} in USING clause not found on {side} side of join"
    ),
}
convert_error, finish_job, check_query = errors.from_duckdb, runner._done, runner._dry_run
table_not_found = tables._not_found


class Raised(BigQueryError):  # type: ignore[misc]
    """An error that the SQL asks for, as ERROR(), ASSERT and a division by zero do. The emulator is not its cause."""


def from_duckdb(error: Exception, context: Any = None, tree: Any = None) -> Any:
    """Return BigQuery's form of one of DuckDB's errors."""
    converted = convert_error(error, context, tree)
    first_line = str(error).partition("\n")[0]
    if errors.UDF_ERROR.search(first_line):
        return Raised(converted.reason, converted.message)
    for pattern, template in MISSING_NAMES.items():
        if found := re.search(pattern, first_line):
            position = position_of(
                tree, getattr(context, "found_names", ()), found["name"], found.groupdict().get("table", "")
            )
            return BigQueryError("invalidQuery", template.format_map(found.groupdict()) + position)
    return converted


def position_of(tree: Any, found: Container[int], name: str, table: str) -> str:
    """Return where a statement first uses a missing name. `found` holds the offsets of the names that were found."""

    def rank(use: Any) -> tuple[bool, bool, int]:
        return (
            use.meta["start"] in found,
            table.lower() not in ("", use.parent.text("table").lower()),
            use.meta["start"],
        )

    uses = [
        each
        for each in (tree.find_all(exp.Identifier) if tree else ())
        if each.name.lower() == name.lower() and "start" in each.meta
        if isinstance(each.parent, exp.Column | exp.Dot | exp.Join)
    ]
    return f" at [{errors.position(min(uses, key=rank))}]" if uses else ""


def missing_table(project: str, dataset: str, table: str) -> Any:
    """Return the error for a table that is not there, with the way to supply a source."""
    error = table_not_found(project, dataset, table)
    return BigQueryError(error.reason, f"{error.message} (If it is a source, add samples/{dataset}/{table}.csv.)")


def on_purpose(handler: Any) -> Any:
    """Return the handler of ASSERT or RAISE, with its error marked as asked for."""

    def run(*args: Any) -> None:
        try:
            handler(*args)
        except BigQueryError as error:
            if error.reason != "invalidQuery":
                raise
            raise Raised(error.reason, error.message) from None

    return run


def with_note(error: Any) -> Any:
    """Return the error with the note, unless it was asked for or is about something else than the SQL."""
    if (
        error is None
        or isinstance(error, Raised)
        or error.reason not in ("invalidQuery", "notImplemented", "dontRetry")
    ):
        return error
    # The other two reasons have an HTTP status on which clients would try again.
    return BigQueryError("invalidQuery", f"{error.message} {NOTE}")


def dry_run(*args: Any) -> Any:
    try:
        return check_query(*args)
    except BigQueryError as error:
        raise runner.synchronous(with_note(error)) from error


def install() -> None:
    errors.from_duckdb = query.from_duckdb = from_duckdb
    script.Interpreter.check = on_purpose(script.Interpreter.check)
    script.Interpreter.raise_error = on_purpose(script.Interpreter.raise_error)
    runner._done = lambda job, statistics, error=None: finish_job(job, statistics, with_note(error))
    runner._dry_run = dry_run
    tables._not_found = missing_table
