// The Preview and Backfill views: the parameters, and what runs with them would do, as a graph and as a list.

import { columnList, neighbourLists, surroundingsOf } from "./action.js";
import { recall, remember } from "./address.js";
import { Feed, plugin } from "./api.js";
import { dateGroups, lossNotice } from "./dates.js";
import { badge, button, fill, holdFocus, html, notice } from "./dom.js";
import { Form } from "./form.js";
import { Graph } from "./graph.js";
import { Table } from "./table.js";
import { Confirmation, statusNotices } from "./trigger.js";
import { EFFECTS, ORIGINS, count, isPulledIn, number } from "./words.js";

// An obstacle can go away by itself, as when a project is fixed or a run ends.
const OBSTACLE_PAUSE_MS = 5000;

const sortRank = (action) => Object.keys(EFFECTS).indexOf(action.effect);
const kindOf = (action) => action.kind_label;
const meaningOf = (action) => (action.skippable ? "Left alone if nothing has changed" : EFFECTS[action.effect].meaning);
const wordsOf = (action) => [
  [action.task_id, action.label, action.target, action.file, action.description, kindOf(action), action.tags],
  [EFFECTS[action.effect].label, meaningOf(action), ORIGINS[action.origin]],
];

export class PreviewView {
  #project;
  #form;
  #preview;
  #start;
  #focus = recall("focus");
  #notices = html("div", { class: "stack" });
  #summary = html("div", { class: "bar summary", role: "status", "aria-label": "Summary" });
  #details = html("div");
  #surroundings = html("div", { class: "stack" });
  #graph = new Graph((taskId) => this.#focusOn(taskId === this.#focus ? "" : taskId));
  #table = new Table("Actions in the run", "filter", this.#columns(), wordsOf);
  #result = html(
    "div",
    { class: "stack" },
    this.#summary,
    this.#graph.element,
    this.#details,
    html("div", { class: "bar" }, html("h2", {}, "In this run"), this.#table.search),
    this.#table.element,
  );
  #previews = new Feed((preview) => this.#show(preview), (error) => this.#showError(error));
  #drawings = new Feed(
    (drawing) => this.#graph.show(drawing, this.#preview.actions, this.#focus),
    (error) => this.#graph.showError(error),
  );
  #neighbours = new Feed(
    (found) => {
      fill(this.#surroundings, columnList(found), neighbourLists(found, this.#preview.actions, (taskId) => this.#focusOn(taskId)));
      if (this.#details.contains(document.activeElement)) this.#details.scrollIntoView({ block: "nearest" });
    },
    (error) => fill(this.#surroundings, notice("red", error.message)),
  );
  #returnFocus;

  constructor(project, onStarted) {
    this.#project = project;
    this.#form = new Form(project.catalogue, () => {
      this.#setFocus("");
      this.#refresh();
    });
    const confirm = () => {
      if (this.#start.ariaDisabled === "true") return;
      new Confirmation(this.#form.isBackfill, () => this.#previewAgain(), onStarted).open();
    };
    const mayTrigger = project.catalogue.may_trigger;
    this.#start = button("", confirm, { class: "primary", disabled: !mayTrigger });
    this.tools = [!mayTrigger && html("span", { class: "muted" }, "You may not trigger this DAG."), this.#start];
    this.element = html("div", { class: "stack" }, this.#form.element, this.#notices, this.#result);
  }

  open(name) {
    this.#form.showFields(name === "backfill");
    this.#start.textContent = this.#form.isBackfill ? "Start this backfill…" : "Trigger this run…";
    fill(this.#notices);
    this.#refresh();
  }

  close() {
    this.#previews.stop();
  }

  #refresh() {
    this.#result.ariaBusy = "true";
    // The click that ends an edit must count. The dialog previews again before it asks.
    this.#start.ariaDisabled = "false";
    const load = (signal) => this.#project.preview(this.#form, signal);
    this.#previews.start(load, (preview) => preview?.obstacle && OBSTACLE_PAUSE_MS);
  }

  /** Resolves to a fresh preview, or to undefined if the form is invalid. If the page is out of date, it catches up. */
  async #previewAgain() {
    const preview = await this.#project.preview(this.#form).catch(() => undefined);
    if (!preview || JSON.stringify(preview) !== JSON.stringify(this.#preview)) this.#refresh();
    return preview;
  }

  #show(preview) {
    this.#preview = preview;
    this.#result.hidden = false;
    this.#result.ariaBusy = "false";
    this.#start.ariaDisabled = String(!preview.canStart);
    const needsRange = preview.isBackfill && !preview.obstacle && !preview.dates.length;
    fill(
      this.#notices,
      preview.obstacle && notice("red", preview.obstacle),
      needsRange && notice("grey", "Choose the first and the last date. Those that have run are loaded again."),
      preview.isBackfill && [dateGroups(preview), lossNotice(preview)],
      statusNotices(preview),
    );
    fill(this.#summary, summary(preview));
    this.#table.show(preview.inRun.toSorted((a, b) => sortRank(a) - sortRank(b)));
    this.#draw();
  }

  #showError(error) {
    this.#result.hidden = true;
    this.#start.ariaDisabled = "true";
    fill(this.#notices, notice("red", error.message));
  }

  #setFocus(taskId) {
    this.#focus = taskId;
    remember({ focus: taskId });
  }

  /** Opens an action's card and moves the keyboard there, or with no action, closes it and moves the keyboard back. */
  #focusOn(taskId) {
    if (!this.#details.contains(document.activeElement)) this.#returnFocus = holdFocus(this.#result);
    this.#setFocus(taskId);
    this.#draw();
    if (taskId) this.#details.firstChild?.focus();
    else this.#returnFocus?.();
  }

  #draw() {
    const action = this.#preview.actions.get(this.#focus);
    this.#neighbours.stop();
    fill(this.#details, action && this.#describe(action));
    fill(this.#surroundings);
    if (action) this.#neighbours.start((signal) => surroundingsOf(action.task_id, signal));
    const search = { focus: action?.parent ?? this.#focus };
    this.#drawings.start((signal) => plugin("lineage", { search, body: this.#preview.parameters, signal }));
  }

  #describe(action) {
    const add = (label, parameter) => {
      const picker = this.#form.pickers[parameter];
      return button(label, () => {
        picker.add(action.name);
        picker.focus();
      });
    };
    const facts = [kindOf(action), action.file, ...action.tags].filter(Boolean);
    const onkeydown = (event) => event.key === "Escape" && this.#focusOn("");
    return html(
      "section",
      { class: "card stack", "aria-label": "Action", tabindex: -1, onkeydown },
      html(
        "div",
        { class: "bar" },
        html(
          "div",
          { class: "grow" },
          html("strong", {}, action.target),
          html("span", { class: "muted" }, facts.map((fact) => ` · ${fact}`)),
          html("p", { class: "prose" }, action.description),
        ),
        add("Choose", "actions"),
        action.effect && add("Exclude", "exclude"),
        action.effect && action.can_be_rebuilt && add("Refresh", "full_refresh_tables"),
        button("×", () => this.#focusOn(""), { "aria-label": "Close" }),
      ),
      this.#surroundings,
    );
  }

  #columns() {
    const name = (action) => [
      button(action.parent ? action.label : action.task_id, () => this.#focusOn(action.task_id), { class: "link", title: action.task_id }),
      html("p", { class: "muted one-line", title: action.description }, action.description),
    ];
    const effect = (action) => [
      badge(EFFECTS[action.effect].tone, EFFECTS[action.effect].label),
      html("p", { class: "muted" }, meaningOf(action)),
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

function summary({ actions, inRun }) {
  const byEffect = Map.groupBy(inRun, (action) => action.effect);
  const effects = Object.entries(EFFECTS).filter(([effect]) => byEffect.has(effect));
  const pulledIn = inRun.filter(isPulledIn).length;
  return [
    html("h2", {}, `${number(inRun.length)} of ${count(actions.size, "action")}`),
    effects.map(([effect, { tone, label }]) => badge(tone, `${label} ${number(byEffect.get(effect).length)}`)),
    !byEffect.has("rebuild") && html("span", { class: "muted" }, "No incremental table is rebuilt."),
    pulledIn && html("span", { class: "muted" }, `${number(pulledIn)} only as dependencies or dependents.`),
  ];
}
