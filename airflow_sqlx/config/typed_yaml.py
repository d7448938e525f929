"""Reads YAML against msgspec types, so that every fault is told with its line and text stays as it was typed."""

from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
import yaml

from airflow_sqlx.compiler.diagnostics import CompileError
from airflow_sqlx.errors import did_you_mean
from airflow_sqlx.graph.model import Diagnostic

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


class Entries(dict[str, Any]):
    """A YAML mapping, and the line of each of its keys."""

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


def read_document(name: str, text: str, shape: type[msgspec.Struct]) -> Entries:
    """The document as plain values that `msgspec.convert(..., shape, strict=False)` accepts."""
    reader = _Reader(name, text)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        entries = Entries() if root is None or root.tag == _NULL else reader.read(root, shape, "the file")
    except yaml.MarkedYAMLError as error:
        hint = (
            " Put a value that starts with @ or * in quotes."
            if "'@'" in str(error.problem) or "alias" in str(error)
            else ""
        )
        reader.fault(
            error.problem_mark.line if error.problem_mark else 0, f"This is not valid YAML: {error.problem}.{hint}"
        )
    except (yaml.YAMLError, RecursionError) as error:
        reader.fault(0, f"This is not valid YAML: {error}.")
    if reader.faults:
        raise CompileError(reader.faults)
    return entries


class _Reader:
    def __init__(self, name: str, text: str) -> None:
        self.faults: list[Diagnostic] = []
        self._name = name
        self._lines = text.split("\n")
        self._constructor = yaml.constructor.SafeConstructor()

    def fault(self, index: int, message: str) -> None:
        source = self._lines[index] if index < len(self._lines) else ""
        self.faults.append(Diagnostic(file=self._name, line=index + 1, message=message, source_line=source))

    def read(self, node: yaml.Node, expected: Any, key: str) -> Any:
        faults_before = len(self.faults)
        value = self._value(node, list(_alternatives(expected)), key)
        # A fault inside the value has been told at its own line.
        if len(self.faults) == faults_before:
            try:
                msgspec.convert(value, expected, strict=False)
            except msgspec.ValidationError as error:
                self.fault(node.start_mark.line, f"{key}: {error}.{_hint(value, expected)}")
        return value

    def _value(self, node: yaml.Node, alternatives: list[Any], key: str) -> Any:
        if isinstance(node, yaml.ScalarNode):
            # `zip: 01234` and `flag: no` are not numbers or booleans where text is expected.
            if node.tag != _NULL and (str in alternatives or node.tag.endswith("timestamp")):
                return node.value
            return self._constructor.construct_object(node)
        for alternative in alternatives:
            origin, arguments = get_origin(alternative), get_args(alternative)
            if isinstance(node, yaml.SequenceNode) and origin is tuple:
                return [self.read(item, arguments[0], key) for item in node.value]
            if isinstance(node, yaml.MappingNode) and (origin is dict or hasattr(alternative, "__struct_fields__")):
                return self._entries(node, alternative)
        return [] if isinstance(node, yaml.SequenceNode) else {}

    def _entries(self, node: yaml.MappingNode, expected: Any) -> Entries:
        fields = None if get_origin(expected) else {f.name: f.type for f in msgspec.structs.fields(expected)}
        self._refuse_repeated_keys(node)
        self._constructor.flatten_mapping(node)
        entries = Entries()
        for key_node, value_node in node.value:
            key = str(key_node.value)
            if fields is None or key in fields:
                entries[key] = self.read(value_node, fields[key] if fields else get_args(expected)[1], key)
                entries.lines[key] = key_node.start_mark.line + 1
            else:
                self.fault(key_node.start_mark.line, f"Unknown key {key!r}.{did_you_mean(key, fields)}")
        return entries

    def _refuse_repeated_keys(self, node: yaml.MappingNode) -> None:
        seen = set()
        for key_node, _ in node.value:
            if (key := str(key_node.value)) in seen and key_node.tag != _MERGE:
                self.fault(key_node.start_mark.line, f"The key {key!r} is given twice.")
            seen.add(key)


def _alternatives(expected: Any) -> Iterator[Any]:
    origin = get_origin(expected)
    if origin is Annotated:
        yield from _alternatives(get_args(expected)[0])
    elif origin in (Union, UnionType):
        for member in get_args(expected):
            yield from _alternatives(member)
    else:
        yield expected


def _metas(expected: Any) -> tuple[msgspec.Meta, ...]:
    return getattr(expected, "__metadata__", ())


def _hint(value: object, expected: Any) -> str:
    alternatives = list(_alternatives(expected))
    if choices := [choice for option in alternatives if get_origin(option) is Literal for choice in get_args(option)]:
        return f" It can be {', '.join(choices)}."
    if form := next((meta.description for member in get_args(expected) for meta in _metas(member)), None):
        return f" It must be {form}."
    if isinstance(value, dict) and str in alternatives:
        return ' Put a template in quotes: "{{ ds }}".'
    return " Write a list: [a, b]." if any(get_origin(option) is tuple for option in alternatives) else ""
