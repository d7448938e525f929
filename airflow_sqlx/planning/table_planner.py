"""Plans the job that writes a table or a view."""

from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from airflow_sqlx.graph.model import Assertion, Incremental, Table, Target
from airflow_sqlx.planning import building, governance, table_layout
from airflow_sqlx.planning.columns import Fields, fit, left_out
from airflow_sqlx.planning.comparison import REBUILT_ROWS, stop_if_dates_are_lost, write_missing_rows
from airflow_sqlx.planning.gate import gate_steps, named_in
from airflow_sqlx.planning.history import DatesAtRisk, Repeat
from airflow_sqlx.planning.load import Load
from airflow_sqlx.planning.modes import variant
from airflow_sqlx.planning.plan import Cause, Mode, Phase, Plan, PlanError
from airflow_sqlx.planning.probe import Probe, probe_of, shaping, without_rows
from airflow_sqlx.planning.resuming import Progress, remainder
from airflow_sqlx.planning.script import Parts, Write, assemble, nestable, parts_of
from airflow_sqlx.planning.strategies import new_rows, write_incrementally
from airflow_sqlx.planning.table_state import TableState
from airflow_sqlx.planning.transactions import first_to_join, reads_badly, transaction_start
from airflow_sqlx.sql.statements import Effect, Statement

RESUMED = "the statements that an earlier try committed are left out"
_QUERY_ROWS = "sqlx_query_rows"


class Lookups(Protocol):
    """Looks up what only some plans need to know. Each answer costs a call, so planning asks for it."""

    @property
    def sends_jobs(self) -> bool:
        """False for a plan that is only shown."""

    def table(self, target: Target) -> TableState | None: ...

    def is_materialized_view(self, target: Target) -> bool: ...

    def row_policies(self, target: Target, state: TableState) -> list[str] | None:
        """Return the names of the table's row access policies, or None if it has some that may not be listed."""

    def columns(self, probe: Probe, *, essential: bool = True) -> Fields | None:
        """Return the query's columns: None if the probe may not run, or is not essential and BigQuery refuses it."""


class Precautions(Struct, frozen=True):
    """What a table's history calls for before its rows change."""

    load: Load
    # Set for an incremental write that may repeat earlier work.
    repeat: Repeat | None = None
    # Set for a backfill's rebuild that may drop dates.
    at_risk: DatesAtRisk | None = None


class _TooEarlyToProbe(Exception):
    """These pre-operations must run, in a job of their own, before the query's columns can be known."""

    def __init__(self, statements: list[Statement]) -> None:
        self.statements = statements


class TablePlanner:
    """Plans the job that writes a table or a view, or the one that must come before it."""

    def __init__(
        self,
        table: Table,
        state: TableState | None,
        lookups: Lookups,
        cause: Cause,
        progress: Progress | None,
        precautions: Precautions | None,
    ) -> None:
        self._table = table
        self._state = state
        self._lookups = lookups
        self._progress = progress
        self._precautions = precautions
        self._policies: dict[Target, list[str] | None] = {}
        self._gate = precautions.load.gate if precautions else ()
        self._parts = parts_of(variant(table, cause.mode))
        self._plan = Plan(cause=cause)
        # The user's statements as this job sends them.
        self._due = self._parts
        unwritten = progress and not (progress.written or progress.swapping)
        if progress and unwritten and (progress.on_course or not progress.repeatable):
            rest = without_done(self._parts, progress)
            if rest is not None:
                self._due = replace(self._parts, before=rest)
                self._plan = replace(self._plan, resumes=True, notes=() if progress.on_course else (RESUMED,))

    def plan(self, *, transactions: bool) -> Plan:
        table, state = self._table, self._state
        try:
            if self._plan.mode is Mode.INCREMENTAL and table.incremental and state:
                write = self._add_rows_atomically(table.incremental, state, transactions=transactions)
            else:
                write = self._build_after_checks()
        except _TooEarlyToProbe as first:
            sql, steps = assemble(first.statements, None, [])
            return replace(self._plan, sql=sql, steps=steps, more=True)
        sql, steps = assemble(self._due.before, write, self._due.after)
        return replace(self._plan, sql=sql, steps=steps)

    def _add_rows_atomically(self, incremental: Incremental, state: TableState, *, transactions: bool) -> Write:
        table, is_view = self._table, self._lookups.is_materialized_view
        if not self._gate:
            write = self._add_rows(incremental, state)
            start = transaction_start(table, state, self._due, is_view) if transactions else None
            return replace(write, transaction_from=start)
        start = first_to_join(self._due, table.target)
        # A transaction that begins at the write can leave the query outside.
        stage = start is None and (not transactions or reads_badly([self._parts.query], table.target, is_view))
        write = self._add_rows(incremental, state, stage=stage)
        return replace(write, transaction_from=start, gate=self._gate_steps(None))

    def _add_rows(self, incremental: Incremental, state: TableState, *, stage: bool = False) -> Write:
        query, leading, tidy = nestable(self._parts.query, _QUERY_ROWS, always_stage=stage)
        given = None
        if incremental.on_schema_change != "IGNORE":
            given = self._columns()
        elif any(field.fields for field in state.schema.fields):
            # Columns are picked by name and BigQuery checks them, but it would take a struct's fields by position.
            given = self._columns(essential=False)
        if incremental.on_schema_change == "IGNORE":
            leading += self._name_ignored_columns(state, given)
        fitting = fit(incremental, state, new_rows(incremental, query), given)
        careful = None
        if self._precautions and (repeat := self._precautions.repeat):
            careful = write_missing_rows(self._table, state, self._parts, fitting, self._precautions.load, repeat)
        write = careful or write_incrementally(self._table, incremental, state, fitting)
        self._note(*fitting.notes, *table_layout.describe_differences(self._table.storage, state))
        self._plan = replace(self._plan, schema=fitting.schema)
        return write.after(leading, tidy=tidy)

    def _name_ignored_columns(self, state: TableState, given: Fields | None) -> list[tuple[Phase, str]]:
        """Warn of the columns that will be left out or, if only the script can find them, return a step that does."""
        probe = probe_of(self._due)
        if given is None and (probe.needs_job or shaping(self._due.before, self._table.target)):
            return [(Phase.PROBE, without_rows(self._parts.query))]
        given = given or self._lookups.columns(probe, essential=False)
        self._plan = replace(self._plan, warnings=left_out(state.schema.fields, given or ()))
        return []

    def _build_after_checks(self) -> Write:
        """Return the statements that make the table, from a temporary one if anything must look at the rows first."""
        checks = []
        if self._state and self._precautions and (at_risk := self._precautions.at_risk):
            columns, load = self._columns(essential=False), self._precautions.load
            checks = [
                (Phase.CHECK, stop_if_dates_are_lost(self._table, self._state, self._parts, columns, load, at_risk))
            ]
        if self._gate:
            checks += [(Phase.GATE, step) for step in self._gate_steps(REBUILT_ROWS)]
        if not checks:
            return self._build(self._parts.query.text)
        query, staging, tidy = nestable(self._parts.query, REBUILT_ROWS, always_stage=True)
        return self._build(query).after([*staging, *checks], tidy=tidy)

    def _gate_steps(self, staged: str | None) -> tuple[str, ...]:
        """Return the gate for the rows in a temporary table or, with none, for the table inside a transaction."""
        target = self._table.target
        is_open = not (governance.sets_controls(self._table, self._parts) or self._has_controls(target, self._state))
        self._note("its assertions are its gate")
        return gate_steps(target, self._gate, staged, lambda assertion: is_open and self._reads_open(assertion))

    def _reads_open(self, assertion: Assertion) -> bool:
        """Return whether all else that an assertion reads is open to those who can read the table's dataset."""
        own = self._table.target
        for other in named_in(assertion, own.project) - {own}:
            is_beside = replace(other, name=own.name) == own and not other.name.endswith("*")
            state = self._lookups.table(other) if is_beside else None
            if state is None or state.kind != "TABLE" or self._has_controls(other, state):
                return False
        return True

    def _has_controls(self, target: Target, state: TableState | None) -> bool:
        return state is not None and bool(governance.controls_of(state, self._row_policies(target, state)))

    def _row_policies(self, target: Target, state: TableState) -> list[str] | None:
        if target not in self._policies:
            self._policies[target] = self._lookups.row_policies(target, state) if state.kind == "TABLE" else []
        return self._policies[target]

    def _build(self, query: str) -> Write:
        """Return the statements that make the table from `query`."""
        table, state = self._table, self._state
        is_staged = query != self._parts.query.text
        nested, leading, tidy = (query, [], ()) if is_staged else nestable(self._parts.query, _QUERY_ROWS)
        if (
            table.protected
            and self._plan.mode is Mode.CREATE
            and building.created_by_pre_operations(table, self._parts)
        ):
            columns = self._columns()
            return building.fill(table, self._lookups.table(table.target), nested, columns).after(leading, tidy=tidy)
        if state and (controls := self._controls_at_risk(state)):
            write = governance.refill(table, state, nested, self._columns(), controls)
            drops, after = governance.over_kept_table(self._due.after, table.target)
            self._due = replace(self._due, after=after)
            self._note(f"its rows are replaced in place, to keep {', '.join(controls)}")
            return write.after(leading, tidy=(*tidy, *drops))
        if self._progress and self._progress.swapping:
            # The staging table holds the only rows, so it gets the table's name before another is made.
            first = building.publish_staging(table)
            steps = [(Phase.PREPARE, text) for text in first.publish]
            rebuild = Write(building.create(table, query, replace_existing=True), tidy=first.tidy)
            return (rebuild if table.storage.iceberg else building.swap(table, "TABLE", query)).after(steps, tidy=())
        return building.build(table, state, self._parts, query)

    def _columns(self, *, essential: bool = True) -> Fields | None:
        """Return the columns that the query has once its pre-operations have run, or None if they cannot be known."""
        before = self._due.before
        if not (first := shaping(before, self._table.target if self._state else None)):
            return self._lookups.columns(probe_of(self._due), essential=essential)
        if not self._lookups.sends_jobs:
            return None
        head = before[: before.index(first[-1]) + 1]
        following = [*before[len(head) :], self._due.query, *self._due.after]
        self_contained = not any(each.returns or Effect.TRANSACTION in each.effects or not each.whole for each in head)
        has_run = self._progress is not None and self._progress.on_course
        if self_contained and not has_run and remainder([], following, head) is not None:
            raise _TooEarlyToProbe(head)
        probe = probe_of(self._due, may_create=self._progress is None or self._progress.repeatable)
        used = set().union(*(each.names for each in (*before, self._due.query) if not each.persists))
        for statement in (each for each in first if each not in probe.creates):
            if stale := {command.subject for command in statement.commands if command.effect is Effect.OTHER} & used:
                if not essential:
                    return None
                raise PlanError(
                    f"its columns cannot be known before it is written: a pre-operation makes {min(stale)}, which the "
                    "query reads, and cannot be run ahead of it. Use a temporary table, or move the statement to an "
                    "operation of its own."
                )
        return self._lookups.columns(probe, essential=essential)

    def _controls_at_risk(self, state: TableState) -> list[str]:
        row_policies = self._row_policies(self._table.target, state)
        return governance.controls_at_risk(self._table, self._parts, state, row_policies)

    def _note(self, *notes: str) -> None:
        self._plan = replace(self._plan, notes=(*self._plan.notes, *notes))


def without_done(parts: Parts, progress: Progress) -> list[Statement] | None:
    """Return the pre-operations that are still to run."""
    following = [parts.query, *parts.after]
    rest = None if progress.stuck_in_block else remainder(progress.before, parts.before + following, [])
    return None if rest is None else rest[: -len(following)]
