// The run parameters, under the names and titles that they have on Airflow's trigger form.

import { html } from "./dom.js";
import { Picker } from "./picker.js";

export const TITLES = {
  actions: "Actions",
  tags: "Tags",
  exclude: "Exclude",
  full_refresh_tables: "Refresh only these",
  include_dependencies: "Include dependencies",
  include_dependents: "Include dependents",
  full_refresh: "Full refresh",
  dry_run: "Dry run",
  vars: "Vars",
};
const SWITCHES = ["include_dependencies", "include_dependents", "full_refresh", "dry_run"];

export class Form {
  #switches = {};
  #vars = new Map();
  pickers = {};

  constructor({ actions, vars, defaults }, onChange) {
    const names = (some) => some.map((action) => action.name);
    const lists = {
      actions: ["Name or pattern*", names(actions.filter((action) => !action.parent))],
      tags: ["Tag", actions.flatMap((action) => action.tags)],
      exclude: ["Name or pattern*", names(actions)],
      full_refresh_tables: ["Incremental table", names(actions.filter((action) => action.can_be_rebuilt))],
    };
    for (const [name, [placeholder, choices]] of Object.entries(lists)) {
      const values = defaults[name] ?? [];
      this.pickers[name] = new Picker({ name, label: TITLES[name], placeholder, choices, values, onChange });
    }
    for (const name of SWITCHES) {
      this.#switches[name] = html("input", { type: "checkbox", checked: defaults[name] === true, onchange: onChange });
    }
    for (const [name, rule] of Object.entries(vars)) {
      const value = String(defaults.vars?.[name] ?? "");
      this.#vars.set(name, html("input", { value, placeholder: rule, title: rule, onchange: onChange }));
    }
    this.element = html(
      "div",
      { class: "form" },
      html("div", { class: "pickers" }, Object.values(this.pickers).map((picker) => picker.element)),
      html(
        "div",
        { class: "bar" },
        SWITCHES.map((name) => html("label", {}, this.#switches[name], TITLES[name])),
        [...this.#vars].map(([name, input]) => html("label", {}, html("code", {}, `vars.${name}`), input)),
      ),
    );
  }

  /** Returns every parameter, even empty ones: an omitted one would take the DAG's default. */
  get parameters() {
    const vars = [...this.#vars].filter(([, input]) => input.value).map(([name, input]) => [name, input.value]);
    return Object.fromEntries([
      ...Object.entries(this.pickers).map(([name, picker]) => [name, picker.value]),
      ...SWITCHES.map((name) => [name, this.#switches[name].checked]),
      ["vars", Object.fromEntries(vars)],
    ]);
  }
}
