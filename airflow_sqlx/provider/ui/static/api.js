// Requests to the plugin and to Airflow's own REST API. Both are authenticated by Airflow's login cookie.

import { API } from "./airflow.js";

export const query = new URLSearchParams(location.search);
export const dagPath = `dags/${encodeURIComponent(query.get("dag"))}`;

async function request(path, { search = {}, body } = {}) {
  const url = Object.assign(new URL(path, location.href), { search: new URLSearchParams(search) });
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, body && post);
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(errorMessage(response.status, detail)), { status: response.status });
}

function errorMessage(status, detail) {
  if (status === 401) return "Your session has expired. Reload the page to log in again.";
  if (status === 403) return "Airflow refused the request: you do not have the permission for this DAG.";
  return typeof detail === "string" ? detail : `Airflow returned status ${status}. ${JSON.stringify(detail) ?? ""}`;
}

export const plugin = (name, options) => request(`${dagPath}/${name}`, options);
export const createRun = (body) => request(`${API}/${dagPath}/dagRuns`, { body });

/** Returns a function that passes on a request's result or error, unless a later request has been made since. */
export function latestOnly(onResult, onError) {
  let latest;
  return async (pending) => {
    latest = pending;
    try {
      const result = await pending;
      if (latest === pending) onResult(result);
    } catch (error) {
      if (latest === pending) onError(error);
    }
  };
}
