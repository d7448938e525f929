"""Reads YAML as Dataform does: by version 1.2, into what JSON can hold.

PyYAML's own loaders follow version 1.1, where the location `NO` is false, and they set no limit on nesting or aliases.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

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


def read_yaml(text: str, limits: Limits) -> Any:
    try:
        return _Document(text, limits).read()
    except SourceError as fault:
        if any("\xa0" in line for line in text.split("\n")[max(fault.line - 2, 0) : fault.line]):
            message = f"{fault} This line or the one before has a no-break space, which YAML does not take for a space."
            raise SourceError(message, fault.line) from None
        if not re.search(r"(?m)^ *\t", text):
            raise
        return _read_with_tabs(text, limits, fault)


def _read_with_tabs(text: str, limits: Limits, fault: SourceError) -> Any:
    """YAML forbids indenting with tabs. Accept them where the usual widths agree.

    A width that leaves more keys without a value than another does is taken to be the wrong one.
    """
    readings: dict[int, list[Any]] = {}
    for width in TAB_WIDTHS:
        lines = ((line, line.lstrip(" \t")) for line in text.split("\n"))
        spaced = "\n".join(line.removesuffix(rest).expandtabs(width) + rest for line, rest in lines)
        try:
            document = _Document(spaced, limits)
            reading = document.read()
        except SourceError:
            continue
        readings.setdefault(document.empty_values, []).append(reading)
    best = readings[min(readings)] if readings else []
    if not best or any(reading != best[0] for reading in best):
        raise SourceError(f"{fault} Indent with spaces: the meaning of these tabs is not clear.", fault.line)
    return best[0]


class _Document:
    def __init__(self, text: str, limits: Limits) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader)
        self._max_nesting = limits.max_nesting
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self.empty_values = 0

    def read(self) -> Any:
        try:
            starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
            documents = [self._value(next(self._events), 0) for _ in starts]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 0
            raise SourceError(f"This is not valid YAML: {error.problem}.", line) from None
        except yaml.YAMLError as error:
            raise SourceError(f"This is not valid YAML: {str(error).splitlines()[0]}.") from None
        if len(documents) > 1:
            raise SourceError("The file holds more than one YAML document.")
        return documents[0] if documents else None

    def _value(self, event: Any, depth: int) -> Any:
        if depth > self._max_nesting:
            raise _fault(f"Values nest deeper than the limit of {self._max_nesting} (max_nesting).", event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        values_before = self._values
        self._values += 1
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or (event.tag or "").endswith("str") else _plain_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._children()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - values_before
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _fault(f"The alias *{event.anchor} has no anchor before it.", event)
        value, size = self._anchors[event.anchor]
        self._values += size
        if self._values > MAX_ALIASED_VALUES:
            raise _fault(f"Aliases expand to more than {MAX_ALIASED_VALUES:,} values.", event)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        written = set()
        for key in self._children():
            if not isinstance(key, yaml.ScalarEvent):
                raise _fault("A key must be plain text.", key)
            if key.value in written:
                raise _fault(f"The key {key.value!r} is given twice.", key)
            written.add(key.value)
            value = self._value(next(self._events), depth)
            self.empty_values += value is None
            if key.value != "<<":
                mapping[key.value] = value
                continue
            for merged in value if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise _fault("Only mappings can be merged with <<.", key)
                mapping.update({name: item for name, item in merged.items() if name not in mapping})
        return mapping


def _fault(message: str, event: Any) -> SourceError:
    return SourceError(message, event.start_mark.line + 1)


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
