"""What a backfill's later runs do with a table that its first run built from nothing.

The build either took in every date, and more writes would repeat rows, or took in one, and the rest are missing.
Compiling the project for other dates tells which.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from airflow_sqlx.graph.model import Action, Assertion, Operation, Script, Table
from airflow_sqlx.graph.outline import in_order, outline_of
from airflow_sqlx.graph.selection import Step
from airflow_sqlx.planning.repeats import is_blind_append

LaterRuns = Literal["leave_alone", "incremental", "unknown"]


def later_runs(
    actions: dict[str, Action],
    on_other_dates: Sequence[dict[str, Action]],
    steps: dict[str, Step],
    *,
    decided: Mapping[str, LaterRuns],
    sources_may_change: bool,
) -> dict[str, LaterRuns]:
    """A verdict for each incremental table in the run.

    `decided` holds the user's own verdicts. `sources_may_change` is for runs in which something outside the project
    comes first, and may load each date's data where the project reads it.
    """
    outline = outline_of(actions)
    verdicts: dict[str, LaterRuns] = {}
    # The actions whose data differs from one date of the backfill to the next.
    changing: set[str] = set()
    for action_id in in_order(outline):
        action = actions[action_id]
        others = [other.get(action_id) for other in on_other_dates]
        inputs_change = not changing.isdisjoint(outline[action_id].dependencies)
        build_changes = inputs_change or any(_build_sql(other) != _build_sql(action) for other in others)
        if isinstance(action, Assertion):
            changes = False
        elif action_id not in steps or action.disabled:
            changes = inputs_change and outline[action_id].kind in ("view", "materialized view")
        elif isinstance(action, Table) and action.incremental:
            update_changes = any(getattr(other, "incremental", None) != action.incremental for other in others)
            rebuilt = steps[action_id].refresh and not action.protected
            if action_id in decided:
                verdicts[action_id] = decided[action_id]
            elif rebuilt:
                verdicts[action_id] = _after_rebuild(action, build_changes, sources_may_change)
            else:
                # It is built only if it turns out to be absent, and then each date's append would repeat the build.
                loads_all_dates = update_changes and not (build_changes or sources_may_change)
                verdicts[action_id] = "leave_alone" if loads_all_dates and is_blind_append(action) else "incremental"
            changes = (build_changes or update_changes) and not (rebuilt and verdicts[action_id] == "leave_alone")
        else:
            changes = build_changes
        if changes:
            changing.add(action_id)
    return verdicts


def _after_rebuild(table: Table, build_changes: bool, sources_may_change: bool) -> LaterRuns:
    if not (build_changes or sources_may_change):
        return "leave_alone"
    if is_blind_append(table) and not (build_changes and _appends_as_it_builds(table)):
        return "unknown"
    return "incremental"


def _appends_as_it_builds(table: Table) -> bool:
    update = table.incremental
    return update is not None and not update.where and _words(update.script) == _words(table.script)


def _words(script: Script) -> list[str]:
    return " ".join(sql.text for sql in (*script.pre_operations, script.query, *script.post_operations)).split()


def _build_sql(action: Action | None) -> object:
    if isinstance(action, Table):
        return action.script
    return action.statements if isinstance(action, Operation) else None
