"""Splits a SQLX file into blocks, statements and placeholders, as spans of its text.

It recognizes BigQuery's strings and comments only to tell where `${`, `---` and braces count. It takes linear time.
"""

import re
from functools import cache

from msgspec import Struct

from airflow_sqlx.compiler.diagnostics import SourceError, line_at
from airflow_sqlx.compiler.syntax.javascript import JavaScript, Skipper, skipper

Span = tuple[int, int]
KEYWORDS = ("config", "js", "pre_operations", "post_operations", "incremental_where")
INPUT_HEADER = r'(?<!\w)input\s*("[^"\n]+"(?:\s*,\s*"[^"\n]+")*)\Z'


def _quoted_text(quote: str) -> str:
    # A backslash does not escape a placeholder. Only triple quotes span lines.
    if len(quote) == 1:
        return rf"[^{quote}\\$\n] | \\(?!\$\{{)[^\n] | \\(?=\$\{{) | \$(?!\{{)"
    return rf"[^{quote[0]}\\$] | \\(?!\$\{{). | \\(?=\$\{{) | \$(?!\{{) | {quote[0]}(?!{quote[:2]})"


@cache
def _skip_quoted(quote: str) -> Skipper:
    return skipper(_quoted_text(quote))


# Stops at a brace, a placeholder, a separator, a # comment, or quoted text that may hold one of those.
skip_sql = skipper(r"""
      [^-/\#'"`${}]+
    | (?: --(?!-[^\S\n]*(?:\n|\Z))[^\n]* | /\*.*?\*/ ) ()
    | '(?!'') (?:[^'\\$\n] | \\[^$\n] | \$(?!\{))* '
    | "(?!"") [^"\\$\n]* "
    | `[^`\\$\n]*`
    | -(?!-) | /(?!\*) | \$(?!\{)
""")
# A # comment's placeholders count, unless they are commented out once more.
HASH_COMMENT_TEXT = r"[^-/$\n] | --[^\n]* | /\*[^\n]*?(?:\*/|(?=\n)|\Z) | [-/] | \$(?!\{)"


@cache
def _skip_hash_comment() -> Skipper:
    return skipper(HASH_COMMENT_TEXT)


class Piece(Struct, gc=False):
    """A span of SQL with no block inside it, and the placeholders in it."""

    start: int
    end: int
    placeholders: list[Span]


Statement = list[Piece]


class Block(Struct, gc=False):
    """A block of SQL. `names` are those of an `input` block."""

    keyword: str
    start: int
    statements: list[Statement]
    names: tuple[str, ...] = ()


class Sqlx(Struct, gc=False):
    """A lexed SQLX file. All positions are offsets in `text`."""

    text: str
    # The spans between the braces.
    configs: list[Span]
    scripts: list[Span]
    # The SQL outside all blocks.
    statements: list[Statement]
    blocks: list[Block]
    # The offsets of likely mistakes, for warnings.
    dropped_backslashes: list[int]
    unclosed_comment: int | None = None


def lex(text: str, max_nesting: int) -> Sqlx:
    """Split a SQLX file into its parts. Raise SourceError if one is never closed or nests too deeply."""
    return _Lexer(text, max_nesting).read_file()


class _Lexer:
    def __init__(self, text: str, max_nesting: int) -> None:
        self._text = text
        self._javascript = JavaScript(text, max_nesting)
        self._file = Sqlx(text, [], [], [], [], [])

    def read_file(self) -> Sqlx:
        self._file.statements, _ = self._read_sql(0, in_block=False)
        self._file.dropped_backslashes = self._javascript.dropped_backslashes()
        return self._file

    def _read_sql(self, start: int, in_block: bool) -> tuple[list[Statement], int]:
        """Return the statements from `start`, and the offset of the closing brace or of the text's end."""
        text = self._text
        piece = Piece(start, start, [])
        statements = [[piece]]
        position, braces = start, 0
        while True:
            skipped = skip_sql(text, position)
            stop = piece.end = skipped.end()
            character = text[stop : stop + 1]
            if character == "$":
                position = self._after_placeholder(stop, piece)
            elif not character or (character == "}" and in_block and not braces):
                return statements, stop
            elif character == "{" and not in_block and (block := self._read_block(max(position, skipped.end(1)), stop)):
                piece.end, position = block
                piece = Piece(position, position, [])
                statements[-1].append(piece)
            elif character == "-":
                position = stop + len("---")
                piece = Piece(position, position, [])
                statements.append([piece])
            elif character in "{}":
                braces += 1 if character == "{" else -1
                position = stop + 1
            elif character == "#":
                position = self._after_hash_comment(stop, piece, start if in_block else None)
            elif character == "/":
                self._file.unclosed_comment, position = stop, len(text)
            else:
                position = self._after_quoted(stop, piece)

    def _after_placeholder(self, start: int, piece: Piece) -> int:
        end = self._javascript.closing_brace(start + 2) + 1
        if end > len(self._text):
            message = 'This ${ is never closed. To put those two characters in the SQL, write ${"$"}{.'
            raise SourceError(message, line_at(self._text, start))
        piece.placeholders.append((start, end))
        return end

    def _after_text(self, skip: Skipper, position: int, piece: Piece) -> int:
        while self._text.startswith("${", position := skip(self._text, position).end()):
            position = self._after_placeholder(position, piece)
        return position

    def _after_quoted(self, start: int, piece: Piece) -> int:
        quote = self._text[start]
        if quote != "`" and self._text.startswith(quote * 3, start):
            quote *= 3
        end = self._after_text(_skip_quoted(quote), start + len(quote), piece)
        return end + len(quote) if self._text.startswith(quote, end) else end

    def _after_hash_comment(self, start: int, piece: Piece, block_start: int | None) -> int:
        end = self._after_text(_skip_hash_comment(), start, piece)
        # `pre_operations { select 1 # why }` is closed, as it is in Dataform.
        if block_start is not None and self._text.rfind("\n", block_start, start) < 0:
            plain_start = max(start, piece.placeholders[-1][1] if piece.placeholders else 0)
            tail = self._text[plain_start:end].rstrip()
            if tail.endswith("}") and tail.count("}") > tail.count("{"):
                return plain_start + len(tail) - 1
        return end

    def _read_block(self, floor: int, brace: int) -> Span | None:
        """Read the block that `brace` opens and return its span, or None if no keyword stands after `floor`."""
        header = self._text[floor:brace].rstrip()
        keyword, names = _last_word(header), tuple[str, ...]()
        start = floor + len(header) - len(keyword)
        if not keyword:
            labelled = re.search(INPUT_HEADER, header) if header.endswith('"') else None
            if not labelled:
                return None
            keyword, start, names = "input", floor + labelled.start(), tuple(labelled[1].split('"')[1::2])
        if keyword in ("config", "js"):
            end = self._javascript.closing_brace(brace + 1)
            (self._file.configs if keyword == "config" else self._file.scripts).append((brace + 1, end))
        else:
            statements, end = self._read_sql(brace + 1, in_block=True)
            self._file.blocks.append(Block(keyword, start, statements, names))
        if end == len(self._text):
            raise SourceError(f"This {keyword} block is never closed.", line_at(self._text, start))
        return start, end + 1


def _last_word(header: str) -> str:
    """Return the block keyword that `header` ends with, or ""."""
    for keyword in KEYWORDS:
        if header.endswith(keyword):
            before = header[-len(keyword) - 1 : -len(keyword)]
            return "" if before.isalnum() or before in ("_", ".") else keyword
    return ""
