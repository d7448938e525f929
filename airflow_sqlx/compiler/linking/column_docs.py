"""Reads column descriptions, in the nested form of SQLX and in the flat list of actions.yaml."""

from collections.abc import Callable
from typing import Any

from airflow_sqlx.compiler import config_values
from airflow_sqlx.graph.model import Column

KEYS = ("description", "columns", "tags", "bigqueryPolicyTags", "displayName", "path")
# BigQuery's own limit on nested records.
MAX_DEPTH = 15


def read_columns(value: Any, warn: Callable[[str], None]) -> tuple[Column, ...]:
    """Return the documented columns, each before its nested fields. Raise BadValue for an invalid entry."""
    found: list[Column] = []
    if isinstance(value, list) and all(isinstance(item, dict) and "path" in item for item in value):
        for descriptor in value:
            _add_record(found, config_values.texts(descriptor["path"]), descriptor, warn)
    else:
        _add_fields(found, (), value, warn)
    return tuple(found)


def _add_fields(found: list[Column], parent: tuple[str, ...], fields: Any, warn: Callable[[str], None]) -> None:
    if len(parent) > MAX_DEPTH:
        raise config_values.BadValue(f"nests deeper than BigQuery's limit of {MAX_DEPTH} levels.")
    for name, descriptor in config_values.mapping(fields).items():
        if isinstance(descriptor, str):
            found.append(Column(path=(*parent, name), description=descriptor))
        elif descriptor is not None:
            _add_record(found, (*parent, name), descriptor, warn)


def _add_record(found: list[Column], path: tuple[str, ...], descriptor: Any, warn: Callable[[str], None]) -> None:
    try:
        descriptor = config_values.mapping(descriptor)
        config_values.refuse_misspellings(descriptor, KEYS)
        column = Column(
            path=path,
            description=config_values.optional_text(descriptor.get("description")),
            tags=config_values.texts(descriptor.get("tags") or []),
            policy_tags=config_values.texts(descriptor.get("bigqueryPolicyTags") or []),
        )
    except config_values.BadValue as error:
        raise config_values.BadValue(f"entry {'.'.join(path)!r} {error}", error.near or path[-1]) from None
    if unused := [key for key in descriptor if key not in KEYS]:
        warn(
            f"A column is described by description, columns, tags and bigqueryPolicyTags. {unused[0]!r} has no effect."
        )
    found.append(column)
    _add_fields(found, path, descriptor.get("columns") or {}, warn)
