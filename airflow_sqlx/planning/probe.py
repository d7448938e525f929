"""The script that learns a query's columns before the statement that writes them can be generated."""

from msgspec import Struct

from airflow_sqlx.planning.repeats import is_repeatable
from airflow_sqlx.planning.script import Parts, Write, assemble
from airflow_sqlx.sql.statements import Effect, Statement


class Probe(Struct, frozen=True):
    """It returns no rows."""

    sql: str
    # A dry run tells the columns of a single statement only.
    needs_job: bool


def probe_of(parts: Parts, *, may_create: bool = False) -> Probe:
    """Of the pre-operations it keeps those that only define variables and temporary things.

    With `may_create` it also keeps the permanent definitions that open the script, where running them twice in a row
    changes nothing. A later one could overtake a guard, or replace a table before a pre-operation has read it.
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
    # After a RETURN, the job's result would be that of some other query.
    returns = any(command.starts("RETURN") for command in statement.commands)
    return Effect.LOCAL in statement.effects and statement.whole and not (statement.persists or returns)
