"""What a run decides before it writes. Its actions hold to that, whatever is deployed in the meantime."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from enum import IntEnum
from functools import cached_property
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from airflow_sqlx.config.dag_options import ReplaceBy
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.graph.model import Action, Assertion, Operation, Table, Target, encode_without_origins
from airflow_sqlx.graph.outline import Outline
from airflow_sqlx.graph.selection import Selected
from airflow_sqlx.planning.load import Backfill, Load, RunDate
from airflow_sqlx.planning.repeats import reads_itself
from airflow_sqlx.planning.script import parts_of
from airflow_sqlx.runs.dated_actions import DatedActions, written_by
from airflow_sqlx.runs.project import CompiledProject, Project
from airflow_sqlx.runs.run_date import date_of_table, date_vars
from airflow_sqlx.runs.sharded_names import is_other_shard

# Format 1 is the bare steps.
FORMAT = 2


class Safeguard(IntEnum):
    """What stands between a table's rows and a rebuild. The numbers are stored."""

    NONE = 0
    INCREMENTAL = 1
    PROTECTED = 2

    @classmethod
    def of(cls, action: Action) -> "Safeguard":
        if not (isinstance(action, Table) and action.incremental):
            return cls.NONE
        return cls.PROTECTED if action.protected else cls.INCREMENTAL


class PlannedStep(Struct, frozen=True, array_like=True, gc=False):
    """An action as it was when the run was planned."""

    target: str
    digest: str
    refresh: bool
    safeguard: Safeguard
    waived: tuple[str, ...] = ()
    forced: bool = False

    def differs_from(self, action: Action) -> bool:
        """Return whether a deploy has changed the action."""
        return self.digest != _digest_of(action)

    def unsafe_change(self, action: Action) -> str:
        """Return how a deploy has changed the action so that it must not run as planned, or an empty string."""
        if str(action.target) != self.target:
            return f"now writes {action.target}"
        return f"is no longer {self.safeguard.name.lower()}" if Safeguard.of(action) < self.safeguard else ""


class RunFacts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What all the actions of a run share."""

    date: RunDate
    # What JavaScript's clock reads.
    clock: datetime
    variables: dict[str, str] = {}
    # Templates in the place of values that may be secret. Each task renders these itself.
    secret_templates: dict[str, str] = {}
    # The names of the vars that the run set.
    given: tuple[str, ...] = ()
    # The dates that templates were rendered for, as the run's asset events pass them on.
    dates: dict[str, Any] = {}
    backfill: Backfill | None = None
    # A digest of the run's DAG and parameters.
    request: str = ""
    # The tables whose writing started the run.
    assets: tuple[Target, ...] = ()
    # Whether a task ahead of the project may load each date's data where the project reads it.
    follows_other_work: bool = False
    # How often the run had been cleared when it was planned.
    clear_number: int = 0


class RunPlan(Struct, frozen=True, kw_only=True):
    """The XCom `steps`. It is a stored format."""

    version: int = FORMAT
    steps: dict[str, PlannedStep]
    # None in format 1, whose tasks each worked these out.
    facts: RunFacts | None = None
    # One table of each dataset in which the run takes a lock.
    locked: tuple[Target, ...] = ()
    # For the run's report, since the DAG's default may change. None in format 1.
    dry_run: bool | None = None
    # Whether one task runs all of its actions.
    as_one_task: bool = False

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, text: str) -> "RunPlan":
        """Return the plan in an XCom of any format."""
        stored = msgspec.json.decode(text)
        # An action's id always holds a dot, so none is called "version".
        if "version" not in stored:
            # Its fourth field served a rule that is gone.
            stored = {"steps": {key: [*step[:3], step[4]] for key, step in stored.items()}}
        elif stored["version"] > FORMAT:
            raise SqlxError("This run was planned by a newer airflow-sqlx. Upgrade it on this worker too.")
        return msgspec.convert(stored, cls)


class PlannedRun:
    """A run's project, compiled for its vars, from which each action gets the circumstances of its write."""

    def __init__(
        self, project: Project, compiled: CompiledProject, facts: RunFacts, run_id: str, flags: Sequence[str] = ()
    ) -> None:
        """`flags` are those with which a command reaches the run's warehouse."""
        self.project = project
        self.compiled = compiled
        self.facts = facts
        self._run_id = run_id
        self._flags = flags

    def load(self, action_id: str, step: Selected | PlannedStep | None = None) -> Load:
        """Return the circumstances of a first try of an action. Without a `step`, it is not refreshed."""
        step = step or Selected("chosen")
        action, facts = self.compiled.actions[action_id], self.facts
        incremental = isinstance(action, Table) and action.incremental is not None
        reload = self.compiled.reloads.get(action_id) if incremental else None
        has_date = bool(facts.date.key)
        outputs = self._dated.outputs(action) if has_date else ()
        checks = (self.compiled.actions[key] for key in self.compiled.gate(action_id) if key not in step.waived)
        restore = ("airflow-sqlx", "restore", str(self.project.directory), *self._flags, "--actions", action_id)
        return Load(
            date=self._date_of(action) if incremental and has_date else facts.date,
            refresh=step.refresh,
            backfill=facts.backfill,
            request=facts.request,
            dated=incremental and has_date and self._dated.is_dated(action),
            follows_other_work=facts.follows_other_work,
            dated_inputs=self._dated_inputs(action) if incremental or outputs else {},
            dated_outputs=outputs,
            always_append=reload == "append",
            replace_by=reload.columns if isinstance(reload, ReplaceBy) else (),
            transactions=self._may_use_transaction(action),
            skip_unchanged=self.project.options.skip_unchanged,
            forced=step.forced,
            gate=tuple(each for each in checks if isinstance(each, Assertion)),
            keep_seconds=int(self.project.options.keep_before_rebuild.total_seconds()),
            restore_command=shlex.join(restore),
            folder=str(self.project.directory),
            upstream=self._dated.upstream(action) if incremental else (),
            run_marks=(self._run_id, f"{facts.clock.astimezone(UTC).isoformat(timespec='milliseconds')[:23]}Z"),
            varying_vars=tuple(name.lower() for name in {*facts.given, *self.project.varying_vars}),
        )

    def _date_of(self, table: Action) -> RunDate:
        variables, given = self.compiled.graph.settings.vars, self.facts.given
        values = {name: variables[name] for name in date_vars(self.project.options, given) if name in variables}
        held = self._dated.held_vars(table, values)
        return date_of_table(self.facts.date, values, held, self.project.options.vars, given)

    def keeps_dates(self, action_ids: Iterable[str]) -> bool:
        """Return whether any of these actions adds the run's date to those of other runs, so that each date counts."""
        actions = (self.compiled.actions[action_id] for action_id in action_ids)
        adding = (
            each for each in actions if isinstance(each, Operation) or (isinstance(each, Table) and each.incremental)
        )
        return any(
            not each.disabled and self._dated.is_dated(each) and not self._dated.outputs(each) for each in adding
        )

    def undated_appends(self, action_ids: Iterable[str]) -> list[str]:
        """Return the tables among these that append whatever their sources hold, by neither a date nor a watermark."""
        return [
            key
            for key in action_ids
            if isinstance(table := self.compiled.actions[key], Table)
            and table.incremental
            and table.incremental.strategy == "append"
            and not (table.disabled or reads_itself(parts_of(table.incremental.script), table.target))
            and not (self.facts.date.key and self._dated.is_dated(table))
        ]

    def locked_tables(self, action_ids: Iterable[str]) -> set[Target]:
        """Return the tables that these actions write, and the dated ones that they read."""
        tables: set[Target] = set()
        operations: set[Target] = set()
        for action in (self.compiled.actions[action_id] for action_id in action_ids):
            if isinstance(action, Table) and not action.disabled:
                tables |= {action.target, *(self._dated_inputs(action) if action.incremental else ())}
            elif isinstance(action, Operation) and not action.disabled:
                tables |= {action.target, *(target for _, target in written_by(action, self._own_tables))}
                operations.add(action.target)
        tables = {target for target in tables & self._own_tables if target.dataset}
        # A lock lives in its dataset, and that of an operation without output need not even exist.
        datasets = {(target.project, target.dataset) for target in tables}
        return tables | {target for target in operations if (target.project, target.dataset) in datasets}

    def _may_use_transaction(self, table: Action) -> bool:
        if isinstance(table, Table) and table.incremental and table.incremental.script.pre_operations:
            return self.compiled.may_use_transaction(table)
        return self.project.options.transactions

    def _dated_inputs(self, action: Action) -> dict[Target, str]:
        if not self.facts.date.key:
            return {}
        return self._dated.inputs(action, self.compiled.outline, self.facts.assets)

    @cached_property
    def _own_tables(self) -> set[Target]:
        actions = self.compiled.actions.values()
        return {
            each.target
            for each in actions
            if isinstance(each, Table) or (isinstance(each, Operation) and each.has_output)
        }

    @cached_property
    def _dated(self) -> DatedActions:
        try:
            parsed = self.project.parsed
        except SqlxError:
            # A command may be given vars without which the project does not compile.
            return DatedActions(self.compiled, None, same_date=False)
        placeholders, values = parsed.graph.settings.vars, self.compiled.graph.settings.vars
        names = date_vars(self.project.options, self.facts.given)
        same_date = not names or any(placeholders.get(name) == values.get(name) for name in names)
        return DatedActions(self.compiled, parsed, same_date=same_date)


def planned_steps(compiled: CompiledProject, selected: Mapping[str, Selected]) -> dict[str, PlannedStep]:
    """Return the selected actions as they are now."""
    chosen = ((key, compiled.actions[key], step) for key, step in selected.items())
    return {
        key: PlannedStep(
            str(action.target), _digest_of(action), step.refresh, Safeguard.of(action), step.waived, step.forced
        )
        for key, action, step in chosen
    }


def _digest_of(action: Action) -> str:
    """Return a hash that changes when the action does."""
    return sha256(encode_without_origins(action)).hexdigest()[:10]


def refuse_other_structure(parsed: Outline, compiled: Outline) -> None:
    """Raise SqlxError if a run's vars or clock change more than SQL, since the DAG's tasks are fixed."""
    errors = [f"{action_id} would be new" for action_id in compiled if action_id not in parsed]
    for action_id, before in parsed.items():
        if (after := compiled.get(action_id)) is None:
            errors.append(f"{action_id} would be gone")
        elif after.target != before.target and not is_other_shard(after.target, before.target):
            errors.append(f"{action_id} would write to {after.target}, not {before.target}")
        elif (after.kind, after.protected) != (before.kind, before.protected):
            errors.append(f"{action_id} would change its type or its protection")
        elif set(after.dependencies) != set(before.dependencies):
            errors.append(f"{action_id} would have other dependencies")
    if errors:
        heading = "This run's vars and clock may change SQL, but not the DAG's actions, targets or edges:"
        raise SqlxError("\n  ".join([heading, *errors]))
