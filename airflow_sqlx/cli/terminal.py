"""Prints to the terminal, escaping control characters in text that may come from a project or from BigQuery."""

import sys
from collections.abc import Sequence
from typing import TextIO

# The conventional exit code after Ctrl-C.
INTERRUPTED = 130

# Control characters except tab and newline, and Unicode's bidirectional controls.
_UNSAFE = (*range(9), *range(11, 32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A), 0xFFFE, 0xFFFF)
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _UNSAFE}


def printable(text: str, encoding: str = "utf-8") -> str:
    """Return the text with control characters, and any that the encoding lacks, escaped."""
    return text.translate(_ESCAPES).encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "", stream: TextIO | None = None) -> None:
    """Print an escaped line, by default to standard output."""
    stream = stream or sys.stdout
    print(printable(text, stream.encoding), file=stream, flush=True)


def warn(text: str) -> None:
    """Print an escaped line to standard error."""
    say(text, sys.stderr)


def say_json(document: bytes) -> None:
    """Write encoded JSON and a newline to standard output."""
    sys.stdout.buffer.write(document)
    sys.stdout.buffer.write(b"\n")
    sys.stdout.buffer.flush()


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the rows as lines with aligned columns. Nothing is truncated or wrapped, so `grep` and `awk` work."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def counted(number: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def confirmed(question: str) -> bool:
    """Ask on standard error, and return whether the answer is yes."""
    print(f"{printable(question, sys.stderr.encoding)} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
