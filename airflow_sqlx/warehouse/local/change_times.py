"""Patches the emulator to move a table's `lastModifiedTime` on a load, a copy, a streamed insert and an ALTER.

Like `server.py`, which loads it, this runs in the emulator's environment.
"""

from typing import Any

from local_bigquery.catalog import ddl, metadata, names, tabledata, tables
from local_bigquery.models import Table
from sqlglot import exp

_write, _insert_all, _apply_ddl = tables.write, tabledata.insert_all, ddl.apply


def touch(*table: str) -> None:
    """Move the time of a table, if it exists and is not a query's result."""
    if table[1] != tables.RESULTS and tables.exists(*table):
        tables.annotate(table, Table(lastModifiedTime=metadata.now()))


def write(cursor: Any, sql: str, parameters: Any, table: tuple[str, ...], *args: Any, **kwargs: Any) -> Any:
    """Write a query's rows to a table."""
    created = _write(cursor, sql, parameters, table, *args, **kwargs)
    touch(*table)
    return created


def insert_all(project: str, dataset: str, table: str, body: Any) -> Any:
    """Stream rows into a table. The emulator has no streaming buffer."""
    response = _insert_all(project, dataset, table, body)
    touch(project, dataset, table + (body.templateSuffix or ""))
    return response


def apply_ddl(tree: Any, project: str, dataset: str, evaluate: Any) -> None:
    """Record a statement's metadata."""
    _apply_ddl(tree, project, dataset, evaluate)
    if isinstance(tree, exp.Alter) and tree.args.get("kind") in ("TABLE", "VIEW"):
        touch(*names.reference(tree.this, project, dataset))


tables.write, tabledata.insert_all, ddl.apply = write, insert_all, apply_ddl
