"""Splits SQL into tokens, to tell its code from its comments and strings.

This is no parser: every task is a new process, and importing one would cost more than the rest of planning.
"""

import re
from typing import NamedTuple

from airflow_sqlx.graph.model import Target
from airflow_sqlx.graph.sql_text import COMMENT_STRING_OR_NAME, LINE_BREAK

_TOKEN = re.compile(COMMENT_STRING_OR_NAME + r"| (?P<word> @{0,2}\w+ ) | (?P<symbol> \S )", re.VERBOSE | re.DOTALL)
_LINE_BREAK = re.compile(LINE_BREAK)


class Token(NamedTuple):
    """A string, a quoted name, a word or a symbol, and its offset in the SQL."""

    kind: str
    text: str
    start: int

    @property
    def word(self) -> str:
        """The keyword or symbol in upper case, or "" for anything in quotes."""
        return self.text.upper() if self.kind in ("word", "symbol") else ""

    @property
    def name(self) -> str:
        """The token as a variable, a column or the last part of a path, in lower case."""
        return self.text.strip("`").rpartition(".")[2].lower() if self.kind in ("word", "name") else ""


def tokenize(sql: str) -> list[Token]:
    """Return the tokens of `sql`, without white space and comments."""
    matches = _TOKEN.finditer(sql)
    return [Token(match.lastgroup or "", match[0], match.start()) for match in matches if match.lastgroup != "comment"]


def closed(sql: str) -> str:
    """Return `sql` with a line break after it if it ends in a line comment, so that more SQL can follow."""
    if "--" not in sql and "#" not in sql:
        return sql
    last = [match[0] for match in _TOKEN.finditer(sql)][-1:]
    return sql + "\n" if last and last[0].startswith(("--", "#")) else sql


def lines(sql: str) -> list[str]:
    """Split `sql` into lines as BigQuery counts them. `str.splitlines` breaks at more characters."""
    return _LINE_BREAK.split(sql)


def without_comments(sql: str, *, keep_strings: bool) -> str:
    """Return `sql` with a space in place of each comment, and of each string unless `keep_strings` is set."""
    dropped = ("comment",) if keep_strings else ("comment", "string")
    return _TOKEN.sub(lambda match: " " if match.lastgroup in dropped else match[0], sql)


def mentions(sql: str, target: Target, *, in_strings: bool = False) -> bool:
    """Return whether the code names the table, with or without its project, however it is quoted."""
    dot = r"\s*\.\s*"
    path = f"(?:{re.escape(target.project)}{dot})?{re.escape(target.dataset)}{dot}{re.escape(target.name)}"
    code = without_comments(sql, keep_strings=in_strings).replace("`", "")
    return re.search(rf"(?<![\w.-]){path}(?![\w-])", code) is not None
