// A field that collects names. It suggests the best matches, and also accepts patterns.

import { afterClick, button, fill, html } from "./dom.js";

const MAX_SUGGESTIONS = 50;

export class Picker {
  #values;
  #choices;
  #onChange;
  #suggestions = [];
  #active = -1;
  #tokens = html("span", { class: "tokens" });
  #list;
  #input;

  constructor({ name, label, placeholder, choices, values, onChange }) {
    this.#values = new Set(values);
    this.#choices = [...new Set(choices)].sort();
    this.#onChange = onChange;
    this.#list = html("ul", { id: `${name}-choices`, role: "listbox", tabindex: -1, hidden: true });
    this.#input = html("input", {
      id: name,
      placeholder,
      role: "combobox",
      autocomplete: "off",
      spellcheck: "false",
      "aria-controls": this.#list.id,
      "aria-expanded": "false",
      onclick: () => this.#suggest(),
      oninput: () => this.#suggest(),
      onkeydown: (event) => this.#handleKey(event),
      // A new token can make the field taller, which moves what is being clicked.
      onblur: () => afterClick().then(() => this.add(this.#typed)),
    });
    const box = html("div", { class: "picker" }, this.#tokens, this.#input, this.#list);
    this.element = html("div", { class: "field" }, html("label", { for: name }, label), box);
    this.#showTokens();
  }

  /** The names, with any that has only been typed: ignoring it could leave the field empty, which selects every action. */
  get value() {
    return [...new Set(this.#values).add(this.#typed)].filter(Boolean);
  }

  get #typed() {
    return this.#input.value.trim();
  }

  focus() {
    this.#input.focus();
  }

  add(value) {
    this.#input.value = "";
    this.#showChoices([], -1);
    if (!value || this.#values.has(value)) return;
    this.#values.add(value);
    this.#showTokens();
    this.#onChange();
  }

  #remove(value) {
    if (!this.#values.delete(value)) return;
    this.focus();
    this.#showTokens();
    this.#onChange();
  }

  #handleKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    // Tab goes on to the next field too.
    if (event.key === "Tab") return this.add(this.#suggestions[this.#active] ?? this.#typed);
    if (step && this.#list.hidden) this.#suggest();
    else if (step) this.#showChoices(this.#suggestions, Math.max(0, Math.min(this.#active + step, this.#suggestions.length - 1)));
    else if (event.key === "Enter") this.add(this.#suggestions[this.#active] ?? this.#typed);
    else if (event.key === "Escape") this.add("");
    else if (event.key === "Backspace" && !this.#input.value) this.#remove(this.value.at(-1));
    else return;
    event.preventDefault();
  }

  #suggest() {
    const typed = this.#typed.toLowerCase();
    const isExact = (choice) => `.${choice.toLowerCase()}`.endsWith(`.${typed}`);
    const matches = this.#choices.filter((choice) => choice.toLowerCase().includes(typed) && !this.#values.has(choice));
    matches.sort((a, b) => isExact(b) - isExact(a));
    this.#showChoices(matches.slice(0, MAX_SUGGESTIONS), typed ? 0 : -1);
  }

  #showChoices(suggestions, active) {
    this.#suggestions = suggestions;
    this.#active = active;
    const options = suggestions.map((choice, index) => {
      const onmousedown = (event) => {
        event.preventDefault();
        this.add(choice);
      };
      const id = `${this.#list.id}-${index}`;
      return html("li", { id, role: "option", "aria-selected": String(index === active), onmousedown }, choice);
    });
    fill(this.#list, options).hidden = !suggestions.length;
    this.#input.ariaExpanded = String(suggestions.length > 0);
    this.#input.setAttribute("aria-activedescendant", options[active]?.id ?? "");
    options[active]?.scrollIntoView({ block: "nearest" });
  }

  #showTokens() {
    const token = (value) => {
      const remove = button("×", () => this.#remove(value), { "aria-label": `Remove ${value}` });
      return html("span", { class: "token", title: value }, html("span", {}, value), remove);
    };
    fill(this.#tokens, [...this.#values].map(token));
  }
}
