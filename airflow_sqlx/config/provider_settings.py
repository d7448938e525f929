"""The provider's settings: Airflow's `[sqlx]` section, or the same `AIRFLOW__SQLX__*` variables without Airflow."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import msgspec

from airflow_sqlx.compiler.options import CacheOptions, Limits
from airflow_sqlx.errors import SqlxError

_LIMITS = Limits()

DESCRIPTIONS = {
    "env": "The entry of `environments` in each project's airflow.yaml that applies here.",
    "cache_dir": "Where compiled projects are kept. By default, airflow-sqlx in the user's cache folder.",
    "cache_max_mb": "The size past which the oldest compiled projects are deleted. 0 turns the cache off.",
    "compile_timeout": "Seconds that compiling one project may take.",
    "compile_memory_mb": "Memory that a project's JavaScript may use.",
    "max_file_mb": "The size of the largest file that a project may have.",
    "max_nesting": "How deeply braces, template literals and YAML values may nest.",
    "poll_interval": "Seconds between the triggerer's checks of a deferred job.",
    "wait_timeout": "Seconds that a run waits for any one other run that writes its tables, before it fails.",
    "wait_interval": "Seconds between the checks of a task that waits for its turn, or for its project. At least 5.",
}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The options of the `[sqlx]` section, which apply to every project. `DESCRIPTIONS` documents each one."""

    env: str = ""
    cache_dir: str = ""
    cache_max_mb: int = 512
    compile_timeout: float = _LIMITS.timeout_seconds
    compile_memory_mb: int = _LIMITS.memory_mb
    max_file_mb: float = _LIMITS.max_file_mb
    max_nesting: int = _LIMITS.max_nesting
    poll_interval: float = 5
    wait_timeout: float = 12 * 3600
    # Airflow fails a task that is due again before the executor has reported the end of its last start.
    wait_interval: Annotated[float, msgspec.Meta(ge=5)] = 20.0

    @property
    def limits(self) -> Limits:
        """The compiler's limits on time, memory and input size."""
        return Limits(
            timeout_seconds=self.compile_timeout,
            memory_mb=self.compile_memory_mb,
            max_file_mb=self.max_file_mb,
            max_nesting=self.max_nesting,
        )

    @property
    def cache(self) -> CacheOptions | None:
        """The compile cache's options, or None if it is turned off or there is no home folder for it."""
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "airflow-sqlx")
        # Unlike Path.expanduser, this does not raise for a user with no home folder.
        directory = Path(os.path.expanduser(self.cache_dir or default))  # noqa: PTH111
        return (
            CacheOptions(directory, self.cache_max_mb) if self.cache_max_mb and directory.parts[:1] != ("~",) else None
        )


def _from_environment(key: str) -> str | None:
    return os.environ.get(f"AIRFLOW__SQLX__{key.upper()}")


def read_provider_settings(lookup: Callable[[str], str | None] = _from_environment) -> Settings:
    """Return the settings, reading each with `lookup`. Raise SqlxError if a value is invalid."""
    given = {key: value for key in Settings.__struct_fields__ if (value := lookup(key))}
    try:
        settings = msgspec.convert(given, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise SqlxError(f"The [sqlx] settings: {error}") from None
    for key in given.keys() - {"env", "cache_dir", "cache_max_mb"}:
        if not getattr(settings, key) > 0:
            raise SqlxError(f"The [sqlx] setting {key} must be above 0, not {given[key]}.")
    return settings
