// How both reports show a task's result.

import { badge, html, notice } from "./dom.js";
import { capitalised } from "./words.js";

export const STATE_TONES = { success: "green", failed: "red", upstream_failed: "amber", up_for_retry: "amber", running: "blue" };

export function stateLabel(state) {
  return !state || state === "up_for_reschedule" ? "Waiting" : capitalised(state.replaceAll("_", " "));
}

export const isActive = (state) => state === "queued" || state === "running";
export const isDisabled = (row) => row.report?.mode === "disabled";
export const isUnchecked = (row) => row.report?.mode === "unchecked";
export const isSource = (row) => row.report?.mode === "source";
export const isFailedAssertion = (row) => row.report?.failing_rows > 0;

/** Returns the tone and the words for how a task has ended. */
export function resultOf(row) {
  if (!row.in_run) return { tone: "grey", label: "Not in the run" };
  if (isDisabled(row)) return { tone: "grey", label: "Disabled" };
  if (isUnchecked(row)) return { tone: "amber", label: "Unchecked" };
  if (row.report?.rejected) return { tone: "red", label: "Gate closed" };
  if (isSource(row) && row.report.error) return { tone: STATE_TONES[row.state], label: "Stale source" };
  if (isFailedAssertion(row)) return { tone: row.state === "success" ? "amber" : "red", label: "Assertion failed" };
  return { tone: STATE_TONES[row.state] ?? "grey", label: stateLabel(row.state) };
}

export function resultBadge(row) {
  const { tone, label } = resultOf(row);
  return badge(tone, label);
}

/** Returns the texts by which the filter finds a task. */
export function wordsOf(row) {
  const { mode, reason, error, warnings, rejected } = row.report ?? {};
  return [row.task_id, row.label, row.kind, row.file, resultOf(row).label, mode, reason, error, warnings, rejected];
}

export const tile = (label, value, attributes = {}) =>
  html("div", { class: "card", role: "group", "aria-label": label, ...attributes }, html("span", { class: "muted" }, label), html("strong", {}, value));

export const waitNotice = ({ task_id, whom }, subject = "This run") =>
  notice("blue", `${subject} is waiting for ${whom}${task_id && ` (task ${task_id})`}.`);
