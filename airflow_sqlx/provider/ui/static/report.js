// The Run report view: what each action of a run did and what it cost. It polls while the run is in progress.

import { latestOnly, plugin } from "./api.js";
import { badge, button, fill, html, notice, openDialog } from "./dom.js";
import { logLink } from "./frame.js";
import { Table } from "./table.js";
import { bytes, capitalised, count, duration, number } from "./words.js";

const STATE_TONES = { success: "green", failed: "red", upstream_failed: "amber", up_for_retry: "amber", running: "blue" };

const stateLabel = (state) => capitalised((state ?? "waiting").replaceAll("_", " "));
const stateBadge = (state) => badge(STATE_TONES[state] ?? "grey", stateLabel(state));
const isDisabled = (row) => row.report?.mode === "disabled";
const isFailedAssertion = (row) => row.report?.failing_rows > 0;
const isLeftOut = (row) => row.state === "skipped" || row.state === "removed";
const resultOf = (row) => (isFailedAssertion(row) ? "Assertion failed" : stateLabel(row.state));

function sortRank(row) {
  if (isFailedAssertion(row)) return 0;
  const rank = ["failed", "up_for_retry", "running", "success", "upstream_failed"].indexOf(row.state) + 1;
  return rank || (isLeftOut(row) ? 7 : 6);
}

export class ReportView {
  #runId;
  #report;
  #timer;
  #runs = html("select", { "aria-label": "Run", onchange: () => this.show(this.#runs.value) });
  #showLeftOut = html("input", { type: "checkbox", onchange: () => this.#list() });
  #overview = html("div", { class: "stack" });
  #table = new Table("Report", this.#columns(), (row) =>
    [row.task_id, resultOf(row), row.report?.mode, row.report?.reason].join(" "),
  );
  #actions = html(
    "div",
    { class: "stack", hidden: true },
    html("div", { class: "bar" }, html("h2", {}, "Actions"), html("label", {}, this.#showLeftOut, "Show skipped"), this.#table.search),
    this.#table.element,
  );
  #awaitReport = latestOnly((report) => this.#render(report), (error) => this.#showError(error));
  tools = this.#runs;
  element = html("div", { class: "stack" }, this.#overview, this.#actions);

  /** Lists the newest runs, and shows `runId`, else the run shown before, else the newest. */
  async refresh(runId = this.#runId) {
    try {
      const ids = new Set([...(await plugin("runs")), runId].filter(Boolean));
      fill(this.#runs, [...ids].map((id) => html("option", { value: id, selected: id === runId }, id))).hidden = !ids.size;
      if (ids.size) this.show(this.#runs.value);
      else this.#showOnly(html("p", { class: "empty" }, "This DAG has no runs yet."));
    } catch (error) {
      this.#showError(error);
    }
  }

  show(runId) {
    clearTimeout(this.#timer);
    if (runId !== this.#runId) this.#showOnly(html("p", { class: "empty" }, "Loading…"));
    this.#runId = runId;
    this.#awaitReport(plugin("report", { search: { run_id: runId } }));
  }

  #showError({ status, message }) {
    this.#showOnly(status === 404 ? html("p", { class: "empty" }, message) : notice("red", message));
  }

  #showOnly(message) {
    this.#actions.hidden = true;
    fill(this.#overview, message);
  }

  #render(report) {
    this.#report = report;
    this.#actions.hidden = false;
    const failed = (consequence) => (taskId) =>
      notice("red", `${taskId} failed, so ${consequence}. `, logLink("See its log.", this.#runId, taskId));
    fill(
      this.#overview,
      totals(report),
      report.failed_plans.map(failed("none of its actions ran")),
      report.failed_finishes.map(failed("the run may not have done what was asked")),
      report.dry_run && notice("blue", "This is a dry run. Nothing is written."),
      report.rows.some((row) => row.report?.unreadable) &&
        notice("amber", "Some reports cannot be read from the XCom backend, and are missing from the totals."),
    );
    this.#list();
    if (report.state === "queued" || report.state === "running") this.#poll();
  }

  /** Schedules the next poll: less often for a large run, and not while the view is hidden. */
  #poll() {
    const again = () => (this.element.isConnected && !document.hidden ? this.show(this.#runId) : this.#poll());
    this.#timer = setTimeout(again, 2000 + 2 * this.#report.rows.length);
  }

  #list() {
    const rows = this.#report.rows.filter((row) => this.#showLeftOut.checked || !isLeftOut(row));
    this.#table.show(rows.sort((a, b) => sortRank(a) - sortRank(b)));
  }

  #columns() {
    const name = (row) => [
      button(row.label, () => showDetails(this.#runId, row), { class: "link", title: row.task_id }),
      html("p", { class: "muted" }, row.kind),
    ];
    const result = (row) => {
      if (isDisabled(row)) return badge("grey", "Disabled");
      return isFailedAssertion(row) ? badge(row.state === "success" ? "amber" : "red", resultOf(row)) : stateBadge(row.state);
    };
    const figure = (title, width, key, format) => {
      const cell = (row) => (key(row) === undefined ? "" : format(key(row)));
      return { title, width, key, cell, numeric: true };
    };
    return [
      { title: "Action", key: (row) => row.label, cell: name, width: "24%" },
      { title: "Result", key: (row) => String(sortRank(row)), cell: result, width: "11em" },
      { title: "Mode and reason", key: (row) => row.report?.mode ?? "", cell: (row) => explanation(row, row.report ?? {}) },
      figure("Rows", "7em", (row) => row.report?.failing_rows ?? row.report?.rows_written, number),
      figure("Already there", "9em", (row) => row.report?.rows_found, number),
      figure("Billed", "6.5em", (row) => row.report?.bytes_billed, bytes),
      figure("Time", "7em", (row) => row.report?.seconds, duration),
    ];
  }
}

function totals({ state, rows, bytes_billed }) {
  const tile = (label, value, attributes = {}) =>
    html("div", { class: "card", role: "group", "aria-label": label, ...attributes }, html("span", { class: "muted" }, label), html("strong", {}, value));
  const disabled = rows.filter(isDisabled).length;
  const inRun = rows.filter((row) => !isLeftOut(row) && !isDisabled(row));
  const failedAssertions = rows.filter(isFailedAssertion).length;
  const total = (field) => rows.reduce((sum, row) => sum + (row.report?.[field] ?? 0), 0);
  return html(
    "div",
    { class: "tiles" },
    tile("Run", stateLabel(state), { "data-tone": STATE_TONES[state] }),
    tile("Succeeded", `${number(inRun.filter((row) => row.state === "success").length)} of ${number(inRun.length)}`),
    disabled > 0 && tile("Disabled", number(disabled)),
    tile("Failed assertions", number(failedAssertions), { "data-tone": failedAssertions > 0 && "red" }),
    tile("Rows written", number(total("rows_written"))),
    total("rows_found") > 0 && tile("Rows already there", number(total("rows_found"))),
    tile("Bytes billed", bytes(bytes_billed), { title: count(bytes_billed, "byte") }),
  );
}

function explanation(row, { mode, reason, error, warnings = [] }) {
  return [
    mode && html("strong", { "data-tone": row.lost_rows && "red" }, capitalised(mode)),
    html("p", { class: "muted" }, reason),
    ...warnings.map((warning) => html("p", { class: "prose", "data-tone": "amber" }, warning)),
    error && html("p", { class: "prose", "data-tone": "red" }, error),
  ];
}

async function showDetails(runId, row) {
  const dialog = openDialog(row.task_id);
  const body = html("div", { class: "stack" }, html("p", { class: "muted" }, row.report ? "Loading…" : "This task has no report."));
  const footer = html("footer", { class: "bar" }, logLink("Open the task's log", runId, row.task_id), button("Close", () => dialog.close()));
  fill(dialog, html("h2", {}, row.task_id), body, footer).classList.add("wide");
  if (!row.report) return;
  try {
    const details = await plugin("details", { search: { run_id: runId, task_id: row.task_id } });
    fill(
      body,
      html("div", {}, explanation(row, details)),
      details.job && html("p", { class: "muted" }, "Job ", html("code", {}, details.job.id)),
      details.sql ? html("pre", { "aria-label": "SQL", tabindex: 0 }, details.sql) : html("p", { class: "muted" }, "No SQL was recorded."),
    );
  } catch (error) {
    fill(body, notice("red", error.message));
  }
}
