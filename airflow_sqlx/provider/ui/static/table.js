// A sortable, searchable table. It renders only the first rows, so it stays fast with thousands.

import { recall, remember } from "./address.js";
import { button, fill, html } from "./dom.js";
import { number } from "./words.js";

const PAGE = 100;
const collator = new Intl.Collator("en", { numeric: true });

export class Table {
  #label;
  #columns;
  #wordsOf;
  #rows = [];
  #limit = PAGE;
  #sort = null;
  search = html("input", { type: "search", placeholder: "Filter the list", "aria-label": "Filter the list" });
  element = html("div", { class: "table" });

  /**
   * A column is `{title, key(row), cell(row), numeric, width}`. The search looks through the lists that `wordsOf(row)`
   * gives, and is kept in the address as `searchName`.
   */
  constructor(label, searchName, columns, wordsOf) {
    this.#label = label;
    this.#columns = columns;
    this.#wordsOf = wordsOf;
    this.search.value = recall(searchName);
    this.search.oninput = () => {
      remember({ [searchName]: this.search.value });
      this.#render();
    };
  }

  /** Shows the rows, in this order until the user sorts by a column. */
  show(rows, columns = this.#columns) {
    this.#rows = rows;
    this.#columns = columns;
    this.#render();
  }

  #visibleRows() {
    const wanted = this.search.value.toLowerCase().split(/\s+/);
    const rows = this.#rows.filter((row) => {
      const text = this.#wordsOf(row).flat(Infinity).join(" ").toLowerCase();
      return wanted.every((word) => text.includes(word));
    });
    const column = this.#columns.find(({ title }) => title === this.#sort?.title);
    if (!column) return rows;
    const { direction } = this.#sort;
    const compare = column.numeric ? (a, b) => (a ?? -1) - (b ?? -1) : collator.compare;
    return rows.sort((a, b) => direction * compare(column.key(a), column.key(b)));
  }

  /** Cycles through the column's default direction, the reverse, and the original order. */
  #sortBy({ title, numeric }) {
    const first = numeric ? -1 : 1;
    if (this.#sort?.title !== title) this.#sort = { title, direction: first };
    else this.#sort = this.#sort.direction === first ? { title, direction: -first } : null;
    this.#render();
  }

  #heading(column) {
    const order = this.#sort?.title === column.title && (this.#sort.direction > 0 ? "ascending" : "descending");
    const attributes = { class: column.numeric && "numeric", "aria-sort": order };
    const heading = html("th", attributes, button(column.title, () => this.#sortBy(column)));
    heading.style.width = column.width ?? "";
    return heading;
  }

  #render() {
    const rows = this.#visibleRows();
    const cell = (row) => (column) => html("td", { class: column.numeric && "numeric" }, column.cell(row));
    const showMore = () => {
      const firstNew = this.#limit;
      this.#limit += 5 * PAGE;
      this.#render();
      this.element.querySelector("tbody").rows[firstNew].querySelector("button")?.focus();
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
