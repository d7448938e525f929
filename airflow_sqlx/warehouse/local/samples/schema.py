"""A sample's columns, as BigQuery's schema files describe them."""

import re
from collections.abc import Sequence

from msgspec import Struct

from airflow_sqlx.errors import SqlxError, did_you_mean
from airflow_sqlx.sql.quoting import quote_name

TYPES = (
    *("STRING", "INT64", "FLOAT64", "NUMERIC", "BIGNUMERIC", "BOOL", "DATE", "DATETIME", "TIME", "TIMESTAMP"),
    *("BYTES", "JSON", "GEOGRAPHY", "INTERVAL", "RANGE", "STRUCT"),
)
_OLD_NAMES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}
_NOT_IN_NAMES = re.compile(r'[!"$()*,./;?@\[\\\]^`{}~\x00-\x1f]')


class SampleError(SqlxError):
    """A sample cannot be loaded."""


class BadLine(Exception):
    """A fault at a line of the file being read, or in all of it if `line` is 0."""

    def __init__(self, cause: str, line: int = 0) -> None:
        super().__init__(cause)
        self.line = line


class _Element(Struct, frozen=True):
    type: str


class Field(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A column, or a field inside one."""

    name: str
    type: str
    mode: str | None = "NULLABLE"
    fields: "list[Field]" = []
    range_element_type: _Element | None = None

    @property
    def kind(self) -> str:
        """The type's name in SQL."""
        return _OLD_NAMES.get(self.type.upper(), self.type.upper())

    @property
    def repeated(self) -> bool:
        return (self.mode or "").upper() == "REPEATED"

    @property
    def sql(self) -> str:
        kind = struct_type(self.fields) if self.kind == "STRUCT" else self.kind
        if self.range_element_type:
            kind = f"RANGE<{self.range_element_type.type}>"
        return f"ARRAY<{kind}>" if self.repeated else kind


def struct_type(fields: Sequence[Field]) -> str:
    """Return the SQL type of a struct of these fields."""
    return f"STRUCT<{', '.join(f'{quote_name(field.name)} {field.sql}' for field in fields)}>"


def check_fields(fields: Sequence[Field], line: int = 0) -> None:
    """Raise BadLine unless BigQuery could have a table with these columns."""
    if not fields:
        raise BadLine("There are no columns.", line)
    seen = set()
    for field in fields:
        if not field.name or _NOT_IN_NAMES.search(field.name):
            raise BadLine(f"BigQuery does not allow the column name {field.name!r}.", line)
        if field.name.casefold() in seen:
            raise BadLine(f"There are two columns named {field.name!r}.", line)
        seen.add(field.name.casefold())
        if field.kind not in TYPES:
            raise BadLine(f"{field.name} has the unknown type {field.type!r}.{did_you_mean(field.type, TYPES)}", line)
        if (field.mode or "NULLABLE").upper() not in ("NULLABLE", "REQUIRED", "REPEATED"):
            raise BadLine(f"{field.name} has the mode {field.mode!r}, not NULLABLE, REQUIRED or REPEATED.", line)
        element = field.range_element_type.type if field.range_element_type else ""
        if element not in (("DATE", "DATETIME", "TIMESTAMP") if field.kind == "RANGE" else ("",)):
            raise BadLine(f"{field.name}: a RANGE, and only a RANGE, has a rangeElementType such as DATE.", line)
        if field.kind == "STRUCT":
            if not field.fields:
                raise BadLine(f"{field.name} is a {field.type} with no `fields`.", line)
            check_fields(field.fields, line)


def find_field(name: str, fields: Sequence[Field], line: int) -> Field:
    """Return the field of this name, in any case."""
    if found := next((field for field in fields if field.name.casefold() == name.casefold()), None):
        return found
    raise BadLine(f"The schema has no column {name!r}.{did_you_mean(name, (field.name for field in fields))}", line)
