// Keeps what the user is looking at in the window's address, so that a reload, Back or a link brings it back.

import { outerWindow } from "./frame.js";

const values = new URLSearchParams(outerWindow.location.hash.slice(1));

export const recall = (name) => values.get(name) ?? "";

/** Stores each named text. Empty ones are left out. */
export function remember(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) values.set(name, value);
    else values.delete(name);
  }
  const { history, location } = outerWindow;
  history.replaceState(history.state, "", Object.assign(new URL(location.href), { hash: values }));
}
