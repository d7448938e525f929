// Builds elements. Strings only ever become text nodes and attribute values, so a user's text stays text.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  return fill(element, children);
}

/** Replaces the children of `element`. Lists are flattened and falsy entries dropped, to allow `condition && child`. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const button = (label, onclick, attributes = {}) =>
  html("button", { type: "button", onclick, ...attributes }, label);

export const badge = (tone, label) => html("span", { class: "badge", "data-tone": tone }, label);

export const notice = (tone, ...content) =>
  html("p", { class: "notice", "data-tone": tone, role: tone === "red" ? "alert" : "status" }, content);

/** Opens a modal dialog, which leaves the document when it closes. */
export function openDialog(label) {
  const dialog = html("dialog", { "aria-label": label, onclose: () => dialog.remove() });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
