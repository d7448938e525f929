"""What `plan` decides for a run, and hands to the tasks. They hold to it, whatever is deployed in the meantime."""

from datetime import timedelta
from enum import IntEnum
from hashlib import sha256

import msgspec

from airflow_sqlx.config.dag_options import AfterRebuild
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.graph.model import Action, Table, encode_without_origins
from airflow_sqlx.graph.outline import Outline
from airflow_sqlx.graph.selection import Scope, Step
from airflow_sqlx.provider.operators.task_run import Run
from airflow_sqlx.runs.project import Project

XCOM_KEY = "steps"
# The day before, and a moment whose year, month, day, weekday and time all differ.
_OTHER_DATES = (timedelta(days=-1), timedelta(days=401, seconds=3661))


class Safeguard(IntEnum):
    """What stands between a table's rows and a rebuild."""

    NONE = 0
    INCREMENTAL = 1
    PROTECTED = 2

    @classmethod
    def of(cls, action: Action) -> "Safeguard":
        if not (isinstance(action, Table) and action.incremental):
            return cls.NONE
        return cls.PROTECTED if action.protected else cls.INCREMENTAL


class PlannedStep(msgspec.Struct, frozen=True, array_like=True, gc=False):
    target: str
    digest: str
    refresh: bool
    # In a backfill: once the first run has built the table, it holds every date.
    built_once: bool
    safeguard: Safeguard


RunPlan = dict[str, PlannedStep]


def encode_plan(steps: RunPlan) -> str:
    """Return the text of the XCom."""
    return msgspec.json.encode({"version": 2, "steps": steps}).decode()


def decode_plan(text: str) -> RunPlan:
    """Return the plan in an XCom. Format 1 is the bare steps, whose ids always hold a dot."""
    stored = msgspec.json.decode(text)
    return msgspec.convert(stored.get("steps", stored), RunPlan)


def after_rebuild(project: Project) -> dict[str, AfterRebuild]:
    """Return the `after_rebuild` option by action id."""
    settings = project.options.after_rebuild.items()
    find = project.parsed.find
    return {key: verdict for name, verdict in settings for key in find("after_rebuild", Scope(actions=(name,)))}


def digest_of(action: Action) -> str:
    return sha256(encode_without_origins(action)).hexdigest()[:10]


def plan_steps(run: Run, project: Project, selected: dict[str, Step], *, sources_may_change: bool) -> RunPlan:
    compiled = run.compile(project)
    actions = compiled.actions
    if compiled is not project.parsed:
        _refuse_other_structure(project.parsed.whole_outline, compiled.whole_outline)
    built_once = _built_once(run, project, actions, selected, sources_may_change) if run.backfill else set()
    chosen = ((key, actions[key], step) for key, step in selected.items())
    return {
        key: PlannedStep(str(action.target), digest_of(action), step.refresh, key in built_once, Safeguard.of(action))
        for key, action, step in chosen
    }


def departure(action: Action, step: PlannedStep) -> str:
    """How a deploy has changed the action such that the plan no longer tells the truth about it, if it has."""
    if str(action.target) != step.target:
        return f"now writes {action.target}"
    return f"is no longer {step.safeguard.name.lower()}" if Safeguard.of(action) < step.safeguard else ""


def _refuse_other_structure(parsed: Outline, compiled: Outline) -> None:
    faults = [f"{action_id} would be new" for action_id in compiled if action_id not in parsed]
    for action_id, before in parsed.items():
        if (after := compiled.get(action_id)) is None:
            faults.append(f"{action_id} would be gone")
        elif after.target != before.target:
            faults.append(f"{action_id} would write to {after.target}, not {before.target}")
        elif (after.kind, after.protected) != (before.kind, before.protected):
            faults.append(f"{action_id} would change its type or its protection")
        elif set(after.dependencies) != set(before.dependencies):
            faults.append(f"{action_id} would have other dependencies")
    if faults:
        heading = "This run's vars and clock may change SQL, but not the DAG's actions, targets or edges:"
        raise SqlxError("\n  ".join([heading, *faults]))


def _built_once(
    run: Run, project: Project, actions: dict[str, Action], selected: dict[str, Step], sources_may_change: bool
) -> set[str]:
    from airflow_sqlx.planning.backfill import later_runs

    if not any(project.parsed.outline[action_id].kind == "incremental" for action_id in selected):
        return set()
    other_dates = [run.compile(project, shift).actions for shift in _OTHER_DATES]
    verdicts = later_runs(
        actions, other_dates, selected, decided=after_rebuild(project), sources_may_change=sources_may_change
    )
    if unknown := [action_id for action_id, verdict in verdicts.items() if verdict == "unknown"]:
        settings = "".join(f"\n    {action_id}: leave_alone  # or: incremental" for action_id in unknown)
        raise SqlxError(
            f"Nothing was rebuilt. There is no telling whether the rebuild of {', '.join(unknown)} loads every date of "
            "this backfill or only its first, and a wrong guess would duplicate or lose rows. Say which in "
            "airflow.yaml, then clear the backfill's runs: `leave_alone` if the rebuild loads every date, "
            f"`incremental` if each later run must add its own.\n  after_rebuild:{settings}"
        )
    return {action_id for action_id, verdict in verdicts.items() if verdict == "leave_alone"}
