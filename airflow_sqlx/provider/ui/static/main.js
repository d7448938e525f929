// Starts the page: every view on a DAG's tab, and one run's report on a run's tab.

import { recall, remember } from "./address.js";
import { Feed, outageNotice, plugin, query } from "./api.js";
import { backfillReportView } from "./backfill_report.js";
import { button, fill, html } from "./dom.js";
import { followTheme } from "./frame.js";
import { PreviewView } from "./preview.js";
import { Project } from "./project.js";
import { runReportView } from "./report.js";

const page = html("div");

function showRun(runId) {
  const report = runReportView();
  fill(page, report.element);
  report.show(runId);
}

function showDag(catalogue) {
  /** Opens the report of a `run`, perhaps at an `action`, or that of a `backfill`. */
  const openReport = (wanted) => {
    remember({ action: "", ...(wanted.backfill && { around: "" }), ...wanted });
    open(wanted.run ? "report" : "backfill-report").focus();
  };
  const preview = new PreviewView(new Project(catalogue), openReport);
  // A view has `tools`, an `element`, `open(name)` and `close()`.
  const views = new Map([
    ["preview", ["Preview", preview]],
    ["backfill", ["Backfill", preview]],
    ["report", ["Run report", runReportView()]],
    ["backfill-report", ["Backfill report", backfillReportView(openReport)]],
  ]);
  const names = [...views.keys()];
  const tabs = [...views].map(([name, [label]]) => button(label, () => open(name), { role: "tab" }));
  const onkeydown = (event) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (step) open(names.at((tabs.indexOf(event.target) + step) % names.length)).focus();
  };
  const [tools, panel] = [html("div", { class: "bar tools" }), html("div", { role: "tabpanel" })];
  fill(page, html("header", { class: "bar" }, html("div", { role: "tablist", onkeydown }, tabs), tools), panel);
  let current;

  /** Shows a view, and returns its tab. */
  function open(name) {
    current?.close();
    [panel.ariaLabel, current] = views.get(name);
    tabs.forEach((tab, index) => (tab.ariaSelected = String(names[index] === name)));
    remember({ view: name !== names[0] && name });
    fill(tools, current.tools);
    fill(panel, current.element);
    current.open(name);
    return tabs[names.indexOf(name)];
  }

  open(views.has(recall("view")) ? recall("view") : names[0]);
}

const showMessage = (text) => fill(page, html("p", { class: "empty", role: "status" }, text));

function showFailure({ status, message }) {
  if (status === 404) showMessage(message);
  else fill(page, html("pre", { class: "notice", "data-tone": "red", role: "alert" }, message));
}

followTheme();
fill(document.body, page, outageNotice);
if (query.has("run")) {
  showRun(query.get("run"));
} else {
  showMessage("Loading…");
  new Feed(showDag, showFailure).start(() => plugin("catalogue"));
}
