// The fields for a run's date and a backfill's range, and the list of what a backfill does with each date.

import { recall, remember } from "./address.js";
import { badge, html } from "./dom.js";
import { FATES, count, number } from "./words.js";

const DATES_NAMED = 8;

/** A day, and optionally a time, in the DAG's time zone. */
export class DateField {
  #day;
  #time;

  constructor(name, label, { withTime, onChange }) {
    const [day, time] = recall(name).split("T");
    const onchange = () => {
      remember({ [name]: this.value });
      onChange();
    };
    // A half-typed date has no value, so finishing or abandoning it is not always a change.
    let wasIncomplete = false;
    const onfocusout = () => {
      if (wasIncomplete !== this.isIncomplete) onchange();
      wasIncomplete = this.isIncomplete;
    };
    this.#day = html("input", { type: "date", value: day, max: "9999-12-31", "aria-label": label });
    this.#time = html("input", { type: "time", value: withTime && time, hidden: !withTime, "aria-label": `${label}: time` });
    this.element = html("div", { class: "dates", onchange, onfocusout }, html("span", {}, label), this.#day, this.#time);
  }

  get value() {
    return this.#day.value && [this.#day.value, this.#time.value].filter(Boolean).join("T");
  }

  get isIncomplete() {
    return this.#day.validity.badInput || this.#time.validity.badInput || Boolean(this.#time.value && !this.#day.value);
  }
}

export const datesToRun = ({ dates }) => dates.filter(([, fate]) => fate === "new" || fate === "reprocessed");

/** Returns a backfill's dates, grouped by what happens to them. */
export function dateGroups({ dates }) {
  const byFate = Map.groupBy(dates, ([, fate]) => fate);
  const group = ([fate, { tone, label }]) =>
    html(
      "section",
      { class: "fate", "aria-label": label },
      html("strong", {}, `${label} (${number(byFate.get(fate).length)})`),
      html("div", { class: "chips", tabindex: byFate.get(fate).length > 20 && 0 }, byFate.get(fate).map(([date]) => badge(tone, date))),
    );
  return Object.entries(FATES).filter(([fate]) => byFate.has(fate)).map(group);
}

/** Returns the dates that a backfill's rebuilt tables would lose, and what Airflow cannot know of them. */
export function lossNotice({ losses, actions, inRun, dates, parameters }) {
  if (!dates.length || !inRun.some((action) => action.effect === "rebuild")) return undefined;
  const span = (dates) =>
    dates.length > DATES_NAMED ? `${count(dates.length, "date")} from ${dates[0]} to ${dates.at(-1)}` : dates.join(", ");
  const item = ({ task_ids, before, after }) => {
    const tables = task_ids.map((taskId) => actions.get(taskId).label).join(", ");
    return html("li", {}, html("code", {}, tables), ": ", [before, after].map(span).filter(Boolean).join(", and "));
  };
  const heading = parameters.dry_run ? "Dates that a real backfill would lose" : "Dates that will be lost";
  const tone = parameters.dry_run ? "grey" : losses.length ? "red" : "amber";
  return html(
    "section",
    { class: "notice", "data-tone": tone, "aria-label": heading },
    html("strong", {}, heading),
    ", unless the table's query loads them:",
    losses.length ? html("ul", {}, losses.map(item)) : " none that Airflow knows of.",
    html("p", {}, "Airflow knows only the runs that it still has. Rows that were restored or loaded from elsewhere go too."),
  );
}
