"""Finds the comments, strings, quoted names and lines of SQL text, for `Sql` and for the tokenizer.

The patterns are compiled on first use, so that loading a cached graph does not pay for them.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

# For the flags VERBOSE and DOTALL.
COMMENT_STRING_OR_NAME = r"""
      (?P<comment> (?:--|\#)[^\r\n]* | /\*.*?(?:\*/|\Z) )
    | (?P<string> [rRbB]{0,2} (?: '''(?:\\.|[^\\])*?''' | \"\"\"(?:\\.|[^\\])*?\"\"\"
                                | '(?:\\.|[^\\'\n])*+' | "(?:\\.|[^\\"\n])*+" ) )
    | (?P<name> `(?:\\.|[^\\`\n])*+` )
"""
LINE_BREAK = r"\r\n|\r|\n"


def _scan(sql: str) -> Iterator[re.Match[str]]:
    return re.finditer(COMMENT_STRING_OR_NAME, sql, re.VERBOSE | re.DOTALL)


def find_quoted_names(sql: str) -> Iterator[re.Match[str]]:
    """Yield the names in backticks, except in comments and strings."""
    return (match for match in _scan(sql) if match.lastgroup == "name")


def names_in_use(sql: str, names: Iterable[str]) -> set[str]:
    """Return those of the dotted `names` that stand whole in code or in a string, with or without backticks."""
    cuts = [0, *(offset for match in _scan(sql) if match.lastgroup == "comment" for offset in match.span()), len(sql)]
    code = " ".join(sql[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True))
    return {name for name in names if re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", code)}


def offset_of_line(sql: str, line: int) -> int | None:
    """Return the offset of the first character of a line that is not white space, or of a blank line's start.

    Lines count from 1. Return None if there is no such line.
    """
    start = 0
    if line != 1:
        if line < 1 or not (line_break := next(islice(re.finditer(LINE_BREAK, sql), line - 2, None), None)):
            return None
        start = line_break.end()
    indent = re.compile(r"[^\S\r\n]*+(?=\S)").match(sql, start)
    return indent.end() if indent else start
