// On Airflow 3 the page is a frame inside the UI, on the same origin. Only this module touches that UI.

import { logPath } from "./airflow.js";
import { dagPath } from "./api.js";
import { html } from "./dom.js";

/** The window whose address the user sees. */
export const outerWindow = parent;

export function followTheme() {
  if (parent === window) return;
  const outer = parent.document.documentElement;
  const apply = () => {
    const { style } = document.documentElement;
    style.colorScheme = outer.classList.contains("dark") ? "dark" : "light";
    style.setProperty("--background", parent.getComputedStyle(outer).getPropertyValue("--chakra-colors-bg"));
  };
  apply();
  new MutationObserver(apply).observe(outer, { attributeFilter: ["class"] });
}

export function logLink(label, runId, taskId) {
  const { href } = new URL(logPath(dagPath, runId, taskId), location.href);
  // A plain link would open Airflow's UI inside this frame, so navigate with its router instead.
  const onclick = (event) => {
    if (parent === window) return;
    event.preventDefault();
    parent.history.pushState(null, "", href);
    parent.dispatchEvent(new PopStateEvent("popstate"));
  };
  return html("a", { href, onclick, "data-key": href }, label);
}
