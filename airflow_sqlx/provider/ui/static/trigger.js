// The confirmation dialog, and the page's only writes: it posts the previewed request to Airflow's own API.

import { createBackfill, createRun, isOutage, plugin } from "./api.js";
import { dateGroups, datesToRun, lossNotice } from "./dates.js";
import { button, commandBox, fill, html, notice, openDialog } from "./dom.js";
import { TITLES } from "./form.js";
import { ORIGINS, count, isPulledIn, number } from "./words.js";

/** How to start each, and how to look up whether a preview's request has started. `find` gives the report to open. */
const RUN = {
  noun: "run",
  title: "Trigger this run",
  create: createRun,
  find: async ({ request }) => (await plugin("runs")).includes(request.dag_run_id) && { run: request.dag_run_id },
  report: (created) => ({ run: created.dag_run_id }),
};
const BACKFILL = {
  noun: "backfill",
  title: "Start this backfill",
  create: createBackfill,
  async find({ name }) {
    const found = (await plugin("backfills")).find((backfill) => backfill.name === name);
    return found && { backfill: found.id };
  },
  report: (created) => ({ backfill: String(created.id) }),
};

/** Returns what the user must know of a preview whatever it selects. Airflow 2's command runs a paused DAG too. */
export const statusNotices = ({ paused, parameters, command, warnings }) => [
  paused && !command && notice("amber", "This DAG is paused. Its runs stay queued until it is unpaused."),
  parameters.dry_run && notice("blue", "This is a dry run. Nothing is written."),
  warnings.map((warning) => notice("amber", warning)),
];

/** Asks for confirmation, and then starts exactly what was confirmed, once. */
export class Confirmation {
  #kind;
  #previewAgain;
  #onStarted;
  #dialog;
  // A preview whose request was sent and not answered. It may still arrive.
  #unanswered;

  /** `previewAgain` resolves to a fresh preview, or to undefined if the form is invalid. */
  constructor(isBackfill, previewAgain, onStarted) {
    this.#kind = isBackfill ? BACKFILL : RUN;
    this.#previewAgain = previewAgain;
    this.#onStarted = onStarted;
  }

  async open() {
    this.#wait("Checking. Nothing has been started.", "Cancel");
    const preview = await this.#previewAgain();
    if (this.#dialog.open) this.#ask(preview);
  }

  /** Fills the dialog, and focuses the first button. It opens again to tell the outcome of a request. */
  #show(title, content, ...buttons) {
    if (!this.#dialog?.open) this.#dialog = openDialog(this.#kind.title);
    fill(this.#dialog, html("h2", {}, title), html("div", { class: "stack" }, content), html("footer", { class: "bar" }, buttons));
    buttons[0].focus();
  }

  #closeButton(label) {
    return button(label, () => this.#dialog.close());
  }

  #wait(text, closeLabel) {
    this.#show(this.#kind.title, html("p", { role: "status" }, text), this.#closeButton(closeLabel));
  }

  #ask(preview, warning) {
    if (!preview?.canStart) return this.#dialog.close();
    const rebuilt = preview.inRun.filter((action) => action.effect === "rebuild");
    const destroys = rebuilt.length > 0 && !preview.parameters.dry_run;
    const actions = count(preview.inRun.length, "action");
    const title = preview.isBackfill
      ? `Backfill ${count(datesToRun(preview).length, "date")} of ${actions}?`
      : `Run ${actions}${preview.date && ` for ${preview.date}`}?`;
    const content = [warning && notice("red", warning), consequences(preview, rebuilt)];
    if (preview.command) {
      const how = html("p", {}, "Airflow 2 starts a backfill only from its command line. This command does exactly what follows.");
      const follow = button("Follow its report", () => this.#finish({ backfill: preview.name }), { class: "primary" });
      return this.#show(title, [how, commandBox(preview.command), content], this.#closeButton("Close"), follow);
    }
    const plain = preview.isBackfill ? "Start the backfill" : "Run";
    const label = destroys ? `Rebuild ${count(rebuilt.length, "table")} and ${this.#kind.noun}` : plain;
    const confirm = button(label, () => this.#send(preview), { class: destroys ? "danger" : "primary" });
    this.#show(title, content, this.#closeButton("Cancel"), confirm);
  }

  async #send(confirmed) {
    const { noun, create, report } = this.#kind;
    this.#wait(`Checking. The ${noun} has not been started yet.`, "Cancel");
    const current = await this.#previewAgain();
    if (!this.#dialog.open || (this.#unanswered && (await this.#hasStarted(this.#unanswered)))) return;
    if (!current?.canStart) return this.#refused(current?.obstacle ?? "The page behind this says why.");
    if (JSON.stringify(current) !== JSON.stringify(confirmed)) {
      return this.#ask(current, `The DAG has just changed, or its runs have. Nothing was started. Check the ${noun} again.`);
    }
    // The same request again has the same id, so Airflow cannot start both.
    const sent = JSON.stringify(this.#unanswered) === JSON.stringify(current) ? this.#unanswered : current;
    this.#wait(`Starting the ${noun}…`, "Close");
    try {
      this.#finish(report(await create(sent.request)));
    } catch (error) {
      if (isOutage(error)) this.#unanswered = sent;
      if (this.#unanswered && (await this.#hasStarted(sent))) return;
      const cause = error.status ? error.message : "The request was not answered.";
      this.#ask(current, `No ${noun} was started. ${cause}`);
    }
  }

  /** Looks a request up, and opens its report if it has started. Resolves to false only if it is known not to have. */
  async #hasStarted(preview) {
    const { noun, title, find } = this.#kind;
    this.#wait(`Airflow did not answer, so the ${noun} may have started. Finding out…`, "Close");
    try {
      const started = await find(preview);
      if (started) this.#finish(started);
      return Boolean(started);
    } catch (error) {
      const text = `The ${noun} may have started. Look at the DAG's runs before you try again. ${error.message}`;
      this.#show(title, notice("red", text), this.#closeButton("Close"));
      return true;
    }
  }

  #refused(cause) {
    this.#show(this.#kind.title, notice("red", `No ${this.#kind.noun} was started. ${cause}`), this.#closeButton("Close"));
  }

  #finish(started) {
    this.#dialog.close();
    this.#onStarted(started);
  }
}

function consequences(preview, rebuilt) {
  const kept = preview.inRun.filter((action) => action.effect === "protected");
  const dryRun = preview.parameters.dry_run;
  const heading = dryRun ? "A real run would rebuild" : "Will be rebuilt, losing the rows that they hold now";
  return [
    statusNotices(preview),
    rebuilt.length ? tables(dryRun ? "grey" : "red", heading, rebuilt) : notice("green", "No incremental table will be rebuilt."),
    preview.isBackfill && lossNotice(preview),
    kept.length && tables("amber", "Protected, so they keep their rows", kept),
    preview.isBackfill && dateGroups(preview),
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
