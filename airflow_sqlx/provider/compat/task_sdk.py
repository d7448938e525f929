"""What a running task asks of Airflow beyond the Task SDK's public methods."""


def skip_tasks(task_ids: list[str]) -> None:
    """Mark tasks of this run as skipped without starting them. SkipMixin does that only by ending this task."""
    from airflow.sdk.execution_time import task_runner
    from airflow.sdk.execution_time.comms import SkipDownstreamTasks

    if task_ids:
        task_runner.SUPERVISOR_COMMS.send(SkipDownstreamTasks(tasks=[*task_ids]))
