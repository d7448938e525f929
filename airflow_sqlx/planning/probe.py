"""Builds the probe: a script that finds a query's columns, which are needed to generate the statement that writes."""

from msgspec import Struct

from airflow_sqlx.planning.repeats import is_repeatable
from airflow_sqlx.planning.script import Parts, Write, assemble
from airflow_sqlx.sql.statements import Effect, Statement


class Probe(Struct, frozen=True):
    """A script that returns a query's columns and no rows."""

    sql: str
    # A dry run returns columns only for a single statement, so a script must really run.
    needs_job: bool


def probe_of(parts: Parts, *, may_create: bool = False) -> Probe:
    """Return the probe for an action's query, with the pre-operations that only define variables or temporary objects.

    With `may_create`, it also keeps the permanent CREATE statements at the start of the script, if they are idempotent.
    A later one is left out: it could run ahead of a check that guards it, or replace a table before a pre-operation has
    read it.
    """
    opening: list[Statement] = []
    for statement in parts.before if may_create else []:
        creates = all(command.starts("CREATE") for command in statement.commands) and statement.whole
        if not ((creates or _is_local(statement)) and is_repeatable([*opening, statement])):
            break
        opening.append(statement)
    setup = opening + [statement for statement in parts.before[len(opening) :] if _is_local(statement)]
    sql, _ = assemble(setup, Write(f"SELECT * FROM (\n{parts.query.text}\n) AS probe LIMIT 0"), [])
    return Probe(sql, needs_job=bool(setup))


def _is_local(statement: Statement) -> bool:
    """Return whether a statement only affects the script's own variables and temporary objects."""
    # After a RETURN, the job's result would be that of some other query.
    returns = any(command.starts("RETURN") for command in statement.commands)
    return Effect.LOCAL in statement.effects and statement.whole and not (statement.persists or returns)
