// Where Airflow 2 has its REST API and a task's log, relative to the page.

export const API = "../api/v1";

export const logPath = (dagPath, runId, taskId) =>
  `../${dagPath}/grid?${new URLSearchParams({ dag_run_id: runId, task_id: taskId, tab: "logs" })}`;
