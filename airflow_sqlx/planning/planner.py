"""Turns an action and what is known of the warehouse into a plan."""

from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from airflow_sqlx.graph.model import Assertion, Incremental, Operation, Script, Sql, Table, Target
from airflow_sqlx.planning import building, governance, table_layout
from airflow_sqlx.planning.columns import Fields, fit
from airflow_sqlx.planning.comparison import REBUILT_ROWS, stop_if_dates_are_lost, write_missing_rows
from airflow_sqlx.planning.history import DatesAtRisk, Repeat
from airflow_sqlx.planning.load import Load
from airflow_sqlx.planning.metadata import check_metadata
from airflow_sqlx.planning.modes import Runnable, variant
from airflow_sqlx.planning.plan import Cause, Mode, Phase, Plan
from airflow_sqlx.planning.probe import Probe, probe_of
from airflow_sqlx.planning.repeats import is_repeatable_rebuild
from airflow_sqlx.planning.resuming import Progress, remainder
from airflow_sqlx.planning.script import Parts, Write, assemble, parts_of
from airflow_sqlx.planning.strategies import new_rows, write_incrementally
from airflow_sqlx.planning.table_state import TableState
from airflow_sqlx.sql.quoting import quote_name
from airflow_sqlx.sql.statements import Splitter, Statement

_RESUMED = "the statements that an earlier try committed are left out"


class Lookups(Protocol):
    """Looks up what only some plans need to know. Each answer costs a call, so planning asks for it."""

    def table(self, target: Target) -> TableState | None: ...

    def row_policies(self, target: Target) -> list[str]: ...

    def columns(self, probe: Probe, *, essential: bool = True) -> Fields | None:
        """Return the query's columns: None if the probe may not run, or is not essential and BigQuery refuses it."""


class Precautions(Struct, frozen=True):
    """What a table's history calls for before its rows change."""

    load: Load
    # Set for an incremental write that may repeat earlier work.
    repeat: Repeat | None = None
    # Set for a backfill's rebuild that may drop dates.
    at_risk: DatesAtRisk | None = None


def plan_action(
    action: Runnable,
    state: TableState | None,
    lookups: Lookups,
    cause: Cause,
    *,
    progress: Progress | None = None,
    precautions: Precautions | None = None,
) -> Plan:
    """Return the action's plan.

    `progress` is what earlier tries of this run committed before they failed. `can_resume` must hold for it.
    """
    check_metadata(action)
    if isinstance(action, Assertion):
        return _plan_assertion(action, lookups)
    if progress and (rest := _resumed_plan(action, progress, cause.mode)):
        return rest
    if isinstance(action, Operation):
        sql, steps = assemble(Splitter().split(action.statements), None, [])
        return Plan(cause=cause, sql=sql, steps=steps)
    return _plan_table(action, state, lookups, cause, progress, precautions)


def can_resume(action: Runnable, progress: Progress, mode: Mode) -> bool:
    """Return whether the whole or the rest of a half-done script can safely be sent."""
    return _may_start_again(action, progress, mode) or _plan_rest(action, progress) is not None


def _resumed_plan(action: Runnable, progress: Progress, mode: Mode) -> Plan | None:
    """Return the rest of a half-done script, or None if the action is to be planned again."""
    # Starting again takes up fixed SQL and fixed inputs, but an incremental table may have gained rows since.
    keeps_write = progress.swapping or (isinstance(action, Table) and action.incremental is not None)
    return _plan_rest(action, progress) if keeps_write or not _may_start_again(action, progress, mode) else None


def _plan_rest(action: Runnable, progress: Progress) -> Plan | None:
    """Return the statements after those that committed, if they can run alone and without the table's query."""
    if progress.stuck_in_block:
        return None
    write = None
    if isinstance(action, Operation):
        rest = remainder(progress.before, Splitter().split(action.statements), [])
    elif isinstance(action, Table) and (progress.written or progress.swapping):
        parts = parts_of(variant(action, progress.cause.mode))
        rest = remainder(progress.after, parts.after, parts.before)
        write = Write(publish=(building.rename_staging(action.target),)) if progress.swapping else None
    else:
        return None
    if rest is None:
        return None
    sql, steps = assemble(rest, None, []) if isinstance(action, Operation) else assemble([], write, rest)
    return Plan(cause=progress.cause, sql=sql, steps=steps, notes=(_RESUMED,), resumes=True)


def _may_start_again(action: Runnable, progress: Progress, mode: Mode) -> bool:
    """Return whether the script can be planned again: whole, or without the pre-operations that are done."""
    if not isinstance(action, Table):
        return progress.repeatable
    parts = parts_of(variant(action, mode))
    if not (progress.written or progress.swapping):
        return progress.repeatable or _without_done(parts, progress) is not None
    done = Parts(progress.before, parts.query, progress.after_and_interrupted)
    return mode is not Mode.INCREMENTAL and is_repeatable_rebuild(done, action.target)


def _plan_table(
    table: Table,
    state: TableState | None,
    lookups: Lookups,
    cause: Cause,
    progress: Progress | None,
    precautions: Precautions | None,
) -> Plan:
    parts = parts_of(variant(table, cause.mode))
    plan = Plan(cause=cause, probe_sql=probe_of(parts).sql)
    probe = probe_of(parts, may_create=progress is None)
    if cause.mode is Mode.INCREMENTAL and table.incremental and state:
        given = _query_columns(table.incremental, state, probe, lookups)
        fitting = fit(table.incremental, state, new_rows(table.incremental, parts.query.text), given)
        careful = None
        if precautions and precautions.repeat:
            careful = write_missing_rows(table, state, parts, fitting, precautions.load, precautions.repeat)
        write = careful or write_incrementally(table, table.incremental, state, fitting)
        notes = (*fitting.notes, *table_layout.describe_differences(table.storage, state))
        plan = replace(plan, schema=fitting.schema, notes=notes)
    elif state and precautions and precautions.at_risk:
        columns = lookups.columns(probe, essential=False)
        check = stop_if_dates_are_lost(table, state, parts, columns, precautions.load, precautions.at_risk)
        write, notes = _build(table, state, lookups, parts, probe, progress, f"SELECT * FROM {REBUILT_ROWS}")
        leading = [(Phase.PREPARE, f"CREATE TEMP TABLE {REBUILT_ROWS} AS\n{parts.query.text}"), (Phase.CHECK, check)]
        write, plan = write.after(leading, tidy=(f"DROP TABLE {REBUILT_ROWS}",)), replace(plan, notes=notes)
    else:
        write, notes = _build(table, state, lookups, parts, probe, progress, parts.query.text)
        plan = replace(plan, notes=notes)
    before = parts.before
    if progress and not (progress.written or progress.swapping or progress.repeatable):
        before = _without_done(parts, progress) or []
        plan = replace(plan, resumes=True, notes=(_RESUMED, *plan.notes))
    sql, steps = assemble(before, write, parts.after)
    return replace(plan, sql=sql, steps=steps)


def _build(
    table: Table,
    state: TableState | None,
    lookups: Lookups,
    parts: Parts,
    probe: Probe,
    progress: Progress | None,
    query: str,
) -> tuple[Write, tuple[str, ...]]:
    """Return the statements that make the table from `query`, and notes for the user."""
    if state and (controls := _controls_at_risk(table, state, parts, lookups)):
        write = governance.refill(table, state, query, lookups.columns(probe), controls)
        return write, (f"its rows are replaced in place, to keep {', '.join(controls)}",)
    if progress and progress.swapping:
        return building.swap(table, "TABLE", query), ()
    return building.build(table, state, parts, query), ()


def _without_done(parts: Parts, progress: Progress) -> list[Statement] | None:
    """Return the pre-operations that are still to run."""
    following = [parts.query, *parts.after]
    rest = None if progress.stuck_in_block else remainder(progress.before, parts.before + following, [])
    return None if rest is None else rest[: -len(following)]


def _query_columns(incremental: Incremental, state: TableState, probe: Probe, lookups: Lookups) -> Fields | None:
    if incremental.on_schema_change != "IGNORE":
        return lookups.columns(probe)
    # Columns are picked by name and BigQuery checks them, but it would take a struct's fields by position.
    if any(field.fields for field in state.schema.fields):
        return lookups.columns(probe, essential=False)
    return None


def _controls_at_risk(table: Table, state: TableState, parts: Parts, lookups: Lookups) -> list[str]:
    row_policies = lookups.row_policies(table.target) if state.kind == "TABLE" else []
    return governance.controls_at_risk(table, parts, state, row_policies)


def _plan_assertion(assertion: Assertion, lookups: Lookups) -> Plan:
    query = assertion.query
    if assertion.parent and (parent := lookups.table(assertion.parent)):
        query = _over_every_partition(query, parent)
    count = f"SELECT COUNT(*) AS failing_rows FROM {quote_name(assertion.target)}"
    parts = parts_of(Script(query=query, post_operations=(Sql(count),)))
    view = building.create(assertion, parts.query.text, replace_existing=True)
    sql, steps = assemble([], Write(view), parts.after)
    return Plan(cause=Cause.ASSERTION, sql=sql, steps=steps, probe_sql=probe_of(parts).sql)


def _over_every_partition(query: Sql, state: TableState) -> Sql:
    """A built-in assertion reads the whole table, which BigQuery may refuse to do without a partition filter."""
    for condition in table_layout.every_partition(state):
        query = query.bind({table: f"(SELECT * FROM `{table}` WHERE {condition})" for table in query.references})
    return query
