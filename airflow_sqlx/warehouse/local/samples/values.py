"""Reads a value as BigQuery writes it, and returns it in the form that the local warehouse casts from JSON."""

import base64
import json
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from airflow_sqlx.warehouse.local.samples.schema import BadLine, Field, find_field

Reader = Callable[[str], Any]

_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?"
_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d+)?)?"
_TRUTHS = {"true": True, "t": True, "yes": True, "y": True, "1": True}
_TRUTHS |= {"false": False, "f": False, "no": False, "n": False, "0": False}
LIKE_A_DATE = re.compile(
    r"(\d{4}([-/])\d\d?\2\d\d?|\d\d?([-/. ])(\d\d?|[A-Z][a-z]{2,8})\3\d{4}|\d\d?[-/](\d\d?|[A-Z][a-z]{2})[-/]\d\d"
    r"|[A-Z][a-z]{2,8} \d\d?, \d{4})([T ]\d\d?:.*)?"
)
EXAMPLES = {
    **dict.fromkeys(("FLOAT64", "NUMERIC", "BIGNUMERIC"), "1234.5"),
    "INT64": "1234",
    "BOOL": "true",
    "DATE": "2026-01-31",
    "TIME": "23:59:00",
    "DATETIME": "2026-01-31 23:59:00",
    "TIMESTAMP": "2026-01-31 23:59:00 UTC",
    "BYTES": "aGk= (base64)",
    "JSON": '{"a": 1}',
    "GEOGRAPHY": "POINT(1 2)",
    "INTERVAL": "0-1 2 3:00:00",
    "RANGE": "[2026-01-01, 2026-02-01)",
}


def _match(pattern: str, text: str) -> re.Match[str]:
    if found := re.fullmatch(pattern, text, re.ASCII):
        return found
    raise ValueError(text)


def _decimal(text: str, digits: int) -> Decimal:
    number = Decimal(_match(_NUMBER, text)[0])
    if number.adjusted() >= digits:
        raise ValueError(text)
    return number


def _integer(text: str) -> int:
    number = _decimal(text, 19)
    # A spreadsheet that shows a long id as 1.23E+15 has lost its digits.
    if number != int(number) or not -(2**63) <= number < 2**63 or "e" in text.lower():
        raise ValueError(text)
    return int(number)


def _timestamp(text: str) -> str:
    found = _match(rf"({_DAY}(?:[T ]{_CLOCK})?) ?(?P<zone>Z|UTC|[+-]\d\d(:?\d\d)?)?", text)
    moment = datetime.fromisoformat(found[1] + (found["zone"] or "").replace("UTC", "Z"))
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat()


def _interval(text: str) -> str:
    signed, years, months, days, clock = _match(r"(-?)(\d+)-(\d+) (-?\d+) (-?\d+:\d+:[\d.]+)", text).groups()
    return f"{signed}{int(years) * 12 + int(months)} months {days} days {clock}"


READERS: dict[str, Reader] = {
    "STRING": lambda text: text.encode().decode(),
    "INT64": _integer,
    "FLOAT64": lambda text: repr(float(_match(rf"{_NUMBER}|(?i:nan|[+-]?inf(inity)?)", text)[0])),
    "NUMERIC": lambda text: f"{_decimal(text, 29):f}",
    "BIGNUMERIC": lambda text: f"{_decimal(text, 20):f}",
    "BOOL": lambda text: _TRUTHS[_match("|".join(_TRUTHS), text.lower())[0]],
    "DATE": lambda text: date.fromisoformat(_match(rf"({_DAY})([T ]00:00(:00)?)?", text)[1]).isoformat(),
    "TIME": lambda text: time.fromisoformat(_match(_CLOCK, text)[0]).isoformat(),
    "DATETIME": lambda text: datetime.fromisoformat(_match(rf"{_DAY}([T ]{_CLOCK})?", text)[0]).isoformat(),
    "TIMESTAMP": _timestamp,
    "BYTES": lambda text: "".join(f"\\x{byte:02X}" for byte in base64.b64decode(text, validate=True)),
    "JSON": json.loads,
    "GEOGRAPHY": lambda text: _match(r"(?is)[a-z]+ ?(\(.*\)|EMPTY)", text)[0],
    "INTERVAL": _interval,
}


def not_of_type(value: object, column: str, kind: str, line: int) -> BadLine:
    """Return the error for a value that its column cannot hold."""
    example = f", such as {EXAMPLES[kind]}" if kind in EXAMPLES else ""
    return BadLine(f"{column}: {shown(value)} is not of the type {kind}{example}.", line)


def shown(value: object) -> str:
    """Return a value for a message."""
    text = str(value) if isinstance(value, Decimal) else json.dumps(value, default=float, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:60]}..."


def from_json(value: Any, field: Field, line: int, path: str) -> Any:
    """Return a value of parsed JSON as the field's type. A field that is left out is NULL, or an empty array."""
    if not field.repeated:
        return _element(value, field, line, path)
    if not isinstance(value, list | None) or (field.kind != "JSON" and None in (value or ())):
        raise BadLine(f"{path}: {shown(value)} is not an array, or has a null in it.", line)
    return [_element(item, field, line, path) for item in value or ()]


def _element(value: Any, field: Field, line: int, path: str) -> Any:
    if value is None:
        if (field.mode or "").upper() == "REQUIRED":
            raise BadLine(f"{path} is REQUIRED, but has no value.", line)
        return None
    if field.kind == "JSON":
        return value
    if field.kind == "STRUCT" and isinstance(value, dict):
        given = {find_field(name, field.fields, line).name: item for name, item in value.items()}
        prefix = f"{path}." if path else ""
        return {each.name: from_json(given.get(each.name), each, line, prefix + each.name) for each in field.fields}
    if field.kind == "STRUCT" or isinstance(value, dict | list):
        raise not_of_type(value, path, field.kind, line)
    text = str(value).lower() if isinstance(value, bool) else str(value)
    try:
        return _range(text, field.range_element_type.type) if field.range_element_type else READERS[field.kind](text)
    except (ValueError, OverflowError):
        raise not_of_type(value, path, field.kind, line) from None


def _range(text: str, kind: str) -> dict[str, str | None]:
    bounds = _match(r"\[(.+), (.+)\)", text).groups()
    start, end = (None if bound == "UNBOUNDED" else READERS[kind](bound) for bound in bounds)
    return {"__range_start": start, "__range_end": end}


def fits(reader: Reader, texts: list[str]) -> bool:
    """Return whether the reader takes every text."""
    try:
        for text in texts:
            reader(text)
    except (ValueError, OverflowError):
        return False
    return True


def check_digits(name: str, numbers: list[tuple[int, str]]) -> None:
    """Refuse to guess FLOAT64 for a column in which it would change a number."""
    for line, text in numbers:
        exact = Decimal(text)
        if exact.is_finite() and exact not in (Decimal(repr(float(text))), Decimal(f"{float(text):.17g}")):
            cause = f"{name}: {shown(text)} has more digits than FLOAT64 holds."
            raise BadLine(f"{cause} Give the column a type: NUMERIC, BIGNUMERIC, or FLOAT64 to round it.", line)
