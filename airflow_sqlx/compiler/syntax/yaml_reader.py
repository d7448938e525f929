"""Parses every YAML file of a project into nodes that know their lines.

Values follow YAML 1.2, as in Dataform, and are limited to what JSON can hold. PyYAML's own loaders follow version 1.1,
where the location `NO` is false, and they set no limit on nesting or aliases.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from msgspec import Struct

from airflow_sqlx.compiler.diagnostics import SourceError
from airflow_sqlx.compiler.options import Limits

MAX_ALIASED_VALUES = 1_000_000
TAB_WIDTHS = (2, 4, 8)
CONSTANTS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
NUMBER = r"(?a)[-+]?(?:(?P<based>0x[\da-fA-F]+|0o[0-7]+|0b[01]+)|(?P<whole>\d+)|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)"
TIMESTAMP = r"\d{4}-\d\d-\d\d(?:[Tt ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:\d\d)?)?"
LONGEST_NUMBER = 100
Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
NO_BREAK_HINT = " This line or the one before has a no-break space, which YAML does not take for a space."
QUOTE_HINT = " Put a value that starts with @ or * in quotes."


class YamlNode(Struct):
    """A scalar, a list or a mapping. `value` is its plain value, and the other fields say how it was written."""

    value: Any
    line: int
    # The parser's event, for a scalar.
    scalar: yaml.ScalarEvent | None = None
    items: "list[YamlNode]" = []
    # With merge keys (<<) resolved.
    entries: "dict[str, YamlNode]" = {}
    key_lines: dict[str, int] = {}
    # Errors in a mapping's keys. They do not stop the parser, so that a caller can report them all.
    key_errors: list[SourceError] = []


def read_yaml(text: str, limits: Limits) -> Any:
    """Return the plain value of one of Dataform's YAML files. Raise SourceError for its first error."""
    return read_yaml_node(text, limits).value


def read_yaml_node(text: str, limits: Limits) -> YamlNode:
    """Return the root node of one of Dataform's YAML files. Raise SourceError for its first error."""
    try:
        return _Parser(text, limits, raise_key_errors=True).parse()
    except SourceError as error:
        if NO_BREAK_HINT in str(error) or not re.search(r"(?m)^ *\t", text):
            raise
        return _read_with_tabs(text, limits, error)


def parse_yaml(text: str, limits: Limits) -> YamlNode:
    """Return the root node, leaving errors in keys on their mappings. Raise SourceError for invalid YAML."""
    return _Parser(text, limits, raise_key_errors=False).parse()


def _read_with_tabs(text: str, limits: Limits, error: SourceError) -> YamlNode:
    """Parse a file indented with tabs, which YAML forbids, if the usual tab widths agree on its meaning.

    A width that leaves more keys without a value than another does is taken to be the wrong one.
    """
    readings: dict[int, list[YamlNode]] = {}
    for width in TAB_WIDTHS:
        lines = ((line, line.lstrip(" \t")) for line in text.split("\n"))
        spaced = "\n".join(line.removesuffix(rest).expandtabs(width) + rest for line, rest in lines)
        try:
            parser = _Parser(spaced, limits, raise_key_errors=True)
            reading = parser.parse()
        except SourceError:
            continue
        readings.setdefault(parser.empty_values, []).append(reading)
    best = readings[min(readings)] if readings else []
    if not best or any(reading.value != best[0].value for reading in best):
        raise SourceError(f"{error} Indent with spaces: the meaning of these tabs is not clear.", error.line)
    return best[0]


class _Parser:
    def __init__(self, text: str, limits: Limits, *, raise_key_errors: bool) -> None:
        self._text = text
        self._events: Iterator[Any] = yaml.parse(text, Loader)
        self._max_nesting = limits.max_nesting
        self._raise_key_errors = raise_key_errors
        # Each anchor's node, and the number of values in it.
        self._anchors: dict[str, tuple[YamlNode, int]] = {}
        self._values = 0
        self.empty_values = 0

    def parse(self) -> YamlNode:
        try:
            starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
            documents = [self._node(next(self._events), 0) for _ in starts]
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.YAMLError as error:
            raise SourceError(f"This is not valid YAML: {str(error).splitlines()[0]}.") from None
        if len(documents) > 1:
            raise self._error("The file holds more than one YAML document.", documents[1].line)
        return documents[0] if documents else YamlNode(None, 1)

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> SourceError:
        problem, mark = str(error.problem), error.problem_mark
        if mark and problem == "found character that cannot start any token":
            # The C parser does not say which.
            character = "".join(self._text.split("\n")[mark.line : mark.line + 1])[mark.column : mark.column + 1]
            problem = problem.replace("character", f"character {character!r}")
        hint = QUOTE_HINT if "'@'" in problem or "alias" in str(error.context) else ""
        return self._error(f"This is not valid YAML: {problem}.{hint}", mark.line + 1 if mark else 0)

    def _error(self, message: str, line: int) -> SourceError:
        has_no_break_space = any("\xa0" in text for text in self._text.split("\n")[max(line - 2, 0) : line])
        return SourceError(message + (NO_BREAK_HINT if has_no_break_space else ""), line)

    def _node(self, event: Any, depth: int) -> YamlNode:
        line = event.start_mark.line + 1
        if depth > self._max_nesting:
            raise self._error(f"Values nest deeper than the limit of {self._max_nesting} (max_nesting).", line)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line)
        values_before = self._values
        self._values += 1
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or (event.tag or "").endswith("str") else _plain_scalar(event.value)
            node = YamlNode(value, line, event)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [self._node(item, depth + 1) for item in self._children()]
            node = YamlNode([item.value for item in items], line, items=items)
        else:
            node = self._mapping(line, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node, self._values - values_before
        return node

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, anchor: str, line: int) -> YamlNode:
        if anchor not in self._anchors:
            raise self._error(f"The alias *{anchor} has no anchor before it.{QUOTE_HINT}", line)
        node, size = self._anchors[anchor]
        self._values += size
        if self._values > MAX_ALIASED_VALUES:
            raise self._error(f"Aliases expand to more than {MAX_ALIASED_VALUES:,} values.", line)
        return node

    def _mapping(self, line: int, depth: int) -> YamlNode:
        mapping = YamlNode({}, line)
        written = set()
        for event in self._children():
            key_line = event.start_mark.line + 1
            key = self._node(event, depth).scalar
            if key is None:
                self._key_error(mapping, "A key must be plain text.", key_line)
            elif key.value in written:
                self._key_error(mapping, f"The key {key.value!r} is given twice.", key_line)
            node = self._node(next(self._events), depth)
            self.empty_values += node.value is None
            if key is None:
                continue
            written.add(key.value)
            if key.value == "<<":
                self._merge(mapping, node, key_line)
            else:
                mapping.entries[key.value], mapping.key_lines[key.value] = node, key_line
        mapping.value = {name: node.value for name, node in mapping.entries.items()}
        return mapping

    def _merge(self, mapping: YamlNode, node: YamlNode, line: int) -> None:
        for merged in node.items if isinstance(node.value, list) else [node]:
            if not isinstance(merged.value, dict):
                raise self._error("Only mappings can be merged with <<.", line)
            for name, entry in merged.entries.items():
                mapping.entries.setdefault(name, entry)
                mapping.key_lines.setdefault(name, merged.key_lines[name])

    def _key_error(self, mapping: YamlNode, message: str, line: int) -> None:
        error = self._error(message, line)
        if self._raise_key_errors:
            raise error
        mapping.key_errors.append(error)


def _plain_scalar(text: str) -> Any:
    if text in CONSTANTS:
        return CONSTANTS[text]
    if text[0] not in "0123456789+-." or len(text) > LONGEST_NUMBER:
        return text
    if number := re.fullmatch(NUMBER, text):
        return int(text, 0) if number["based"] else int(text) if number["whole"] else float(text)
    return _as_javascript_date(text) if re.fullmatch(TIMESTAMP, text) else text


def _as_javascript_date(text: str) -> str:
    from datetime import UTC, datetime

    try:
        moment = datetime.fromisoformat(text)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return text
    return moment.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z"
