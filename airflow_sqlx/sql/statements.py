"""Splits a script into statements, and works out what each can change.

A block, a loop or an IF is one statement, made of commands. Calls and dynamic SQL are assumed to do the worst.
"""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import dropwhile, islice, takewhile

from msgspec import Struct

from airflow_sqlx.graph.model import NO_SQL, Place, Sql, Target
from airflow_sqlx.graph.sql_text import offset_of_line
from airflow_sqlx.sql.tokens import Token, lines, mentions, tokenize, without_comments

_DML = ("INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE")
_READS = ("SELECT", "WITH", "FROM", "(", "ASSERT", "RAISE", "RETURN", "BREAK", "LEAVE", "CONTINUE", "ITERATE")
# The words between a command's first word and the name of what it changes.
_MODIFIERS = re.compile(
    "OR|REPLACE|TEMP|TEMPORARY|MATERIALIZED|EXTERNAL|SNAPSHOT|AGGREGATE|TABLE|VIEW|FUNCTION|PROCEDURE|SCHEMA|MODEL"
    "|ALL|ROW|ACCESS|POLICY|POLICIES|SEARCH|VECTOR|INDEX|IF|NOT|EXISTS|INTO|FROM"
)
# How each piece of control flow changes the depth, and the word that ends it. "" is the piece's own word.
_CONTROL: dict[str, tuple[int, str]] = {
    **dict.fromkeys(("BEGIN", "LOOP", "REPEAT"), (1, "")),
    **dict.fromkeys(("IF", "CASE"), (1, "THEN")),
    **dict.fromkeys(("WHILE", "FOR"), (1, "DO")),
    **dict.fromkeys(("ELSEIF", "WHEN", "EXCEPTION"), (0, "THEN")),
    "ELSE": (0, ""),
    **dict.fromkeys(("END", "UNTIL"), (-1, ";")),
}
_CREATE_POLICY = re.compile("CREATE (?:OR REPLACE )?ROW ACCESS POLICY(?: IF NOT EXISTS)?", re.IGNORECASE)
_DYNAMIC_DML = re.compile(rf"""[rR]?['"]+\s*(?:{"|".join(_DML)})\b""", re.IGNORECASE)


class Effect(Enum):
    """What a command can change."""

    NONE = auto()
    # Variables, temporary tables and functions: gone when the job ends.
    LOCAL = auto()
    ROWS = auto()
    TRANSACTION = auto()
    # DDL, grants, exports, calls and dynamic SQL.
    OTHER = auto()


class Command(Struct, frozen=True):
    """A simple statement, with no other statements inside it."""

    tokens: list[Token]
    effect: Effect
    # The name of what it makes or changes.
    path: list[Token]

    @property
    def head(self) -> list[str]:
        """The words before `path`, such as CREATE OR REPLACE TABLE."""
        return [token.word for token in self.tokens[: self.tokens.index(self.path[0]) if self.path else None]]

    @property
    def subject(self) -> str:
        """The last part of `path`, in lower case."""
        return self.path[-1].name if self.path else ""

    @property
    def dotted(self) -> str:
        """`path` as text, without backticks."""
        return _dotted(self.path)

    @property
    def spaced(self) -> str:
        """Its tokens on one line, with no comments."""
        return " ".join(token.text for token in self.tokens).replace(" - ", "-")

    @property
    def defines(self) -> set[str]:
        """The variables that it declares or sets, or else its subject."""
        if self.starts("SET"):
            return {token.name for token in takewhile(lambda token: token.word != "=", self.tokens[1:])} - {""}
        if self.starts("DECLARE"):
            end = next((index for index in range(2, len(self.tokens), 2) if self.tokens[index].word != ","), 2)
            return {token.name for token in self.tokens[1:end:2]}
        return {self.subject}

    def is_on(self, target: Target) -> bool:
        """Return whether `target` is what the command creates or changes."""
        return mentions("".join(token.text for token in self.path), target)

    def starts(self, *words: str) -> bool:
        """Return whether the command starts with these upper-case words."""
        return tuple(token.word for token in self.tokens[: len(words)]) == words

    def has(self, word: str) -> bool:
        """Return whether the command contains this upper-case word outside quotes."""
        return any(token.word == word for token in self.tokens)


class Statement(Struct, frozen=True):
    """A top-level statement of a script: one command, or a block, loop or IF with the commands inside it.

    Plans are put together from statements, and a retry resumes between two of them. Each remembers the SQL that it was
    split from, so that an error in it can be shown at the user's file and line.
    """

    # As written, with its comments and without its final semicolon.
    text: str
    tokens: list[Token]
    commands: list[Command]
    # Its lines in the script that it came from.
    first_line: int
    last_line: int
    # How many blocks it leaves open for another part of the script to close. Negative if it closes some.
    depth: int
    # The SQL that it was split from, and the offset of `text` in it.
    source: Sql = NO_SQL
    offset: int = 0

    def place_of(self, line: int) -> Place | None:
        """Return the file and line that a line of `text` came from, or None if unknown. Lines count from 1."""
        offset = offset_of_line(self.text, line)
        return None if offset is None else self.source.place_at(self.offset + offset)

    @property
    def whole(self) -> bool:
        """Whether it closes the blocks that it opens, and no others."""
        return self.depth == 0

    @property
    def code(self) -> str:
        """The text without comments."""
        return without_comments(self.text, keep_strings=True).strip()

    @property
    def effects(self) -> set[Effect]:
        """What its commands can change."""
        return {command.effect for command in self.commands}

    @property
    def persists(self) -> bool:
        """Whether it can change anything that outlives the job."""
        return bool(self.effects - {Effect.NONE, Effect.LOCAL})

    @property
    def may_set(self) -> set[str]:
        """The variables and temporary objects that it may change, also by INTO or as a procedure's arguments."""
        names: set[str] = set()
        for command in self.commands:
            if command.effect is Effect.LOCAL and not command.starts("CREATE", "TABLE", "IF"):
                names |= command.defines
            elif command.starts("CALL"):
                names |= {token.name for token in command.tokens[1 + len(command.path) :] if token.kind == "word"}
            elif command.starts("EXECUTE"):
                into = dropwhile(lambda token: token.word != "INTO", command.tokens)
                names |= {token.name for token in takewhile(lambda token: token.word != "USING", islice(into, 1, None))}
        return names - {""}

    @property
    def returns(self) -> bool:
        """Whether it may end the script."""
        return any(command.starts("RETURN") for command in self.commands)

    @property
    def compound(self) -> bool:
        """Whether it can commit more than once."""
        return [command.tokens for command in self.commands] != [self.tokens] or self.tokens[0].word == "CALL"

    @property
    def names(self) -> set[str]:
        """Every word and quoted name in it, in lower case."""
        return {token.name for token in self.tokens} - {""}

    def same_as(self, other: "Statement") -> bool:
        """Return whether the two differ only in white space, comments and how they treat a policy that exists."""
        return _spelling(self) == _spelling(other)


def _spelling(statement: Statement) -> str:
    return _CREATE_POLICY.sub("CREATE ROW ACCESS POLICY", " ".join(token.text for token in statement.tokens))


class Splitter:
    """Splits the parts of one script in order, remembering the temporary tables that earlier parts created."""

    def __init__(self) -> None:
        self._temporary: set[str] = set()

    def split(self, parts: Iterable[Sql | str]) -> list[Statement]:
        """Split each part into its statements, and return them all in order."""
        sources = (Sql(part) if isinstance(part, str) else part for part in parts)
        return [statement for source in sources for statement in self._statements(source)]

    def _statements(self, source: Sql) -> Iterator[Statement]:
        sql = source.text
        tokens: list[Token] = []
        commands: list[Command] = []
        depth, start, line = 0, 0, 1
        pieces = list(_between_semicolons(tokenize(sql), len(sql)))
        for piece, end in pieces:
            change, command = _strip_control_flow(piece)
            if command and not (tokens and _defines_procedure(tokens)):
                commands.append(self._command(command))
            tokens += piece
            depth += change
            if depth > 0 and end != pieces[-1][1]:
                continue
            last_line = line + len(lines(sql[start:end])) - 1
            if tokens:
                first_line = line + len(lines(sql[start : tokens[0].start])) - 1
                text = sql[start:end].lstrip()
                offset = end - len(text)
                yield Statement(text.rstrip(), tokens, commands, first_line, last_line, depth, source, offset)
            tokens, commands, depth, start, line = [], [], 0, end + 1, last_line

    def _command(self, tokens: list[Token]) -> Command:
        path = _first_path(tokens)
        name = _dotted(path).lower().removeprefix("_session.")
        words = [token.word for token in tokens[:4]]
        if words[0] == "CREATE" and {"TEMP", "TEMPORARY"} & set(words[3:4] if words[1:2] == ["OR"] else words[1:2]):
            self._temporary.add(name)
        return Command(tokens, _effect(tokens, temporary=name in self._temporary), path)


def split(sql: Sql | str) -> list[Statement]:
    """Split one script into its statements."""
    return Splitter().split([sql])


def _dotted(path: list[Token]) -> str:
    return "".join(token.text for token in path).replace("`", "")


def _between_semicolons(tokens: list[Token], length: int) -> Iterator[tuple[list[Token], int]]:
    """Yield the tokens between each pair of semicolons, and the offset at which they end."""
    piece: list[Token] = []
    for token in tokens:
        if token.word == ";":
            yield piece, token.start
            piece = []
        else:
            piece.append(token)
    if piece:
        yield piece, length


def _strip_control_flow(tokens: list[Token]) -> tuple[int, list[Token]]:
    """Return the change in depth from the control flow that starts `tokens`, and the command after it."""
    depth = 0
    while tokens:
        words = [token.word for token in tokens[:2]]
        if words[1:] == [":"]:
            tokens = tokens[2:]
        elif _defines_procedure(tokens):
            body = tokens[_after(tokens, "BEGIN") - 1 :]
            return depth + _strip_control_flow(body)[0], tokens
        elif words[0] in _CONTROL and words not in (["BEGIN"], ["BEGIN", "TRANSACTION"]):
            change, last = _CONTROL[words[0]]
            depth += change
            tokens = tokens[_after(tokens, last) if last else 1 :]
        else:
            break
    return depth, tokens


def _after(tokens: list[Token], word: str) -> int:
    """Return the index after the first `word` that is not in a CASE expression."""
    open_cases = 0
    for index, token in enumerate(tokens[1:], start=2):
        if token.word == word and not open_cases:
            return index
        open_cases += (token.word == "CASE") - (token.word == "END")
    return len(tokens)


def _defines_procedure(tokens: list[Token]) -> bool:
    words = [token.word for token in tokens[:4]]
    return words[:2] == ["CREATE", "PROCEDURE"] or words == ["CREATE", "OR", "REPLACE", "PROCEDURE"]


def _first_path(tokens: list[Token]) -> list[Token]:
    start = 1
    # A dataset or a project may be called `model` or `search`.
    while start + 1 < len(tokens) and _MODIFIERS.fullmatch(tokens[start].word) and not _joins(tokens[start + 1]):
        start += 1
    end = start + 1
    while end + 1 < len(tokens) and _joins(tokens[end]):
        end += 2
    return tokens[start:end]


def _joins(token: Token) -> bool:
    return token.word in (".", "-")


def _effect(tokens: list[Token], *, temporary: bool) -> Effect:
    first = tokens[0].word
    if first in _READS:
        return Effect.NONE
    if first in ("DECLARE", "SET") or (temporary and first in (*_DML, "CREATE", "DROP")):
        return Effect.LOCAL
    if first in ("BEGIN", "COMMIT", "ROLLBACK"):
        return Effect.TRANSACTION
    if first == "EXECUTE":
        sql = next((token.text for token in tokens if token.kind == "string"), "")
        return Effect.ROWS if _DYNAMIC_DML.match(sql) else Effect.OTHER
    return Effect.ROWS if first in _DML else Effect.OTHER
