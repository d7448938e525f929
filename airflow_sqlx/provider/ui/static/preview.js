// The Preview view: the parameters, and what a run with them would do, as a graph and as a list.

import { latestOnly, plugin } from "./api.js";
import { badge, button, fill, html, notice } from "./dom.js";
import { Form } from "./form.js";
import { Graph } from "./graph.js";
import { Table } from "./table.js";
import { confirmRun, dagStatusNotice } from "./trigger.js";
import { EFFECTS, ORIGINS, count, isPulledIn, number } from "./words.js";

const sortRank = (action) => Object.keys(EFFECTS).indexOf(action.effect);
const kindOf = (action) => action.kind_label;

export class PreviewView {
  #project;
  #form;
  #preview;
  #focus = "";
  #notices = html("div");
  #summary = html("div", { class: "bar summary", role: "status", "aria-label": "Summary" });
  #details = html("div");
  #graph = new Graph((taskId) => this.#focusOn(taskId));
  #table = new Table("Actions in the run", this.#columns(), (action) =>
    [action.task_id, EFFECTS[action.effect].label, ORIGINS[action.origin], action.description].join(" "),
  );
  #result = html(
    "div",
    { class: "stack" },
    this.#summary,
    this.#graph.element,
    this.#details,
    html("div", { class: "bar" }, html("h2", {}, "In this run"), this.#table.search),
    this.#table.element,
  );
  #awaitPreview = latestOnly((preview) => this.#show(preview), (error) => this.#showError(error));
  #awaitDrawing = latestOnly(
    (drawing) => this.#graph.show(drawing, this.#preview.actions, this.#focus),
    (error) => this.#graph.showError(error),
  );

  constructor(project, onTriggered) {
    this.#project = project;
    this.#form = new Form(project.catalogue, () => this.refresh());
    const mayTrigger = project.catalogue.may_trigger;
    const trigger = () => confirmRun(() => this.refresh(), onTriggered);
    this.tools = [
      !mayTrigger && html("span", { class: "muted" }, "You may not trigger this DAG."),
      button("Trigger this run…", trigger, { class: "primary", disabled: !mayTrigger }),
    ];
    this.element = html("div", { class: "stack" }, this.#form.element, this.#notices, this.#result);
  }

  /** Requests a new preview. Resolves to it, or to undefined if the request fails. */
  refresh() {
    this.#focus = "";
    this.#result.ariaBusy = "true";
    const pending = this.#project.preview(this.#form.parameters);
    this.#awaitPreview(pending);
    return pending.catch(() => undefined);
  }

  #show(preview) {
    this.#preview = preview;
    this.#result.hidden = false;
    this.#result.ariaBusy = "false";
    fill(this.#notices, dagStatusNotice(preview));
    fill(this.#summary, summary(preview));
    this.#table.show(preview.inRun.toSorted((a, b) => sortRank(a) - sortRank(b)));
    this.#draw();
  }

  #showError(error) {
    this.#result.hidden = true;
    fill(this.#notices, notice("red", error.message));
  }

  #focusOn(taskId) {
    this.#focus = taskId === this.#focus ? "" : taskId;
    this.#draw();
    this.#details.scrollIntoView({ block: "nearest" });
  }

  #draw() {
    const action = this.#preview.actions.get(this.#focus);
    fill(this.#details, action && this.#describe(action));
    const search = { focus: action?.parent ?? this.#focus };
    this.#awaitDrawing(plugin("lineage", { search, body: this.#preview.parameters }));
  }

  #describe(action) {
    const add = (label, parameter) => button(label, () => this.#form.pickers[parameter].add(action.name));
    return html(
      "section",
      { class: "card bar", "aria-label": "Action" },
      html(
        "div",
        { class: "grow" },
        html("strong", {}, action.target),
        html("span", { class: "muted" }, ` · ${kindOf(action)}`, action.tags.map((tag) => ` · ${tag}`)),
        html("p", { class: "prose" }, action.description),
      ),
      add("Choose", "actions"),
      action.effect && add("Exclude", "exclude"),
      action.effect && action.can_be_rebuilt && add("Refresh", "full_refresh_tables"),
      button("×", () => this.#focusOn(""), { "aria-label": "Close" }),
    );
  }

  #columns() {
    const name = (action) => [
      button(action.parent ? action.label : action.task_id, () => this.#focusOn(action.task_id), { class: "link" }),
      html("p", { class: "muted one-line", title: action.description }, action.description),
    ];
    const effect = ({ effect }) => [
      badge(EFFECTS[effect].tone, EFFECTS[effect].label),
      html("p", { class: "muted" }, EFFECTS[effect].meaning),
    ];
    const origin = (action) => html(isPulledIn(action) ? "strong" : "span", {}, ORIGINS[action.origin]);
    return [
      { title: "Action", key: (action) => action.task_id, cell: name },
      { title: "What happens", key: (action) => String(sortRank(action)), cell: effect, width: "30%" },
      { title: "Why it is in the run", key: (action) => action.origin, cell: origin, width: "19%" },
      { title: "Kind", key: kindOf, cell: kindOf, width: "17%" },
    ];
  }
}

function summary({ actions, inRun, parameters }) {
  const byEffect = Map.groupBy(inRun, (action) => action.effect);
  const effects = Object.entries(EFFECTS).filter(([effect]) => byEffect.has(effect));
  const pulledIn = inRun.filter(isPulledIn).length;
  return [
    html("h2", {}, `${number(inRun.length)} of ${count(actions.size, "action")}`),
    parameters.dry_run && badge("grey", "Dry run: nothing is written"),
    effects.map(([effect, { tone, label }]) => badge(tone, `${label} ${number(byEffect.get(effect).length)}`)),
    !byEffect.has("rebuild") && html("span", { class: "muted" }, "No incremental table is rebuilt."),
    pulledIn && html("span", { class: "muted" }, `${number(pulledIn)} only as dependencies or dependents.`),
  ];
}
