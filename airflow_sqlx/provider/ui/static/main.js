// Starts the page: both views on a DAG's tab, and one run's report on a run's tab.

import { plugin, query } from "./api.js";
import { button, fill, html } from "./dom.js";
import { followTheme } from "./frame.js";
import { PreviewView } from "./preview.js";
import { Project } from "./project.js";
import { ReportView } from "./report.js";

function showRun(runId) {
  const report = new ReportView();
  fill(document.body, report.element);
  report.show(runId);
}

function showDag(catalogue) {
  const report = new ReportView();
  const preview = new PreviewView(new Project(catalogue), (runId) => open(report, runId));
  const views = { Preview: preview, "Run report": report };

  function open(view, runId) {
    const tab = ([label, other]) => button(label, () => open(other), { role: "tab", "aria-selected": String(other === view) });
    const tabs = html("div", { role: "tablist" }, Object.entries(views).map(tab));
    fill(document.body, html("header", { class: "bar" }, tabs, view.tools), view.element);
    view.refresh(runId);
  }

  open(preview);
}

const showMessage = (text) => fill(document.body, html("p", { class: "empty", role: "status" }, text));

function showFailure({ status, message }) {
  if (status === 404) showMessage(message);
  else fill(document.body, html("pre", { class: "notice", "data-tone": "red", role: "alert" }, message));
}

followTheme();
if (query.has("run")) {
  showRun(query.get("run"));
} else {
  showMessage("Loading…");
  plugin("catalogue").then(showDag, showFailure);
}
