"""Joins the user's statements and ours into the one script that a job runs."""

from msgspec import Struct

from airflow_sqlx.graph.model import Script
from airflow_sqlx.planning.plan import PlanError, WriteLines
from airflow_sqlx.sql.statements import Effect, Splitter, Statement, split
from airflow_sqlx.sql.tokens import closed, lines

_OPEN_SCOPE = "BEGIN -- DECLARE must come first in a block"
_CLOSE_SCOPE = "END; -- of the block opened for DECLARE"


class Parts(Struct, frozen=True):
    """The user's SQL for one relation."""

    before: list[Statement]
    query: Statement
    after: list[Statement]


class Write(Struct, frozen=True):
    """The statements that we generate around the user's query."""

    statement: str
    prepare: tuple[str, ...] = ()
    tidy: tuple[str, ...] = ()
    # Whether `prepare` and `statement` may stand in a transaction.
    transactional: bool = False


def parts_of(script: Script) -> Parts:
    """Statements that follow the query in its file run after it, as they do in Dataform."""
    splitter = Splitter()
    before = splitter.split(script.pre_operations)
    body = splitter.split([script.query])
    if not body:
        raise PlanError("it has no query")
    return Parts(before, body[0], body[1:] + splitter.split(script.post_operations))


def assemble(before: list[Statement], write: Write | None, after: list[Statement]) -> tuple[str, WriteLines | None]:
    script = _ScriptBuilder()
    start = _transaction_start(before) if write and write.transactional else None
    for index, statement in enumerate(before):
        if index == start:
            script.add("BEGIN TRANSACTION")
        script.add_written(statement)
    write_lines = _add_write(script, write, commit=start is not None) if write else None
    for statement in after:
        script.add_written(statement)
    return script.finish(), write_lines


def disassemble(sql: str) -> list[Statement]:
    """The statements of an assembled script, at their lines in it."""
    return split(sql.replace(_OPEN_SCOPE, "").replace(_CLOSE_SCOPE, ""))


def _add_write(script: "_ScriptBuilder", write: Write, *, commit: bool) -> WriteLines:
    first = script.line
    for text in write.prepare:
        script.add(text, declares=text.startswith("DECLARE"))
    write_line = script.line
    for text in (write.statement, *(["COMMIT TRANSACTION"] if commit else []), *write.tidy):
        script.add(text)
    return WriteLines(first, write_line, script.line - 1)


def _transaction_start(before: list[Statement]) -> int | None:
    """The first pre-operation that changes rows and from which on BigQuery allows a transaction."""
    if any(Effect.TRANSACTION in statement.effects for statement in before):
        return None
    start = None
    for index, statement in enumerate(before):
        # A handler could not go on after an error had aborted the transaction.
        handles_errors = any(token.word == "EXCEPTION" for token in statement.tokens)
        if Effect.OTHER in statement.effects or handles_errors or not statement.whole:
            start = None
        elif start is None and Effect.ROWS in statement.effects:
            start = index
    return start


class _ScriptBuilder:
    def __init__(self) -> None:
        self.line = 1
        self._chunks: list[str] = []
        self._may_declare = True
        self._scopes = 0

    def add_written(self, statement: Statement) -> None:
        self.add(statement.text, declares=statement.tokens[0].word == "DECLARE")

    def add(self, text: str, *, declares: bool = False) -> None:
        if declares and not self._may_declare:
            self._scopes += 1
            self._append(_OPEN_SCOPE)
        self._may_declare = declares
        self._append(closed(text) + ";")

    def finish(self) -> str:
        return "\n".join(self._chunks + [_CLOSE_SCOPE] * self._scopes)

    def _append(self, chunk: str) -> None:
        self._chunks.append(chunk)
        self.line += len(lines(chunk))
