"""The script with which a unit test plays an incremental run, on a temporary table that holds the existing rows."""

from msgspec.structs import replace

from airflow_sqlx.graph.model import TESTED_TABLE, IncrementalTest, Sql, Table, Target
from airflow_sqlx.planning.columns import Fields, fit, match, sql_type
from airflow_sqlx.planning.plan import PlanError
from airflow_sqlx.planning.probe import without_rows
from airflow_sqlx.planning.script import Write, assemble, nestable
from airflow_sqlx.planning.strategies import new_rows, write_incrementally
from airflow_sqlx.planning.table_state import Schema, TableState
from airflow_sqlx.sql.quoting import quote_name
from airflow_sqlx.sql.statements import Effect, Splitter, Statement, split


class TestedRun:
    """An incremental run with the table's own strategy, and those of its operations that write to no other table."""

    def __init__(self, table: Table, query: str, test: IncrementalTest) -> None:
        assert table.incremental is not None
        self._table = replace(table, target=Target("", "", TESTED_TABLE))
        self._incremental = replace(table.incremental, where=Sql(test.where))
        if not (existing := split(test.existing_rows)):
            raise PlanError("The input for the table itself needs a query. For no rows, end one with LIMIT 0.")
        self.existing_rows = existing[0].text
        splitter = Splitter()
        splitter.split([_creation(self.existing_rows)])
        self._before = _played(splitter.split(test.pre_operations))
        if not (body := splitter.split([query])):
            raise PlanError("The table has no query.")
        self._query, self._after = body[0], _played(body[1:] + splitter.split(test.post_operations))

    def probe(self) -> str:
        """Return a script that gives the columns of the run's query."""
        return assemble([*split(_creation(self.existing_rows)), *self._before], Write(without_rows(self._query)), [])[0]

    def script(self, existing: Fields, given: Fields) -> str:
        """Return a script that makes the run, and gives the table's rows after it."""
        state = TableState(schema=Schema([field.resource for field in existing]))
        query, leading, tidy = nestable(self._query, "sqlx_query_rows")
        fitting = fit(self._incremental, state, new_rows(self._incremental, query), given)
        rows = self.existing_rows
        if fitting.schema:
            added = (field for field in fitting.schema if field.key not in {each.key for each in existing})
            nulls = "".join(f", CAST(NULL AS {sql_type(field)}) AS {quote_name(field.name)}" for field in added)
            rows = f"SELECT *{nulls} FROM (\n{match(fitting.schema, rows, existing).query}\n)"
        write = write_incrementally(self._table, self._incremental, state, replace(fitting, dropped=()))
        dropped = f" EXCEPT ({', '.join(map(quote_name, fitting.dropped))})" if fitting.dropped else ""
        before, result = [*split(_creation(rows)), *self._before], split(f"SELECT *{dropped} FROM {TESTED_TABLE}")
        return assemble(before, write.after(leading, tidy=tidy), [*self._after, *result])[0]


def _creation(query: str) -> str:
    return f"CREATE TEMP TABLE {TESTED_TABLE} AS\n{query}"


def _played(statements: list[Statement]) -> list[Statement]:
    """Return the statements that change nothing outside the test. Raise PlanError if another may change its rows."""
    played = []
    for statement in statements:
        own = [command for command in statement.commands if command.subject == TESTED_TABLE]
        if not statement.whole or (statement.persists and _may_change_rows(statement)):
            raise PlanError(f"A test cannot play this, since it may also write outside the test:\n{statement.code}")
        if not (statement.persists or any(command.starts("CREATE") for command in own)):
            played.append(statement)
    return played


def _may_change_rows(statement: Statement) -> bool:
    is_dynamic = any(command.starts("EXECUTE") or command.starts("CALL") for command in statement.commands)
    if is_dynamic and TESTED_TABLE in statement.code:
        return Effect.ROWS in statement.effects or any(command.starts("CALL") for command in statement.commands)
    return any(
        each.subject == TESTED_TABLE and each.effect is Effect.LOCAL and not each.starts("CREATE")
        for each in statement.commands
    )
