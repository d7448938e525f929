// What a click on an action shows in every view: its columns' descriptions, and in the preview its neighbours.

import { plugin } from "./api.js";
import { button, fill, html, notice, openDialog } from "./dom.js";
import { number } from "./words.js";

export const surroundingsOf = (taskId, signal) => plugin("action", { search: { task_id: taskId }, signal });

export function columnList({ columns }) {
  const rows = Object.entries(columns).map(([path, text]) => [html("dt", {}, html("code", {}, path)), html("dd", { class: "prose" }, text)]);
  return rows.length && html("section", { class: "scrolls", "aria-label": "Columns", tabindex: 0 }, html("dl", {}, rows));
}

/** Opens a dialog with an action's columns, for a view that has nothing else to say of it. */
export async function openColumns(taskId) {
  const dialog = openDialog(taskId);
  const body = html("div", { class: "stack" }, html("p", { class: "muted" }, "Loading…"));
  const close = button("Close", () => dialog.close());
  fill(dialog, html("h2", {}, taskId), body, html("footer", { class: "bar" }, close));
  close.focus();
  const described = (found) => columnList(found) || html("p", { class: "muted" }, "None of its columns has a description.");
  fill(body, await surroundingsOf(taskId).then(described, (error) => notice("red", error.message)));
}

/** Returns a button for each direct dependency and dependent, drawn or not. */
export function neighbourLists({ dependencies, dependents }, actions, onPick) {
  const link = (taskId) => button(actions.get(taskId)?.label ?? taskId, () => onPick(taskId), { class: "link accent", title: taskId });
  const list = (title, taskIds) =>
    taskIds.length &&
    html(
      "section",
      { class: "fate", "aria-label": title },
      html("span", { class: "muted" }, `${title} (${number(taskIds.length)})`),
      html("div", { class: "chips links" }, taskIds.map(link)),
    );
  return [list("Dependencies", dependencies), list("Dependents", dependents)];
}
