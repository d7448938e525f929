// The confirmation dialog, and the page's only write: it posts the previewed parameters to Airflow's own API.

import { createRun } from "./api.js";
import { button, fill, html, notice, openDialog } from "./dom.js";
import { TITLES } from "./form.js";
import { ORIGINS, count, isPulledIn, number } from "./words.js";

/** Returns a warning if the DAG is stale or paused, so that a triggered run would not start. */
export function dagStatusNotice({ paused, stale }) {
  if (stale) return notice("amber", "This DAG's file is gone or has errors. This is its last good version, which cannot be triggered.");
  return paused && notice("amber", "This DAG is paused. A triggered run stays queued until the DAG is unpaused.");
}

/** Asks for confirmation, then triggers the run. `previewAgain` resolves to a fresh preview, or undefined on error. */
export async function confirmRun(previewAgain, onTriggered) {
  const dialog = openDialog("Trigger this run");
  fill(dialog, html("p", { class: "muted" }, "Checking the run…"));

  function ask(preview, warning) {
    if (!preview) return dialog.close();
    const rebuilt = preview.inRun.filter((action) => action.effect === "rebuild");
    const destroys = rebuilt.length > 0 && !preview.parameters.dry_run;
    const label = destroys ? `Rebuild ${count(rebuilt.length, "table")} and run` : "Run";
    const confirm = button(label, () => send(preview, confirm), { class: destroys ? "danger" : "primary" });
    const cancel = button("Cancel", () => dialog.close());
    fill(
      dialog,
      html("h2", {}, `Run ${count(preview.inRun.length, "action")}?`),
      html("div", { class: "stack" }, warning && notice("red", warning), consequences(preview, rebuilt)),
      html("footer", { class: "bar" }, cancel, confirm),
    );
    cancel.focus();
  }

  async function send(confirmed, confirm) {
    confirm.disabled = true;
    const current = await previewAgain();
    if (!dialog.open) return;
    if (current?.version !== confirmed.version) return ask(current, "The DAG has just changed. Check the run again.");
    try {
      const run = await createRun({ conf: confirmed.conf, logical_date: current.now });
      dialog.close();
      onTriggered(run.dag_run_id);
    } catch (error) {
      ask(current, error.message);
    }
  }

  ask(await previewAgain());
}

function consequences(preview, rebuilt) {
  const kept = preview.inRun.filter((action) => action.effect === "protected");
  const dryRun = preview.parameters.dry_run;
  const heading = dryRun ? "A real run would rebuild" : "Will be rebuilt, losing the rows that they hold now";
  return [
    dagStatusNotice(preview),
    dryRun && notice("blue", "This is a dry run. Nothing is written."),
    rebuilt.length ? tables(dryRun ? "grey" : "red", heading, rebuilt) : notice("green", "No incremental table will be rebuilt."),
    kept.length && tables("amber", "Protected, so they keep their rows", kept),
    preview.hasOtherTasks && html("p", { class: "muted" }, "Any other tasks of this DAG run as usual."),
    parameterList(preview.parameters),
  ];
}

function tables(tone, heading, actions) {
  const item = (action) =>
    html("li", {}, html("code", {}, action.target), isPulledIn(action) && ` ${ORIGINS[action.origin].toLowerCase()}`);
  const title = html("strong", {}, `${heading} (${number(actions.length)})`);
  return html("section", { class: "notice", "data-tone": tone, "aria-label": heading }, title, html("ul", {}, actions.map(item)));
}

function parameterList(parameters) {
  const asText = (value) => {
    if (typeof value === "boolean") return value ? "Yes" : "";
    return (Array.isArray(value) ? value : Object.entries(value).map((pair) => pair.join(" = "))).join(", ");
  };
  const given = Object.entries(parameters).filter(([, value]) => asText(value));
  return html("dl", {}, given.map(([name, value]) => [html("dt", {}, TITLES[name]), html("dd", {}, asText(value))]));
}
