"""Collects a project's errors and warnings, to report them together, each once, at the user's file and line."""

import re
from collections.abc import Callable, Iterable

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.graph.model import Diagnostic, Place

MAX_SOURCE_LINE = 200


class CompileError(SqlxError):
    """The project does not compile."""

    def __init__(self, errors: Iterable[Diagnostic]) -> None:
        self.errors = tuple(errors)
        super().__init__(self.errors)

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors))


class SourceError(Exception):
    """An error that stops the reading of one file. The caller knows the file's name, and reports it."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


def line_at(text: str, offset: int) -> int:
    """Return the line of the character at `offset`, counting from 1."""
    return text.count("\n", 0, offset) + 1


class Problems:
    """The errors and warnings of one compilation.

    Stages report here and carry on, so that one error does not hide the next. Repeats are dropped, and each message
    gets the text of its source line.
    """

    def __init__(self, read_text: Callable[[str], str]) -> None:
        self._read_text = read_text
        self._lines: dict[str, list[str]] = {}
        self._mentions: dict[tuple[Place, str], Place] = {}
        self._errors: dict[tuple[Place, str], Diagnostic] = {}
        self._warnings: dict[tuple[Place, str], Diagnostic] = {}

    def copy(self) -> "Problems":
        """Return a collection that starts with the same errors and warnings."""
        other = Problems(self._read_text)
        other._errors, other._warnings = dict(self._errors), dict(self._warnings)
        return other

    def error(self, place: Place, message: str, *, near: str = "", detail: str = "") -> None:
        """Add an error at the first mention of `near` from `place` on. Repeats count once, whatever their `detail`."""
        self._add(self._errors, self._narrow(place, near), message, detail)

    def warn(self, place: Place, message: str, *, near: str = "") -> None:
        """Add a warning at the first mention of `near` from `place` on."""
        self._add(self._warnings, self._narrow(place, near), message, "")

    def unreadable(self, file: str, error: SourceError) -> None:
        """Add the error that stopped the reading of `file`."""
        self.error(Place(file, error.line), str(error))

    @property
    def error_count(self) -> int:
        return len(self._errors)

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return _in_file_order(self._warnings.values())

    def as_exception(self) -> CompileError:
        """Return a CompileError with the errors, in order of file and line."""
        return CompileError(_in_file_order(self._errors.values()))

    def raise_errors(self) -> None:
        """Raise CompileError if there are any errors."""
        if self._errors:
            raise self.as_exception()

    def lines(self, file: str) -> list[str]:
        """Return the lines of a file, or none if it cannot be read."""
        if file not in self._lines:
            try:
                self._lines[file] = self._read_text(file).split("\n")
            except SourceError:
                self._lines[file] = []
        return self._lines[file]

    def _narrow(self, place: Place, word: str) -> Place:
        if word and (place, word) not in self._mentions:
            self._mentions[place, word] = self._first_mention(place, word)
        return self._mentions.get((place, word), place)

    def _first_mention(self, place: Place, word: str) -> Place:
        lines = self.lines(place.file)
        escaped = re.escape(word)
        as_key_or_string = rf"""(?<![\w-]){escaped}["']?\s*[:(]|["'`]{escaped}["'`]"""
        for pattern in map(re.compile, (as_key_or_string, rf"(?<!\w){escaped}(?!\w)")):
            for index in range(max(place.line - 1, 0), len(lines)):
                if word in lines[index] and pattern.search(lines[index]):
                    return Place(place.file, index + 1)
        return place

    def _add(self, found: dict[tuple[Place, str], Diagnostic], place: Place, message: str, detail: str) -> None:
        if (place, message) not in found:
            source = "".join(self.lines(place.file)[place.line - 1 : place.line]) if place.line else ""
            found[place, message] = Diagnostic(
                file=place.file, line=place.line, message=message + detail, source_line=source.strip()[:MAX_SOURCE_LINE]
            )


def _in_file_order(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    return tuple(sorted(diagnostics, key=lambda diagnostic: (diagnostic.file, diagnostic.line)))
