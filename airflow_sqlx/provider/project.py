"""A project as a DAG sees it: compiled once when the DAG is parsed, and again for a run whose vars or clock differ."""

from collections.abc import Collection
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import conf
from msgspec.structs import replace

from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.config.airflow_yaml import DagEntry
from airflow_sqlx.config.provider_settings import Settings, read_provider_settings
from airflow_sqlx.config.variables import parse_time_vars
from airflow_sqlx.graph.model import Action, Graph
from airflow_sqlx.graph.outline import Outline, actions_by_id, outline_of
from airflow_sqlx.graph.selection import Scope, SelectionError, select


def provider_settings() -> Settings:
    return read_provider_settings(lambda key: conf.get("sqlx", key, fallback=None))


class Project:
    def __init__(self, directory: Path, entry: DagEntry, *, seconds: float | None = None) -> None:
        """`seconds` lowers the time limit of the first compilation, where projects share one DAG file."""
        self.directory = directory
        self.entry = entry
        self.options = entry.options
        self.settings = provider_settings()
        self._vars = parse_time_vars(self.options.vars, directory)
        # Whole days, so that a project which reads the clock is neither compiled nor stored anew at every parse.
        today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        self.graph = self._compile(self._vars, today, seconds)
        self.actions = actions_by_id(self.graph)
        try:
            self.outline = self.options.outline(self.actions)
        except SelectionError as error:
            raise entry.error("select", error) from None
        self.after_rebuild = {
            action_id: verdict
            for name, verdict in self.options.after_rebuild.items()
            for action_id in self.find("after_rebuild", Scope(actions=(name,)))
        }

    def __deepcopy__(self, memo: dict[int, Any]) -> "Project":
        # Airflow copies operators freely, and this never changes.
        return self

    def find(self, key: str, scope: Scope) -> Collection[str]:
        """The ids of the actions that the option `key` names. It may name some that this DAG leaves to another."""
        try:
            return select(self._whole_outline, scope)
        except SelectionError as error:
            raise self.entry.error(key, error) from None

    @cached_property
    def _whole_outline(self) -> Outline:
        return outline_of(self.actions)

    def actions_for(self, variables: dict[str, str], clock: datetime) -> dict[str, Action]:
        if variables == self._vars and not self.graph.reads_clock:
            return self.actions
        return actions_by_id(self._compile(variables, clock))

    def _compile(self, variables: dict[str, str], clock: datetime, seconds: float | None = None) -> Graph:
        limits = self.settings.limits
        if seconds is not None and seconds < limits.timeout_seconds:
            limits = replace(limits, timeout_seconds=seconds)
        overrides = self.options.overrides(variables)
        return compile_project(self.directory, overrides, clock=clock, limits=limits, cache=self.settings.cache)
