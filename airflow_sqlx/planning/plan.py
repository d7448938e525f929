"""What planning decides for one action: how it is written, why, and with which SQL."""

from enum import Enum, StrEnum

from msgspec import Struct

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.planning.table_state import Field


class PlanError(SqlxError):
    """The action cannot be written as it stands, or not safely. Nothing has been sent."""


class Mode(StrEnum):
    CREATE = "create"
    REBUILD = "rebuild"
    INCREMENTAL = "incremental"
    OPERATION = "operation"
    ASSERTION = "assertion"
    DISABLED = "disabled"


class Cause(Enum):
    """Why an action has its mode. A job carries the name as a label, so that a later try can give the reason too."""

    ABSENT = Mode.CREATE, "it does not exist yet"
    NOT_INCREMENTAL = Mode.REBUILD, "it is not incremental, so every run replaces it"
    WAS_VIEW = Mode.REBUILD, "it exists as a view, which the table replaces"
    FULL_REFRESH = Mode.REBUILD, "a full refresh was asked for"
    PRESENT = Mode.INCREMENTAL, "the table exists"
    PROTECTED = Mode.INCREMENTAL, "a full refresh was asked for, but the table is protected"
    OPERATION = Mode.OPERATION, "its statements run as written"
    ASSERTION = Mode.ASSERTION, "its view must return no rows"
    DISABLED = Mode.DISABLED, "it is disabled, so nothing is sent"

    def __init__(self, mode: Mode, reason: str) -> None:
        self.mode = mode
        self.reason = reason


class WriteLines(Struct, frozen=True):
    """Where the generated statements lie in a script, between the user's pre-operations and post-operations."""

    first: int
    # The statement that puts the new rows under the table's name.
    write: int
    last: int


class Plan(Struct, frozen=True, kw_only=True):
    cause: Cause
    # Empty where there is nothing to send.
    sql: str = ""
    # The query without the write, for a dry run that could not get as far as it in `sql`.
    probe_sql: str = ""
    # What else the user should know.
    notes: tuple[str, ...] = ()
    write_lines: WriteLines | None = None
    # The schema that the table must be given before the SQL is sent. DDL cannot add a nested field.
    schema: tuple[Field, ...] | None = None
    # Whether the SQL is the rest of the script that the job before left half done.
    resumes: bool = False

    @property
    def mode(self) -> Mode:
        return self.cause.mode

    @property
    def reason(self) -> str:
        return "; ".join((self.cause.reason, *self.notes))
