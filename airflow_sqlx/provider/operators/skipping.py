"""Skips the actions that a partial run leaves out below a chosen one, at the moment when their turn comes."""

from typing import TYPE_CHECKING

from airflow_sqlx.graph.outline import Outline, dependents_of, reachable
from airflow_sqlx.provider.operators.reports import has_passed

if TYPE_CHECKING:
    from airflow_sqlx.provider.operators.stored_plan import PlanView
    from airflow_sqlx.provider.operators.task_run import TaskRun

# Airflow 3 sends the ids of tasks in a URL.
_MOST_IDS = 100
_PASSED = ("success", "skipped", "removed")


def skip_unchosen_below(run: "TaskRun", action_id: str, outline: Outline, plan: "PlanView", prefix: str) -> None:
    """Skip the unchosen tasks that waited for this one. Any that it misses starts, and skips itself."""
    if plan.step_count >= len(outline):
        return
    dependents = dependents_of(outline)
    below = reachable([action_id], lambda key: [other for other in dependents[key] if other not in plan])
    if not below:
        return
    concerned = below.union(*(outline[key].dependencies for key in below))
    states = run.task_states([prefix + key for key in concerned] if len(concerned) <= _MOST_IDS else None)
    passed = {action_id, *(key for key in concerned if states.get(prefix + key) in _PASSED)}
    # Of two tasks that end together, neither is recorded yet, but the later one sees the other's report.
    passed.update(
        key for key in concerned - passed if states.get(prefix + key) == "running" and has_passed(run, prefix + key)
    )
    pending, skipped = [key for key in dependents[action_id] if key in below], []
    while pending:
        key = pending.pop()
        if key not in passed and passed.issuperset(outline[key].dependencies):
            passed.add(key)
            skipped.append(prefix + key)
            pending += [dependent for dependent in dependents[key] if dependent in below]
    run.airflow.skip_tasks(skipped)
