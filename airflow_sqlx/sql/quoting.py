"""Quotes names and strings, so that they can never be read as code."""

import re

from airflow_sqlx.graph.model import Target
from airflow_sqlx.sql.tokens import closed

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def _quoted(text: str, quote: str) -> str:
    escaped = text.replace("\\", "\\\\").replace(quote, "\\" + quote)
    return quote + _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}".replace("\\u000a", "\\n"), escaped) + quote


def quote_string(text: str) -> str:
    """Return `text` as a BigQuery string literal."""
    return _quoted(text, '"')


def quote_name(name: str | Target) -> str:
    """Return a name or a target in backticks."""
    return _quoted(str(name), "`")


def quote_labels(labels: dict[str, str]) -> str:
    """Return labels as the value of a table's option."""
    pairs = (f"({quote_string(key)}, {quote_string(value)})" for key, value in labels.items())
    return f"[{', '.join(pairs)}]"


def quote_path(path: str) -> str:
    """Quote a column or `struct.field` from a config, unless it already has backticks."""
    return path if "`" in path else ".".join(quote_name(part.strip()) for part in path.split("."))


def enclose(sql: str) -> str:
    """Return `sql` in parentheses, also if it ends in a comment."""
    return f"({closed(sql)})"
