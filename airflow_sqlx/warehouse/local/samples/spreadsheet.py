"""Reads a CSV sample, also as a spreadsheet saves it. Where a column could mean two things, it stops and says so."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any
from unicodedata import normalize

from airflow_sqlx.warehouse.local.samples.schema import BadLine, Field, check_fields, find_field
from airflow_sqlx.warehouse.local.samples.values import (
    LIKE_A_DATE,
    READERS,
    Reader,
    check_digits,
    fits,
    from_json,
    not_of_type,
    shown,
)

# Each row or cell comes with its line.
Row = tuple[int, list[str]]
Cells = list[tuple[int, str]]

_DELIMITERS = ",;\t|"
_NO_VALUE = {"", "null", "\\n", "na", "n/a", "#n/a", "none", "-"}
_NUMBERS = ("INT64", "FLOAT64", "NUMERIC", "BIGNUMERIC")
_DAY_FORMATS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%Y-%m-%d"),
    *("%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCK_FORMATS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_AMOUNT = r"\d{1,3}([,.'’\s]\d{3})*([.,]\d+)?|\d+([.,]\d+)?([eE][+-]\d+)?"  # noqa: RUF001
_UNIT = r"([$€£¥%]|USD|EUR|GBP)?"
_LOOKS_LIKE = {
    "FLOAT64": re.compile(rf"[-(]?{_UNIT}\s?-?({_AMOUNT})\s?{_UNIT}[-)]?"),
    "DATE": LIKE_A_DATE,
}
_DATE_NAME = re.compile(r"(?i)(^|[_ ])(date|day|at|on|time|timestamp|created|updated)$|^date[_ ]")
_DAY_NUMBER = re.compile(r"[34]\d{4}([.,]\d+)?")
_TOTAL = re.compile(r"(?i)(grand |sub)?totals?:?|sum")


def read_csv(text: str, schema: list[Field] | None) -> tuple[list[Field], list[dict[str, Any]]]:
    """Return the columns and the rows. A column's type is in `schema`, in its name (`zip:STRING`), or in its values."""
    delimiter, (line, names), rows = _read_table(text)
    header = [_header_field(name, schema, line) for name in names]
    check_fields([field if field.type else Field(field.name, "STRING") for field in header], line)
    fields, columns = [], {}
    for index, field in enumerate(header):
        cells = [(line, row[index]) for line, row in rows]
        fields.append(field := field if field.type else Field(field.name, _infer(field.name, cells)))
        columns[field.name] = _read_column(field, cells, decimal_comma=delimiter == ";")
    for field in schema or ():
        if field.name not in columns:
            columns[field.name] = [from_json(None, field, line, field.name) for line, _ in rows]
    return schema or fields, [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _read_table(text: str) -> tuple[str, Row, list[Row]]:
    """Return the delimiter, the header and the rows, without empty rows and columns."""
    # Excel reads such a first line as the name of the delimiter.
    text = re.sub(r"\Asep=.$", "", text, flags=re.MULTILINE)
    delimiter = max(_DELIMITERS, key=partial(_header_width, text))
    rows = list(_rows(text, delimiter, strict=True))
    if not rows:
        raise BadLine("The file is empty. Its first line should name the columns.")
    (first, names), *rows = rows
    named = [index for index, name in enumerate(names) if name.strip()]
    hint = f"Line {first} is taken as the column names: remove any title above them, and quote a value that holds"
    for line, row in rows:
        if stray := [cell for index, cell in enumerate(row) if cell.strip() and index not in named]:
            raise BadLine(f"{shown(stray[0])} is in a column that has no name. {hint} {delimiter!r}.", line)
        if len(row) <= named[-1]:
            raise BadLine(f"The row has {len(row)} of {len(named)} values. Remove it if it is a note.", line)
        if row == names:
            raise BadLine("The row repeats the column names. Remove it.", line)
    if len(rows) > 1 and _TOTAL.fullmatch(rows[-1][1][named[0]].strip()):
        raise BadLine("The last row looks like a total. Remove it, or move it up if it is data.", rows[-1][0])
    header, *rows = [(line, [row[index] for index in named]) for line, row in [(first, names), *rows]]
    return delimiter, header, rows


def _header_width(text: str, delimiter: str) -> int:
    return len(next(_rows(text, delimiter, strict=False), (0, []))[1])


def _rows(text: str, delimiter: str, *, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    # Spaces before a value belong to it, unless the column names have them too.
    is_padded = f"{delimiter} " in text.lstrip().partition("\n")[0]
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=is_padded, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(cell.strip(f"{_DELIMITERS} ") for cell in row):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadLine(f'A quote is not closed, or one inside a value is not doubled as "" ({error}).', line) from None


def _header_field(text: str, schema: list[Field] | None, line: int) -> Field:
    if schema:
        return find_field(text.strip(), schema, line)
    name, _, kind = (part.strip() for part in text.partition(":"))
    if _LOOKS_LIKE["FLOAT64"].fullmatch(name) and not kind:
        raise BadLine(f"{shown(name)} is a value, but this line should name the columns. Or write {name}:STRING.", line)
    return Field(name, kind)


def _present(cells: Cells) -> Cells:
    """Return the cells that have a value, with plain digits and signs, as a column that is not text reads them."""
    plain = ((line, normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").strip()) for line, text in cells)
    return [(line, text) for line, text in plain if text.lower() not in _NO_VALUE]


def _infer(name: str, cells: Cells) -> str:
    """Return the type that all the values have."""
    present = _present(cells)
    texts = [text for _, text in present]
    # Postcodes, phone numbers and ids that are too long for a number would lose digits. 1E5 is a product's code.
    if not texts or any(re.fullmatch(r"0\d+|\+\d{7,}|\d{20,}|\d+[eE]\d+", text) for text in texts):
        return "STRING"
    if all(text.lower() in ("true", "false") for text in texts):
        return "BOOL"
    if _DATE_NAME.search(name) and all(_DAY_NUMBER.fullmatch(text) for text in texts):
        cause = f"{name}: {texts[0]} may be a spreadsheet's number for a date. Write it as 2026-01-31"
        raise BadLine(f"{cause}, or give the type, as in {name}:INT64.", present[0][0])
    if all(re.fullmatch(r"[+-]?\d+", text) for text in texts):
        return "INT64" if fits(READERS["INT64"], texts) else "STRING"
    dated = ("TIMESTAMP", "TIME") if any(":" in text for text in texts) else ("DATE",)
    # Commas between thousands leave a whole number whole.
    if fits(partial(_number, READERS["INT64"], ","), texts) and not any("." in text for text in texts):
        return "INT64"
    if fits(READERS["FLOAT64"], texts):
        check_digits(name, present)
    for kind in ("FLOAT64", *dated):
        if any(fits(reader, texts) for reader in _spellings(kind)):
            return kind
    for kind, pattern in _LOOKS_LIKE.items():
        if sum(bool(pattern.fullmatch(text)) for text in texts) >= len(texts) / 2:
            kind = dated[0] if kind == "DATE" else kind
            line, text = _first_misfit(_spellings(kind), present)
            raise BadLine(f"{not_of_type(text, name, kind, line)} If it is text, name the column {name}:STRING.", line)
    return "STRING"


def _read_column(field: Field, cells: Cells, *, decimal_comma: bool) -> list[Any]:
    if field.repeated or field.kind in ("STRUCT", "RANGE"):
        if present := _present(cells):
            raise BadLine(f"{field.name} is nested, which a CSV file cannot hold. Use a .jsonl file.", present[0][0])
        return [from_json(None, field, line, field.name) for line, _ in cells]
    is_text = field.kind in ("STRING", "JSON")
    present = [(line, text) for line, text in cells if text] if is_text else _present(cells)
    texts = [text for _, text in present]
    plain, *_ = spellings = _spellings(field.kind)
    # Where commas separate decimals, 1.234 may be a thousand.
    trusted = fits(plain, texts) and not (decimal_comma and field.kind in _NUMBERS)
    readings = [list(map(reader, texts)) for reader in ([plain] if trusted else spellings) if fits(reader, texts)]
    if not readings:
        line, text = _first_misfit(spellings, present)
        raise not_of_type(text, field.name, field.kind, line)
    for (line, text), (value, *others) in zip(present, zip(*readings, strict=True), strict=True):
        if different := [other for other in others if other != value]:
            fix = "Write dates as 2026-01-31 and numbers as 1234.5, with commas between columns"
            raise BadLine(f"{field.name}: {shown(text)} could be {value} or {different[0]}. {fix}.", line)
    values = dict(zip((line for line, _ in present), readings[0], strict=True))
    return [values[line] if line in values else from_json(None, field, line, field.name) for line, _ in cells]


def _first_misfit(spellings: list[Reader], cells: Cells) -> tuple[int, str]:
    """Return the cell at which the spelling that gets furthest fails."""
    return max(next(cell for cell in cells if not fits(reader, [cell[1]])) for reader in spellings)


def _spellings(kind: str) -> list[Reader]:
    """Return the ways in which a whole column of this type may be written, BigQuery's own first."""
    plain = READERS[kind]
    if kind in _NUMBERS:
        return [plain, partial(_number, plain, ","), partial(_number, plain, ".")]
    if kind in ("DATE", "DATETIME", "TIMESTAMP"):
        clocks = ("", *(f" {clock}" for clock in _CLOCK_FORMATS))
        return [plain, *(partial(_moment, plain, "%Y-%m-%d %H:%M:%S", day, clocks) for day in _DAY_FORMATS)]
    return [plain, partial(_moment, plain, "%H:%M:%S", "", _CLOCK_FORMATS)] if kind == "TIME" else [plain]


def _number(plain: Reader, thousands: str, text: str) -> Any:
    point = "," if thousands == "." else "."
    separator = rf"[{thousands}'\s]"
    if not re.fullmatch(rf"[+-]?([1-9]\d{{0,2}}({separator}\d{{3}})+|\d+)([{point}]\d+)?", text):
        raise ValueError(text)
    return plain(re.sub(separator, "", text).replace(point, "."))


def _moment(plain: Reader, standard: str, day: str, clocks: tuple[str, ...], text: str) -> Any:
    for clock in clocks:
        with suppress(ValueError):
            moment = datetime.strptime(text, day + clock)
            return plain(moment.strftime(f"{standard}.%f" if moment.microsecond else standard))
    raise ValueError(text)
