// What both reports share: a list to choose from, and polling.

import { recall, remember } from "./address.js";
import { Feed } from "./api.js";
import { fill, html, notice } from "./dom.js";

const ACTIVE_PAUSE_MS = 2000;
// A run that has ended can be cleared.
const ENDED_PAUSE_MS = 5000;

/** A view that follows one run or backfill, chosen from a list. It keeps its figures through any error but "not found". */
export class Follower {
  #options;
  #id;
  #problem = html("div");
  #content;
  #choices = new Feed((choices) => this.#offer(choices), (error) => this.#showError(error));
  #reports = new Feed((report) => this.#render(report), (error) => this.#showError(error));

  /**
   * `name` is the choice's key in the address, and `label` its title. `list(signal)` gives `{id, label}`, newest first,
   * and `whenNone` stands for an empty list. `load(id, signal)` gives a report, which `render(report, id)` puts into
   * `content`. It is asked for more often while `isActive(report)`.
   */
  constructor(options) {
    const { label, content } = (this.#options = options);
    this.#content = html("div", { class: "stack", hidden: true }, content);
    this.tools = html("select", { "aria-label": label, hidden: true, onchange: () => this.#choose(this.tools.value) });
    this.element = html("div", { class: "stack" }, this.#problem, this.#content);
  }

  open() {
    const wanted = recall(this.#options.name);
    if (wanted) this.show(wanted);
    this.#choices.start(this.#options.list, (choices) => !choices?.length && ENDED_PAUSE_MS);
  }

  close() {
    this.#choices.stop();
    this.#reports.stop();
  }

  show(id = this.#id) {
    if (id !== this.#id) this.#showOnly("Loading…");
    this.#id = id;
    const { load, isActive } = this.#options;
    this.#reports.start((signal) => load(id, signal), (report) => (report && isActive(report) ? ACTIVE_PAUSE_MS : ENDED_PAUSE_MS));
  }

  #offer(choices) {
    const wanted = recall(this.#options.name);
    const all = wanted && !choices.some(({ id }) => id === wanted) ? [{ id: wanted, label: wanted }, ...choices] : choices;
    fill(this.tools, all.map(({ id, label }) => html("option", { value: id, selected: id === wanted }, label))).hidden = !all.length;
    if (!all.length) this.#showOnly(this.#options.whenNone);
    else if (!wanted) this.#choose(all[0].id);
  }

  #choose(id) {
    remember({ [this.#options.name]: id });
    this.show(id);
  }

  #render(report) {
    fill(this.#problem);
    this.#content.hidden = false;
    this.#options.render(report, this.#id);
  }

  #showError({ status, message }) {
    if (status === 404) this.#showOnly(message);
    else fill(this.#problem, notice("red", message));
  }

  #showOnly(message) {
    this.#content.hidden = true;
    fill(this.#problem, html("p", { class: "empty" }, message));
  }
}
