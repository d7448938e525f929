"""The options of a compilation. This module is quick to import, so that a cache hit stays cheap."""

from pathlib import Path

from msgspec import Struct


class SettingOverrides(Struct, frozen=True, kw_only=True):
    """Replacements for the project's settings. None keeps the project's own; `vars` are merged into its vars."""

    default_project: str | None = None
    default_dataset: str | None = None
    assertion_dataset: str | None = None
    location: str | None = None
    project_suffix: str | None = None
    dataset_suffix: str | None = None
    name_prefix: str | None = None
    reservation: str | None = None
    vars: dict[str, str] = {}


class Overrides(SettingOverrides, frozen=True, kw_only=True):
    """The overrides of one compilation: those that `airflow.yaml` has too, and a flag of the command line."""

    disable_assertions: bool | None = None


class Limits(Struct, frozen=True, kw_only=True):
    """The time, memory and input size that one compilation may use."""

    # Under Airflow's 30 s limit on importing a DAG file, so that our message is the one that users see.
    timeout_seconds: float = 25
    memory_mb: int = 1024
    max_file_mb: float = 16
    # Of braces and template literals in a SQLX file, and of values in a YAML file.
    max_nesting: int = 100


class CacheOptions(Struct, frozen=True):
    """Where compiled graphs are cached, and how much space they may take."""

    directory: Path
    max_mb: int
