"""Skips the actions that a partial run leaves out below a chosen one, at the moment when their turn comes."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from airflow_sqlx.graph.outline import Outline, dependents_of

if TYPE_CHECKING:
    from airflow_sqlx.provider.operators.task_run import TaskRun

REPORT_KEY = "report"
# Format 1 has no `version` key.
REPORT_FORMAT = 2
_PASSED = ("success", "skipped", "removed")


def skip_unchosen_below(run: "TaskRun", action_id: str, outline: Outline, chosen: Collection[str], prefix: str) -> None:
    """Skip the unchosen tasks that waited for this one. Any that it misses starts, and skips itself."""
    if len(chosen) >= len(outline):
        return
    dependents = dependents_of(outline)
    pending = [key for key in dependents[action_id] if key not in chosen]
    if not pending:
        return
    states = run.task_states()
    passed = {action_id, *(key for key in outline if states.get(prefix + key) in _PASSED)}
    # Of two tasks that end together, neither is recorded yet, but the later one sees the other's report.
    passed.update(key for key in chosen if states.get(prefix + key) == "running" and has_passed(run, prefix + key))
    skipped = []
    while pending:
        key = pending.pop()
        if key not in passed and passed.issuperset(outline[key].dependencies):
            passed.add(key)
            skipped.append(prefix + key)
            pending += [dependent for dependent in dependents[key] if dependent not in chosen]
    run.airflow.skip_tasks(skipped)


def has_passed(run: "TaskRun", task_id: str) -> bool:
    """Return whether a task has left a report with no error."""
    report = run.ti.xcom_pull(task_ids=task_id, key=REPORT_KEY)
    return bool(report and not report["error"])
