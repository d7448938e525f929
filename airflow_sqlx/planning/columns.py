"""Fits a query's columns to an existing table's, at any depth, as `onSchemaChange` says."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from airflow_sqlx.graph.model import Incremental
from airflow_sqlx.planning.plan import PlanError
from airflow_sqlx.planning.table_state import Field, TableState
from airflow_sqlx.sql.quoting import quote_name

Fields = tuple[Field, ...]
# The column types that BigQuery lets a value of each type be written to, besides its own.
_FITS = {
    "INT64": ("NUMERIC", "BIGNUMERIC", "FLOAT64"),
    "NUMERIC": ("BIGNUMERIC", "FLOAT64"),
    "BIGNUMERIC": ("FLOAT64",),
    "DATE": ("DATETIME",),
}


class Difference(Struct):
    """Paths of the fields that the query adds, lacks, and gives a type that the table's cannot take."""

    added: list[tuple[str, ...]] = []
    removed: list[tuple[str, ...]] = []
    retyped: list[str] = []

    def __str__(self) -> str:
        return " and ".join((*_phrase("adds {}", self.added), *_phrase("lacks {}", self.removed), *self.retyped))


class Fitting(Struct, frozen=True, kw_only=True):
    # The names of the columns that are written, and a query that gives them in the table's shape.
    columns: list[str]
    query: str
    # The table's schema from now on, if it must grow first.
    schema: Fields | None = None
    dropped: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def walk(fields: Fields, parent: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Field]]:
    """Every field at every depth, with its path in lower case."""
    for field in fields:
        yield (*parent, field.key), field
        yield from walk(field.fields, (*parent, field.key))


def compare(table: Fields, query: Fields) -> Difference:
    old, new = dict(walk(table)), dict(walk(query))
    difference = Difference(
        added=[path for path in new if path not in old and (len(path) == 1 or path[:-1] in old)],
        removed=[path for path in old if path not in new and (len(path) == 1 or path[:-1] in new)],
    )
    for path, field in new.items():
        if path in old and not _fits(field, old[path]):
            difference.retyped.append(f"changes {'.'.join(path)} from {_type(old[path])} to {_type(field)}")
    return difference


def match(table: Fields, query: str, given: Fields | None) -> Fitting:
    """The columns that both have. With the query's unknown, all of the table's, and BigQuery checks them."""
    sources = _by_key(table if given is None else given)
    shared = [(field, sources[field.key]) for field in table if field.key in sources]
    reshaped = [
        f"{_value('sqlx_row', wanted, source)} AS {quote_name(source.name)}"
        for wanted, source in shared
        if wanted.fields and not _same_shape(wanted, source)
    ]
    # Here and not in the clauses of a MERGE, where BigQuery allows no correlated subquery.
    if reshaped:
        query = f"SELECT * REPLACE ({', '.join(reshaped)})\nFROM (\n{query}\n) AS sqlx_row"
    return Fitting(columns=[wanted.name for wanted, _ in shared], query=query)


def fit(incremental: Incremental, state: TableState, query: str, given: Fields | None) -> Fitting:
    """`given` are the query's columns, where they are known."""
    table = state.schema.fields
    if given is None:
        return match(table, query, None)
    difference = compare(table, given)
    _check(incremental, state, difference)
    if incremental.on_schema_change == "IGNORE":
        return replace(match(table, query, given), notes=_phrase("ignores the query's new {}", difference.added))
    schema = _extended(table, given)
    dropped = [(field.name,) for field in table if (field.key,) in difference.removed]
    emptied = [path for path in difference.removed if len(path) > 1]
    return replace(
        match(schema, query, given),
        schema=None if schema == table else schema,
        dropped=tuple(name for (name,) in dropped),
        notes=(
            *_phrase("adds {}", difference.added),
            *_phrase("drops {}", dropped),
            *_phrase("leaves {} empty, since BigQuery cannot drop a nested field", emptied),
        ),
    )


def _check(incremental: Incremental, state: TableState, difference: Difference) -> None:
    policy = incremental.on_schema_change
    if difference.retyped:
        raise PlanError(
            f"its query {' and '.join(difference.retyped)}, and an incremental run cannot change a type. "
            "Cast the column in the query, or rebuild the table with a full refresh."
        )
    if (difference.removed and policy != "SYNCHRONIZE") or (difference.added and policy == "FAIL"):
        raise PlanError(
            f'its query {difference}, which onSchemaChange "{policy}" does not allow. '
            "Change the query or that setting, or rebuild the table with a full refresh."
        )
    partition_column = state.partitioning.field if state.partitioning else ""
    for column in (*incremental.unique_key, partition_column, *state.clustering.fields):
        path = tuple(column.replace("`", "").lower().split("."))
        if any(path[: len(removed)] == removed for removed in difference.removed):
            raise PlanError(f"its query lacks {column}, and a key, partitioning or clustering column is never dropped")


def _extended(table: Fields, query: Fields) -> Fields:
    """The table's fields and the query's new ones. Only those that both have can stay required."""
    old, new = _by_key(table), _by_key(query)
    kept = [
        field.with_fields(_extended(field.fields, new[field.key].fields)) if field.key in new else _optional(field)
        for field in table
    ]
    return (*kept, *(_optional(field) for field in query if field.key not in old))


def _optional(field: Field) -> Field:
    return field.changed(mode="NULLABLE") if field.resource.get("mode") == "REQUIRED" else field


def _value(parent: str, wanted: Field, given: Field | None) -> str:
    """BigQuery assigns a struct's fields by position, so one of another shape is built again by name."""
    if given is None:
        return f"CAST(NULL AS {_declaration(wanted)})"
    value = f"{parent}.{quote_name(given.name)}"
    if _same_shape(wanted, given):
        return value
    if not wanted.fields:
        return f"CAST({value} AS {wanted.type})"
    if not wanted.repeated:
        return f"IF({value} IS NULL, NULL, {_struct(value, wanted, given)})"
    # The names grow with the depth, so that an inner array does not hide an outer one.
    item = f"{parent.partition('.')[0]}_item"
    elements = f"UNNEST({value}) AS {item} WITH OFFSET AS {item}_offset"
    return f"ARRAY(SELECT {_struct(item, wanted, given)} FROM {elements} ORDER BY {item}_offset)"


def _struct(value: str, wanted: Field, given: Field) -> str:
    sources = _by_key(given.fields)
    fields = (f"{_value(value, field, sources.get(field.key))} AS {quote_name(field.name)}" for field in wanted.fields)
    return f"STRUCT({', '.join(fields)})"


def _declaration(field: Field) -> str:
    element = field.type
    if field.fields:
        element += f"<{', '.join(f'{quote_name(nested.name)} {_declaration(nested)}' for nested in field.fields)}>"
    elif range_of := field.resource.get("rangeElementType"):
        element += f"<{range_of['type']}>"
    return f"ARRAY<{element}>" if field.repeated else element


def _same_shape(wanted: Field, given: Field) -> bool:
    return _declaration(wanted).lower() == _declaration(given).lower()


def _fits(given: Field, wanted: Field) -> bool:
    widens = not wanted.repeated and wanted.type in _FITS.get(given.type, ())
    return given.repeated == wanted.repeated and (given.type == wanted.type or widens)


def _type(field: Field) -> str:
    return f"ARRAY<{field.type}>" if field.repeated else field.type


def _by_key(fields: Fields) -> dict[str, Field]:
    return {field.key: field for field in fields}


def _phrase(template: str, paths: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """The template with the paths in it, or nothing where there are none."""
    return (template.format(", ".join(".".join(path) for path in paths)),) if paths else ()
