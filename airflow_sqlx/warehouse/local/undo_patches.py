"""Patches the emulator to behave as BigQuery documents for what takes a write back: rollbacks, clones and copies.

Like `server.py`, which loads it, this runs in the emulator's environment.
"""

import re
from typing import Any

from local_bigquery.catalog import ddl, names, row_access, tables
from local_bigquery.models import Table
from local_bigquery.sql import script, translate
from local_bigquery.sql.rules import ddl as ddl_rules
from sqlglot import exp

_COPIED = ("schema", "timePartitioning", "rangePartitioning", "clustering", "requirePartitionFilter")
_COPIED_UNLESS_SET = {"description": "description", "labels": "labels", "expiration_timestamp": "expirationTime"}
_OPTIONS_LAST = re.compile(r"(CREATE\b[^(]*?)\s((?:CLONE|COPY)\s+\S+)\s+(OPTIONS\s*\(.*)", re.IGNORECASE | re.DOTALL)
_apply_ddl, _run_sql, _normalise = ddl.apply, script.Interpreter.sql, ddl_rules.normalise


def run_sql(interpreter: Any, statement: Any) -> None:
    """Run a statement. Variables outlive a ROLLBACK, which in the emulator takes their temporary tables with it."""
    if not statement.text.upper().startswith("ROLLBACK"):
        _run_sql(interpreter, statement)
        return
    cursor, value = interpreter.cursor, script.VALUE
    variables = interpreter.context.variables.values()
    saved = {each: cursor.sql(f"SELECT {value}, typeof({value}) FROM {each}").fetchall()[0] for each in variables}
    _run_sql(interpreter, statement)
    for table, (content, kind) in saved.items():
        cursor.execute(f"CREATE OR REPLACE TEMP TABLE {table} AS SELECT CAST(? AS {kind}) AS {value}", [content])


def normalise(tree: Any) -> Any:
    """Prepare a statement. sqlglot reads a clone's OPTIONS only ahead of its source, and BigQuery has them last."""
    found = isinstance(tree, exp.Command) and _OPTIONS_LAST.fullmatch(tree.text("this") + tree.text("expression"))
    tree = _normalise(translate.parse(found.expand(r"\1 \3 \2"))[0] if found else tree)
    if clone := tree.args.get("clone"):
        # For `patches.check_table`, which sees only the SELECT that the emulator makes of it.
        clone.this.meta["cloned"] = True
    return tree


def apply_ddl(tree: Any, project: str, dataset: str, evaluate: Any) -> None:
    """Record a statement's metadata. A clone or a copy also gets its source's layout and access controls."""
    _apply_ddl(tree, project, dataset, evaluate)
    if not (clone := tree.args.get("clone")):
        return
    options = {option.name.lower() for option in tree.find_all(exp.Property)}
    keys = (*_COPIED, *(key for option, key in _COPIED_UNLESS_SET.items() if option not in options))
    source, made = (names.reference(each, project, dataset) for each in (clone.this, tree.this))
    original, stored = tables.load(*source), tables.load(*made)
    resource = original.dump()
    copied = {key: resource[key] for key in keys if key in resource}
    tables.record(*made, stored.merged(Table.model_validate(copied)))
    row_access.delete(*made)
    for policy in row_access.list_(*source):
        row_access.save(*made, policy)


ddl.apply = apply_ddl
ddl_rules.normalise = normalise
script.Interpreter.sql = run_sql
