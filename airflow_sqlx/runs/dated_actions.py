"""Finds the actions whose rows depend on the run's date, and the tables that each run replaces for its own."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from airflow_sqlx.graph.model import Action, Operation, Script, Table, Target
from airflow_sqlx.graph.outline import reachable
from airflow_sqlx.runs.project import CompiledProject
from airflow_sqlx.sql.statements import Command, Splitter

_A_DATE = re.compile(r"\b(?:19|20)\d\d-?[01]\d-?[0-3]\d")


class Held(NamedTuple):
    """The names of the date vars that stand in a table's SQL."""

    as_written: tuple[str, ...]
    # JavaScript often takes them out, for a shard's name.
    without_dashes: tuple[str, ...] = ()


class DatedActions:
    """Says of a compiled run which actions depend on its date.

    An action does if its SQL differs from what parsing gave, which used placeholders for the date vars, or if it reads
    a table or view that does and that every run replaces. An incremental table passes nothing on: it keeps all dates.
    Only an action's ancestors are looked at, each once.
    """

    def __init__(self, compiled: CompiledProject, parsed: CompiledProject | None, *, same_date: bool) -> None:
        """`parsed` is None if the project compiles only for a run. `same_date`: a date var equals its placeholder."""
        self._compiled = compiled
        self._parsed = parsed
        self._same_date = same_date
        self._dated: dict[Target, bool] = {}

    def is_dated(self, action: Action) -> bool:
        """Return whether the action's rows depend on the run's date."""
        # Depth first with a stack of our own, since a chain of tables can be deeper than Python's.
        pending = [(action.target, False)]
        while pending:
            target, inputs_known = pending.pop()
            if inputs_known:
                self._dated[target] = any(self._dated[other] for other in self._replaced_inputs(target))
            elif target not in self._dated:
                self._dated[target] = self._has_dated_sql(self._builder(target))
                if not self._dated[target]:
                    pending += [(target, True), *((other, False) for other in self._replaced_inputs(target))]
        return self._dated[action.target]

    def outputs(self, action: Action) -> tuple[Target, ...]:
        """Return the tables that the action replaces for the run's date."""
        if isinstance(action, Operation):
            replaced = tuple(target for target, builder in self._replaced_by_operations.items() if builder is action)
            return replaced if replaced and self.is_dated(action) else ()
        if not isinstance(action, Table) or action.incremental or action.disabled:
            return ()
        # A plain view holds no rows. Its readers look through it, at its inputs.
        dated = self._has_dated_sql(action) if action.type == "view" else self.is_dated(action)
        return (action.target,) if dated else ()

    def inputs(self, action: Action, in_dag: Collection[str], assets: Collection[Target] = ()) -> dict[Target, str]:
        """Return what the action reads that its DAG replaces for each date, with the id of the action that does.

        `assets` are the tables whose writing started the run. They count although another DAG builds them, with no id.
        """

        def through_views(target: Target) -> list[Target]:
            builder = self._builder(target)
            looks_through = target == action.target or (isinstance(builder, Table) and builder.type == "view")
            return self._replaced_inputs(target) if looks_through else []

        inputs = {}
        for target in sorted(reachable([action.target], through_views)):
            builder = self._builder(target)
            if builder is not action and target in self.outputs(builder):
                if (action_id := self._ids[builder.target]) in in_dag:
                    inputs[target] = action_id
                elif target in assets:
                    inputs[target] = ""
        return inputs

    def held_vars(self, table: Action, values: Mapping[str, str]) -> Held:
        """Return those of the date vars that stand in a table's SQL, or in that of its dated inputs."""
        if len(values) < 2:
            return Held(tuple(values))

        def dated_inputs(target: Target) -> list[Target]:
            return [other for other in self._replaced_inputs(target) if self.is_dated(self._builder(other))]

        targets = {table.target, *reachable([table.target], dated_inputs)}
        sql = " ".join(text for each in targets for text in _texts(self._builder(each)))
        written = tuple(name for name, value in values.items() if value in sql)
        return Held(written, tuple(name for name in values.keys() - written if values[name].replace("-", "") in sql))

    def upstream(self, action: Action, most: int = 200) -> tuple[Table, ...]:
        """Return the nearest tables and views upstream of the action, the farthest first."""
        found: dict[Target, Action] = {}
        level = [action]
        while level and len(found) < most:
            inputs = (self._by_target[target] for each in level for target in each.dependencies)
            level = list({each.target: each for each in inputs if isinstance(each, Table)}.values())
            for table in level:
                # Moved to the end, so that it comes before every table that reads it.
                found.pop(table.target, None)
                found[table.target] = table
        return tuple(each for each in reversed(found.values()) if isinstance(each, Table))

    def _replaced_inputs(self, target: Target) -> list[Target]:
        inputs = (self._by_target[other] for other in self._builder(target).dependencies)
        return [each.target for each in inputs if each.target != target and self._is_replaced(each)]

    def _is_replaced(self, action: Action) -> bool:
        if isinstance(action, Table):
            return action.incremental is None and not action.disabled
        return action.target in self._replaced_by_operations

    def _builder(self, target: Target) -> Action:
        action = self._by_target[target]
        return action if isinstance(action, Table) else self._replaced_by_operations.get(target, action)

    def _has_dated_sql(self, action: Action) -> bool:
        texts = list(_texts(action))
        has_date = any(map(_A_DATE.search, texts))
        if self._parsed is None or (self._same_date and has_date):
            return has_date
        parsed = self._parsed.actions.get(self._ids.get(action.target, ""))
        return bool(texts) and (parsed is None or list(_texts(parsed)) != texts)

    @cached_property
    def _by_target(self) -> dict[Target, Action]:
        return {action.target: action for action in self._compiled.graph.actions}

    @cached_property
    def _ids(self) -> dict[Target, str]:
        return {action.target: action_id for action_id, action in self._compiled.actions.items()}

    @cached_property
    def _replaced_by_operations(self) -> dict[Target, Action]:
        operations = (
            each for each in self._compiled.graph.actions if isinstance(each, Operation) and not each.disabled
        )
        return {
            target: operation
            for operation in operations
            for command, target in written_by(operation, self._by_target)
            if _replaces(command) and not isinstance(self._by_target[target], Table)
        }


def written_by(operation: Operation, known: Collection[Target]) -> Iterator[tuple[Command, Target]]:
    """Yield each command of an operation that changes one of the project's own tables, with that table."""
    for statement in Splitter().split(operation.statements):
        for command in statement.commands if statement.persists else ():
            if "." in command.dotted and (named := Target.named(command.dotted, operation.target.project)) in known:
                yield command, named


def _replaces(command: Command) -> bool:
    if command.starts("DELETE"):
        return [token.word for token in command.tokens[-2:]] == ["WHERE", "TRUE"]
    return command.starts("CREATE", "OR", "REPLACE") or command.starts("TRUNCATE") or command.starts("DROP")


def _texts(action: Action) -> Iterator[str]:
    if isinstance(action, Operation):
        yield from map(str, action.statements)
    elif isinstance(action, Table):
        scripts: list[Script] = [action.script]
        if incremental := action.incremental:
            scripts.append(incremental.script)
            yield str(incremental.where)
        for script in scripts:
            yield from map(str, (*script.pre_operations, script.query))
