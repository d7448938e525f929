// Requests to the plugin and to Airflow's own REST API. Both are authenticated by Airflow's login cookie.

import { API } from "./airflow.js";
import { afterClick, fill, html, notice } from "./dom.js";

const TIMEOUT_MS = 90_000;
const LONGEST_PAUSE_MS = 15_000;

export const query = new URLSearchParams(location.search);
export const dagPath = `dags/${encodeURIComponent(query.get("dag"))}`;
/** Shows while a request is being tried again. */
export const outageNotice = html("div", { class: "outage" });
const retrying = new Set();

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Whether a request failed without Airflow refusing it, so that it may have been carried out, or may work later. */
export const isOutage = ({ status }) => !status || status >= 500 || status === 408 || status === 429;

async function request(path, { search = {}, body } = {}) {
  const url = Object.assign(new URL(path, location.href), { search: new URLSearchParams(search) });
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, { ...(body && post), signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(errorMessage(response.status, detail)), { status: response.status });
}

function errorMessage(status, detail) {
  if (status === 401) return "Your session has expired. Reload the page to log in again.";
  if (status === 403) return "Airflow refused the request: you do not have the permission for this DAG.";
  return typeof detail === "string" ? detail : `Airflow returned status ${status}. ${JSON.stringify(detail) ?? ""}`;
}

/** Makes a request that changes nothing, and tries again through an outage until `signal` aborts. */
async function read(path, { signal, ...options } = {}) {
  const token = {};
  try {
    for (let wait = 1000; ; wait = Math.min(2 * wait, LONGEST_PAUSE_MS)) {
      signal?.throwIfAborted();
      try {
        return await request(path, options);
      } catch (error) {
        if (!isOutage(error)) throw error;
        retrying.add(token);
        const cause = error.status ? `Airflow returned status ${error.status}.` : "Airflow does not answer.";
        fill(outageNotice, notice("amber", `${cause} What you see may be out of date. Trying again…`));
        await pause(wait);
      }
    }
  } finally {
    retrying.delete(token);
    if (!retrying.size) fill(outageNotice);
  }
}

export const plugin = (name, options) => read(`${dagPath}/${name}`, options);

export const createRun = (body) => request(`${API}/${dagPath}/dagRuns`, { body });
export const createBackfill = (body) => request(`${API}/backfills`, { body });

/** Keeps a part of the page up to date. Only the latest `start` counts, and only an answer that differs is shown. */
export class Feed {
  #onResult;
  #onError;
  #controller;

  constructor(onResult, onError) {
    this.#onResult = onResult;
    this.#onError = onError;
  }

  /** Calls `load(signal)`, and again after `pauseAfter(result)` milliseconds if that gives any. An error has no result. */
  async start(load, pauseAfter = () => 0) {
    this.stop();
    const { signal } = (this.#controller = new AbortController());
    let shown;
    while (!signal.aborted) {
      const began = performance.now();
      const { result, error } = await load(signal).then((result) => ({ result }), (error) => ({ error }));
      const took = performance.now() - began;
      await afterClick();
      if (signal.aborted) return;
      const answer = error?.message ?? JSON.stringify(result);
      if (answer !== shown) error ? this.#onError(error) : this.#onResult(result);
      shown = answer;
      const wait = pauseAfter(result);
      if (!wait) return;
      // A slow answer means a large run or a busy server.
      do await pause(wait + Math.min(3 * took, LONGEST_PAUSE_MS));
      while (document.hidden && !signal.aborted);
    }
  }

  stop() {
    this.#controller?.abort();
  }
}
