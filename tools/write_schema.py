"""Writes the JSON Schema of airflow.yaml from the types that check it."""

import json
from pathlib import Path
from typing import Any

import msgspec

from airflow_sqlx.config import dag_options as options


def schema() -> Any:
    return json.loads(json.dumps(msgspec.json.schema(options.AirflowYaml)), object_hook=_as_yaml_users_write)


def _as_yaml_users_write(part: dict[str, Any]) -> dict[str, Any]:
    """Durations may be seconds, and a var's value a bare number or boolean."""
    if part.get("format") == "duration":
        return part | {"type": ["number", "string"]}
    if part.get("additionalProperties") == {"type": "string"}:
        return part | {"additionalProperties": {"type": ["string", "number", "boolean"]}}
    return part


if __name__ == "__main__":
    Path(options.__file__).with_name("airflow.schema.json").write_text(json.dumps(schema(), indent=2) + "\n")
