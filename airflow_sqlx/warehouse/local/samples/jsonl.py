"""Reads a sample that has one JSON object on each line."""

import json
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from airflow_sqlx.warehouse.local.samples.schema import BadLine, Field, check_fields
from airflow_sqlx.warehouse.local.samples.values import (
    LIKE_A_DATE,
    READERS,
    check_digits,
    fits,
    from_json,
    not_of_type,
    shown,
)

_KINDS = {bool: "BOOL", int: "INT64", Decimal: "FLOAT64", float: "FLOAT64", str: "STRING", dict: "STRUCT"}


def read_jsonl(text: str, fields: list[Field] | None) -> tuple[list[Field], list[dict[str, Any]]]:
    """Return the columns and the rows. Without `fields`, the values decide the types."""
    rows = [(number, _parse(line, number)) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if fields is None:
        if not rows:
            raise BadLine("The file has no rows to take the columns from. For an empty table, write a schema file.")
        fields = _infer_fields(rows)
    row_type = Field("", "STRUCT", fields=fields)
    return fields, [from_json(row, row_type, line, "") for line, row in rows]


def _parse(text: str, line: int) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(set(names := [name.casefold() for name, _ in pairs])) < len(names):
            raise BadLine(f"The key {max(names, key=names.count)!r} is there twice.", line)
        return dict(pairs)

    try:
        row = json.loads(text, parse_float=Decimal, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise BadLine(f"Not JSON at column {error.colno}: {error.msg}. Write one object on each line.", line) from None
    if not isinstance(row, dict):
        raise BadLine(f"{shown(row)} is not an object. Write one object on each line.", line)
    return row


def _infer_fields(objects: list[tuple[int, dict[str, Any]]]) -> list[Field]:
    columns: dict[str, tuple[str, list[tuple[int, Any]]]] = {}
    for line, each in objects:
        for name, value in each.items():
            if name.casefold() not in columns:
                check_fields([Field(name, "STRING")], line)
            _, values = columns.setdefault(name.casefold(), (name, []))
            if value is not None:
                values.append((line, value))
    if not columns:
        raise BadLine(
            "An object is empty on every line, so its fields are unknown. Write a schema file.", objects[0][0]
        )
    return [_infer(name, values) for name, values in columns.values()]


def _infer(name: str, values: list[tuple[int, Any]]) -> Field:
    if not any(isinstance(value, list) for _, value in values):
        return _infer_element(name, values)
    items = [(line, item) for line, value in values if isinstance(value, list) for item in value if item is not None]
    return replace(_infer_element(name, items), mode="REPEATED")


def _infer_element(name: str, values: list[tuple[int, Any]]) -> Field:
    kinds: dict[str, int] = {}
    for line, value in values:
        if isinstance(value, list):
            raise BadLine(f"{name}: BigQuery has no arrays of arrays.", line)
        kinds.setdefault(_KINDS[type(value)], line)
        if len(kinds) > 1 and kinds.keys() != {"INT64", "FLOAT64"}:
            kind, first = next(iter(kinds.items()))
            cause = f"{name}: {shown(value)} is not of the type {kind}, as on line {first}."
            raise BadLine(f"{cause} Correct it, or give the type in a schema file.", line)
    if "STRUCT" in kinds:
        return Field(name, "STRUCT", fields=_infer_fields(values))
    if "STRING" in kinds:
        texts = [value for _, value in values]
        dated = ("TIMESTAMP", "TIME") if any(":" in text for text in texts) else ("DATE",)
        kind = next((kind for kind in dated if fits(READERS[kind], texts)), "STRING")
        if kind == "STRING" and all(map(LIKE_A_DATE.fullmatch, texts)):
            line, text = next(each for each in values if not fits(READERS[dated[0]], [each[1]]))
            raise BadLine(f"{not_of_type(text, name, dated[0], line)} If it is text, say so in a schema file.", line)
        return Field(name, kind)
    if "FLOAT64" in kinds:
        check_digits(name, [(line, str(value)) for line, value in values])
    return Field(name, "FLOAT64" if "FLOAT64" in kinds else next(iter(kinds), "STRING"))
