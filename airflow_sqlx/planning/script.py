"""Joins the user's statements and ours into the one script that a job runs."""

from msgspec import Struct
from msgspec.structs import replace

from airflow_sqlx.graph.model import Script
from airflow_sqlx.planning.plan import Phase, PlanError, Step
from airflow_sqlx.sql.statements import Effect, Splitter, Statement, split
from airflow_sqlx.sql.tokens import closed, lines

_OPEN_SCOPE = "BEGIN -- DECLARE must come first in a block"
_CLOSE_SCOPE = "END; -- of the block opened for DECLARE"


class Parts(Struct, frozen=True):
    """The user's SQL for one table or view, split into statements."""

    before: list[Statement]
    query: Statement
    after: list[Statement]


class Write(Struct, frozen=True):
    """The statements that we generate around the user's query, by phase."""

    statement: str = ""
    prepare: tuple[str, ...] = ()
    publish: tuple[str, ...] = ()
    tidy: tuple[str, ...] = ()
    # Whether everything before `tidy` may stand in a transaction.
    transactional: bool = False
    # Steps that come before all of these.
    leading: tuple[tuple[Phase, str], ...] = ()

    def after(self, leading: list[tuple[Phase, str]], *, tidy: tuple[str, ...]) -> "Write":
        """Return the write with more steps at its start and at its end."""
        return replace(self, leading=(*leading, *self.leading), tidy=(*self.tidy, *tidy))


def parts_of(script: Script) -> Parts:
    """Split a table's SQL. Statements that follow the query in its file run after it, as they do in Dataform."""
    splitter = Splitter()
    before = splitter.split(script.pre_operations)
    body = splitter.split([script.query])
    if not body:
        raise PlanError("it has no query")
    return Parts(before, body[0], body[1:] + splitter.split(script.post_operations))


def assemble(before: list[Statement], write: Write | None, after: list[Statement]) -> tuple[str, tuple[Step, ...]]:
    """Return the script that runs `write` between the user's statements, and its steps."""
    script = _ScriptBuilder()
    start = _transaction_start(before) if write and write.transactional else None
    for index, statement in enumerate(before):
        if index == start:
            script.add(Phase.BEFORE, "BEGIN TRANSACTION")
        script.add_users(Phase.BEFORE, statement)
    if write:
        _add_write(script, write, commit=start is not None)
    for statement in after:
        script.add_users(Phase.AFTER, statement)
    return script.finish(), tuple(script.steps)


def disassemble(sql: str) -> list[Statement]:
    """Return the statements of an assembled script, with their lines in it."""
    return split(sql.replace(_OPEN_SCOPE, "").replace(_CLOSE_SCOPE, ""))


def _add_write(script: "_ScriptBuilder", write: Write, *, commit: bool) -> None:
    phases = {
        Phase.PREPARE: write.prepare,
        Phase.WRITE: (write.statement,) if write.statement else (),
        Phase.PUBLISH: write.publish,
        Phase.TIDY: ("COMMIT TRANSACTION", *write.tidy) if commit else write.tidy,
    }
    for phase, text in (*write.leading, *((phase, text) for phase, texts in phases.items() for text in texts)):
        script.add(phase, text, declares=text.startswith("DECLARE"))


def _transaction_start(before: list[Statement]) -> int | None:
    """Return the index of the first pre-operation that changes rows and may share a transaction with the write."""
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
        self.steps: list[Step] = []
        self._line = 1
        self._chunks: list[str] = []
        self._may_declare = True
        self._scopes = 0

    def add_users(self, phase: Phase, statement: Statement) -> None:
        self.add(phase, statement.text, declares=statement.tokens[0].word == "DECLARE")

    def add(self, phase: Phase, text: str, *, declares: bool = False) -> None:
        if declares and not self._may_declare:
            self._scopes += 1
            self._append(_OPEN_SCOPE)
        self._may_declare = declares
        # Steps must fit in a job's label, so only a drop and a rename are listed one by one.
        if phase is Phase.PUBLISH or not self.steps or self.steps[-1].phase is not phase:
            self.steps.append(Step(phase, self._line))
        self._append(closed(text) + ";")

    def finish(self) -> str:
        return "\n".join(self._chunks + [_CLOSE_SCOPE] * self._scopes)

    def _append(self, chunk: str) -> None:
        self._chunks.append(chunk)
        self._line += len(lines(chunk))
