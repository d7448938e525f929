"""Checks parsed YAML against msgspec types, and reports each error at its line.

The expected type decides how a scalar is read: `zip: 01234` stays text, and `catchup: no` is false.
"""

from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
import yaml

from airflow_sqlx.compiler.diagnostics import CompileError, SourceError
from airflow_sqlx.compiler.options import Limits
from airflow_sqlx.compiler.syntax.yaml_reader import YamlNode, parse_yaml
from airflow_sqlx.errors import did_you_mean
from airflow_sqlx.graph.model import Diagnostic

_NULL = "tag:yaml.org,2002:null"


class Entries(dict[str, Any]):
    """A YAML mapping that knows the line of each of its keys."""

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


def read_document(name: str, text: str, shape: type[msgspec.Struct]) -> Entries:
    """Return plain values that `msgspec.convert(..., shape, strict=False)` accepts, or raise CompileError."""
    reader = _Reader(name, text)
    try:
        root = parse_yaml(text, Limits())
        entries = Entries() if root.value is None else reader.read(root, shape, "the file")
    except SourceError as error:
        reader.report(error.line or 1, str(error))
    if reader.errors:
        raise CompileError(reader.errors)
    return entries


class _Reader:
    def __init__(self, name: str, text: str) -> None:
        self.errors: list[Diagnostic] = []
        self._name = name
        self._lines = text.split("\n")
        self._loader = yaml.SafeLoader("")

    def report(self, line: int, message: str) -> None:
        source = "".join(self._lines[line - 1 : line])
        self.errors.append(Diagnostic(file=self._name, line=line, message=message, source_line=source))

    def read(self, node: YamlNode, expected: Any, key: str) -> Any:
        errors_before = len(self.errors)
        value = self._value(node, list(_alternatives(expected)), key)
        # An error inside the value has already been reported at its own line.
        if len(self.errors) == errors_before:
            try:
                msgspec.convert(value, expected, strict=False)
            except msgspec.ValidationError as error:
                self.report(node.line, f"{key}: {error}.{_hint(value, expected)}")
        return value

    def _value(self, node: YamlNode, alternatives: list[Any], key: str) -> Any:
        if node.scalar:
            return self._scalar(node.scalar, node.line, may_be_text=str in alternatives)
        is_list = isinstance(node.value, list)
        if Any in alternatives:
            alternatives = [tuple[Any, ...], dict[str, Any]]
        for alternative in alternatives:
            origin, arguments = get_origin(alternative), get_args(alternative)
            if is_list and origin is tuple:
                return [self.read(item, arguments[0], key) for item in node.items]
            if not is_list and (origin is dict or hasattr(alternative, "__struct_fields__")):
                return self._entries(node, alternative)
        return [] if is_list else {}

    def _scalar(self, scalar: yaml.ScalarEvent, line: int, *, may_be_text: bool) -> Any:
        """Return the text as written where text is allowed, and else the YAML 1.1 value, as Airflow's users expect."""
        tag = scalar.tag
        if tag is None or tag == "!":
            tag = self._loader.resolve(yaml.ScalarNode, scalar.value, scalar.implicit)
        if tag != _NULL and (may_be_text or tag.endswith("timestamp")):
            return scalar.value
        try:
            return self._loader.construct_object(yaml.ScalarNode(tag, scalar.value))
        except yaml.MarkedYAMLError as error:
            raise SourceError(f"This is not valid YAML: {error.problem}.", line) from None

    def _entries(self, node: YamlNode, expected: Any) -> Entries:
        fields = None if get_origin(expected) else {f.encode_name: f.type for f in msgspec.structs.fields(expected)}
        for error in node.key_errors:
            self.report(error.line, str(error))
        entries = Entries()
        for key, value in node.entries.items():
            if fields is None or key in fields:
                entries[key] = self.read(value, fields[key] if fields else get_args(expected)[1], key)
                entries.lines[key] = node.key_lines[key]
            else:
                self.report(node.key_lines[key], f"Unknown key {key!r}.{did_you_mean(key, fields)}")
        return entries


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
    if form := next((meta.description for each in (expected, *get_args(expected)) for meta in _metas(each)), None):
        return f" It must be {form}."
    if isinstance(value, dict) and str in alternatives:
        return ' Put a template in quotes: "{{ ds }}".'
    return " Write a list: [a, b]." if any(get_origin(option) is tuple for option in alternatives) else ""
