"""Finds where a piece of JavaScript ends, without parsing it, and which backslashes it would silently drop."""

import re
from collections.abc import Callable
from typing import cast

from airflow_sqlx.compiler.diagnostics import SourceError, line_at

Skipper = Callable[[str, int], re.Match[str]]


def skipper(alternatives: str) -> Skipper:
    """Return a function that matches any number of `alternatives`. Looping in the regex engine is faster."""
    return cast(Skipper, re.compile(f"(?:{alternatives})*", re.S | re.X).match)


# An unclosed string ends with its line, and an unclosed comment with the text, so nothing is scanned twice.
STRING = r"""  "[^"\\\n]*(?:\\.[^"\\\n]*)*"?  |  '[^'\\\n]*(?:\\.[^'\\\n]*)*'?  """
COMMENT = r"//[^\n]* | /\*.*?(?:\*/|\Z)"
skip_code = skipper(rf"""[^{{}}'"`/]+ | {STRING} | {COMMENT}""")
skip_template_text = skipper(r"[^`\\$]+ | \\. | \$(?!\{)")
match_regex = re.compile(r"/(?: [^/\\\[\n] | \\. | \[ (?:[^\]\\\n]|\\.)* \] )+/", re.X).match
# A slash after one of these starts a regular expression; after anything else it divides.
BEFORE_REGEX = (*"(,=:[!&|?{;+-*%<>~^", "return", "typeof", "case")
LOOK_BACK = 80
# Escapes that mean what their author would expect. `\b` is not one: it is meant as a word boundary.
DROPPED_BACKSLASH = r"""\\[^\\'"`$nrtfv0xu\n{}/]"""


class JavaScript:
    """Scans the pieces of JavaScript in one file's text."""

    def __init__(self, text: str, max_nesting: int) -> None:
        self._text = text
        self._max_nesting = max_nesting
        self._no_regex_before = 0
        # The spans of code that hold a backslash, perhaps in a string, and those of template text that do.
        self._escaping_code: list[tuple[int, int]] = []
        self._escaping_text: list[tuple[int, int]] = []

    def closing_brace(self, position: int, depth: int = 0) -> int:
        """Return the offset of the `}` that ends the code at `position`, or the text's length if there is none."""
        text = self._text
        braces = 0
        while depth + braces <= self._max_nesting:
            stop = skip_code(text, position).end()
            if text.find("\\", position, stop) >= 0:
                self._escaping_code.append((position, stop))
            character = text[stop : stop + 1]
            position = stop + 1
            if character == "}":
                if not braces:
                    return stop
                braces -= 1
            elif character == "{":
                braces += 1
            elif character == "`":
                position = self._after_template(position, depth + braces)
            elif character == "/":
                position = self._after_slash(stop)
            else:
                return len(text)
        message = f"The JavaScript nests deeper than the limit of {self._max_nesting} (max_nesting)."
        raise SourceError(message, line_at(text, position))

    def _after_template(self, position: int, depth: int) -> int:
        text = self._text
        is_raw = text.endswith("String.raw`", 0, position)
        while True:
            stop = skip_template_text(text, position).end()
            if not is_raw and text.find("\\", position, stop) >= 0:
                self._escaping_text.append((position, stop))
            if not text.startswith("${", stop):
                return min(stop + 1, len(text))
            position = min(self.closing_brace(stop + 2, depth + 1) + 1, len(text))

    def _after_slash(self, slash: int) -> int:
        text = self._text
        before = text[max(slash - LOOK_BACK, 0) : slash].rstrip()
        if slash >= self._no_regex_before and before.endswith(BEFORE_REGEX) and not before.endswith(("++", "--")):
            if regex := match_regex(text, slash):
                return regex.end()
            # Trying again at each slash of the line would take quadratic time.
            line_end = text.find("\n", slash)
            self._no_regex_before = line_end if line_end >= 0 else len(text)
        return slash + 1

    def dropped_backslashes(self) -> list[int]:
        """Return the offset of the first escape such as `\\d` in each string scanned so far."""
        spans = list(self._escaping_text)
        for start, stop in self._escaping_code:
            tokens = re.compile(f"{COMMENT} | ({STRING})", re.S | re.X).finditer(self._text, start, stop)
            spans += [token.span() for token in tokens if token[1]]
        offsets = []
        for start, stop in sorted(spans):
            escapes = re.compile(rf"({DROPPED_BACKSLASH})|\\.", re.S).finditer(self._text, start, stop)
            if dropped := next((escape for escape in escapes if escape[1]), None):
                offsets.append(dropped.start())
        return offsets
