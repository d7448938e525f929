// Builds elements. Strings only ever become text nodes and attribute values, so a user's text stays text.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...flattened(children));
  return element;
}

const flattened = (children) => children.flat(Infinity).filter(Boolean);

// What tells a control from the others, when it is built again with other figures.
const identity = (element) =>
  `${element.tagName} ${["data-key", "title", "aria-label"].map((name) => element.getAttribute(name)).find(Boolean) ?? element.textContent}`;

/** Returns a function that gives the focus back to what has it now, to its replacement, or else to `container`. */
export function holdFocus(container) {
  const held = document.activeElement;
  if (held === document.body || !container.contains(held)) return () => {};
  return () => {
    const controls = () => [...container.querySelectorAll("a, button, input, select, [tabindex]")];
    const target = held.isConnected ? held : (controls().find((each) => identity(each) === identity(held)) ?? container);
    if (target === container && !container.hasAttribute("tabindex")) container.setAttribute("tabindex", -1);
    target.focus({ preventScroll: true });
  };
}

/** Replaces the children of `element`. Lists are flattened and falsy entries dropped, to allow `condition && child`. */
export function fill(element, ...children) {
  const returnFocus = holdFocus(element);
  element.replaceChildren(...flattened(children));
  returnFocus();
  return element;
}

const LONGEST_CLICK_MS = 2000;
let click;
addEventListener(
  "mousedown",
  () =>
    (click = new Promise((resolve) => {
      addEventListener("mouseup", () => setTimeout(resolve), { once: true, capture: true });
      // A list that opens, or a drag, can swallow the release.
      setTimeout(resolve, LONGEST_CLICK_MS);
    })),
  { capture: true },
);

/** Resolves when no click is under way. One is lost if its target moves or is replaced before the button is released. */
export const afterClick = async () => click;

export const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const button = (label, onclick, attributes = {}) =>
  html("button", { type: "button", onclick, ...attributes }, label);

export const badge = (tone, label) => html("span", { class: "badge", "data-tone": tone }, label);

export const notice = (tone, ...content) =>
  html("p", { class: "notice", "data-tone": tone, role: tone === "red" ? "alert" : "status" }, content);

/** Returns a command or a query for the user to run, with a button that copies it. */
export function commandBox(command) {
  const text = html("pre", { class: "command", "aria-label": "Command" }, command);
  const copy = ({ target }) => {
    getSelection().selectAllChildren(text);
    // The clipboard's own API is missing where Airflow is served without HTTPS.
    if (document.execCommand("copy")) target.textContent = "Copied";
  };
  return html("div", { class: "bar" }, text, button("Copy", copy));
}

/** Opens a modal dialog, which leaves the document when it closes. */
export function openDialog(label) {
  const returnFocus = holdFocus(document.body);
  const onclose = () => {
    dialog.remove();
    // The browser does this itself, unless what opened the dialog has been built again since.
    if (document.activeElement === document.body) returnFocus();
  };
  const dialog = html("dialog", { "aria-label": label, onclose });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
