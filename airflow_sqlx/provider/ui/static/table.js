// A sortable, searchable table. It renders only the first rows, so it stays fast with thousands.

import { button, fill, html } from "./dom.js";
import { number } from "./words.js";

const PAGE = 100;
const collator = new Intl.Collator("en", { numeric: true });

export class Table {
  #label;
  #columns;
  #textOf;
  #rows = [];
  #limit = PAGE;
  #sort = null;
  search = html("input", {
    type: "search",
    placeholder: "Filter the list",
    "aria-label": "Filter the list",
    oninput: () => this.#render(),
  });
  element = html("div", { class: "table" });

  /** A column is `{title, key(row), cell(row), numeric, width}`. The search looks through `textOf(row)`. */
  constructor(label, columns, textOf) {
    this.#label = label;
    this.#columns = columns;
    this.#textOf = textOf;
  }

  /** Shows the rows, in this order until the user sorts by a column. */
  show(rows) {
    this.#rows = rows;
    this.#render();
  }

  #visibleRows() {
    const wanted = this.search.value.trim().toLowerCase();
    const rows = this.#rows.filter((row) => this.#textOf(row).toLowerCase().includes(wanted));
    if (!this.#sort) return rows;
    const { column, direction } = this.#sort;
    const compare = column.numeric ? (a, b) => (a ?? -1) - (b ?? -1) : collator.compare;
    return rows.sort((a, b) => direction * compare(column.key(a), column.key(b)));
  }

  /** Cycles through the column's default direction, the reverse, and the original order. */
  #sortBy(column) {
    const first = column.numeric ? -1 : 1;
    if (this.#sort?.column !== column) this.#sort = { column, direction: first };
    else this.#sort = this.#sort.direction === first ? { column, direction: -first } : null;
    this.#render();
    this.element.querySelectorAll("th button")[this.#columns.indexOf(column)].focus();
  }

  #heading(column) {
    const order = this.#sort?.column === column && (this.#sort.direction > 0 ? "ascending" : "descending");
    const attributes = { class: column.numeric && "numeric", "aria-sort": order };
    const heading = html("th", attributes, button(column.title, () => this.#sortBy(column)));
    heading.style.width = column.width ?? "";
    return heading;
  }

  #render() {
    const rows = this.#visibleRows();
    const cell = (row) => (column) => html("td", { class: column.numeric && "numeric" }, column.cell(row));
    const showMore = () => {
      this.#limit += 5 * PAGE;
      this.#render();
    };
    fill(
      this.element,
      html(
        "table",
        { "aria-label": this.#label },
        html("thead", {}, html("tr", {}, this.#columns.map((column) => this.#heading(column)))),
        html("tbody", {}, rows.slice(0, this.#limit).map((row) => html("tr", {}, this.#columns.map(cell(row))))),
      ),
      !rows.length && html("footer", {}, "Nothing to list."),
      rows.length > this.#limit &&
        html("footer", {}, `${number(this.#limit)} of ${number(rows.length)}`, button("Show more", showMore)),
    );
  }
}
