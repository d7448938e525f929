"""Looks up a task's state from inside the triggerer."""

from airflow.triggers.base import BaseTrigger


def read_task_state(trigger: BaseTrigger) -> str | None:
    """Return the current state of the task that deferred to this trigger, or None if it has none. This call blocks."""
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    ti = trigger.task_instance
    assert ti is not None
    states = RuntimeTaskInstance.get_task_states(dag_id=ti.dag_id, task_ids=[ti.task_id], run_ids=[ti.run_id])
    state: str | None = states.get(ti.run_id, {}).get(ti.task_id)
    return state
