// Draws the lineage graph from the server's layout, with panning and zooming.

import { button, fill, html, svg } from "./dom.js";
import { EFFECTS, ORIGINS, count, isPulledIn, number } from "./words.js";

const MARGIN = 14;
const MARGIN_FOR_COUNTS = 34;
const LABEL_LENGTH = 20;
const ZOOM_STEP = 1.3;
// A large graph opens no smaller than this, so that its labels can be read.
const READABLE_SCALE = 0.62;

export class Graph {
  #onPick;
  #drawing;
  #scale = 1;
  #canvas = svg("svg", { role: "group", "aria-label": "Lineage graph" });
  #viewport = html("div", { class: "viewport", onpointermove: (event) => this.#drag(event) }, this.#canvas);
  #caption = html("figcaption");
  element = html(
    "figure",
    { class: "graph" },
    this.#viewport,
    html(
      "div",
      { class: "bar" },
      this.#caption,
      button("−", () => this.#zoom(this.#scale / ZOOM_STEP), { "aria-label": "Zoom out" }),
      button("+", () => this.#zoom(this.#scale * ZOOM_STEP), { "aria-label": "Zoom in" }),
      button("Fit", () => this.#zoom(this.#fittingScale())),
      button("Full screen", () => (document.fullscreenElement ? document.exitFullscreen() : this.element.requestFullscreen())),
    ),
  );

  constructor(onPick) {
    this.#onPick = onPick;
    this.element.addEventListener("fullscreenchange", () => this.#open());
  }

  /** Draws the graph. `actions` maps task ids to actions; those in the run have an `effect` and an `origin`. */
  show(drawing, actions, focus) {
    const isNew = String(drawing.task_ids) !== String(this.#drawing?.task_ids);
    this.#drawing = drawing;
    const { size, box, centres, routes } = drawing.layout;
    const drawn = drawing.task_ids.map((taskId) => actions.get(taskId));
    const checks = Map.groupBy([...actions.values()].filter((action) => action.effect), (action) => action.parent);
    const boxes = drawn.map((action, index) =>
      node(action, centres[index], box, {
        checks: checks.get(action.task_id)?.length,
        hidden: drawing.hidden[index],
        focused: action.task_id === focus,
        onPick: this.#onPick,
      }),
    );
    const isPartial = drawn.length < drawing.total;
    const side = isPartial ? MARGIN_FOR_COUNTS : MARGIN;
    this.#canvas.setAttribute("viewBox", [-side, -MARGIN, size[0] + 2 * side, size[1] + 2 * MARGIN].join(" "));
    fill(this.#canvas, routes.map((route) => edge(route, drawn, focus)), boxes);
    const share = `${number(drawn.length)} of ${number(drawing.total)} drawn.`;
    const part = isPartial && html("strong", {}, `${share} +N counts an action's other neighbours: click it for all. `);
    fill(this.#caption, part, "Dashed: only as a dependency or dependent. Faded: not in the run.");
    if (isNew) this.#open();
  }

  showError(error) {
    this.#drawing = undefined;
    fill(this.#canvas);
    fill(this.#caption, error.message);
  }

  /** Sets the initial zoom, and centres the most relevant action. */
  #open() {
    this.#zoom(Math.max(this.#fittingScale(), READABLE_SCALE));
    const wanted = [".focused", ".node.chosen[data-tone=red]", ".node.chosen"];
    const main = wanted.map((selector) => this.#canvas.querySelector(selector)).find(Boolean);
    if (!main) return;
    const [inner, outer] = [main, this.#viewport].map((element) => element.getBoundingClientRect());
    this.#viewport.scrollBy(
      inner.x + inner.width / 2 - outer.x - outer.width / 2,
      inner.y + inner.height / 2 - outer.y - outer.height / 2,
    );
  }

  #fittingScale() {
    const { width, height } = this.#canvas.viewBox.baseVal;
    const room = parseFloat(getComputedStyle(this.#viewport).maxHeight);
    return Math.min(1.1, (this.#viewport.offsetWidth - 1) / width, (room - 1) / height);
  }

  #zoom(scale) {
    const view = this.#viewport;
    const growth = scale / this.#scale;
    const left = (view.scrollLeft + view.clientWidth / 2) * growth - view.clientWidth / 2;
    const top = (view.scrollTop + view.clientHeight / 2) * growth - view.clientHeight / 2;
    this.#scale = scale;
    this.#canvas.setAttribute("width", this.#canvas.viewBox.baseVal.width * scale);
    view.scrollTo(left, top);
  }

  #drag(event) {
    if (event.buttons === 1 && event.pointerType === "mouse") this.#viewport.scrollBy(-event.movementX, -event.movementY);
  }
}

function edge({ source, target, points }, drawn, focus) {
  const ends = [drawn[source], drawn[target]];
  const [x, y] = points.at(-1);
  const line = `M${points[0]} C${points.slice(1).join(" ")}`;
  const marks = { absent: !ends.every((end) => end.effect), near: ends.some((end) => end.task_id === focus) };
  const arrow = svg("path", { class: "arrow", d: `M${x},${y} l-7,-3.5 v7 z` });
  return svg("g", { class: classes({ edge: true, ...marks }) }, svg("path", { d: line }), arrow);
}

function node(action, [x, y], [width, height], { checks, hidden: [above, below], focused, onPick }) {
  const effect = EFFECTS[action.effect];
  const protection = action.protected && action.effect !== "protected" && "protected";
  const facts = [effect?.label ?? "Not in the run", protection || (checks && count(checks, "check"))].filter(Boolean).join(" · ");
  const marks = { absent: !effect, "pulled-in": isPulledIn(action), chosen: action.origin === "chosen", focused };
  const notDrawn = [above && `${number(above)} upstream not drawn`, below && `${number(below)} downstream not drawn`];
  const attributes = {
    class: classes({ node: true, ...marks }),
    transform: `translate(${x - width / 2} ${y - height / 2})`,
    "data-tone": effect?.tone ?? "grey",
    role: "button",
    tabindex: 0,
    "aria-label": [action.task_id, facts, ORIGINS[action.origin], ...notDrawn].filter(Boolean).join(", "),
    "data-key": action.task_id,
    onclick: () => onPick(action.task_id),
    onkeydown: (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      onPick(action.task_id);
    },
  };
  return svg(
    "g",
    attributes,
    svg("title", {}, action.target),
    svg("rect", { width, height, rx: 7 }),
    svg("text", { class: "name", x: 10, y: 19 }, shortened(action.label)),
    svg("text", { class: "facts", x: 10, y: 35 }, facts),
    above && svg("text", { class: "more", x: -3, y: 12, "text-anchor": "end" }, `+${number(above)}`),
    below && svg("text", { class: "more", x: width + 3, y: 12 }, `+${number(below)}`),
  );
}

const classes = (marks) => Object.keys(marks).filter((name) => marks[name]).join(" ");

// Long names tend to differ at both ends.
const shortened = (label) =>
  label.length > LABEL_LENGTH ? `${label.slice(0, LABEL_LENGTH / 2 - 1)}…${label.slice(-LABEL_LENGTH / 2)}` : label;
