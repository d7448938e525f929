// Where Airflow 3 has its REST API and a task's log, relative to the page.

export const API = "../api/v2";

export const logPath = (dagPath, runId, taskId) =>
  `../${dagPath}/runs/${encodeURIComponent(runId)}/tasks/${encodeURIComponent(taskId)}`;
