// The graph of operations, drawn where Graphviz put it, with a halo round each fused group.

import { clamp, fill, html, listKeys, onKeys, onLayout, reveal, svg } from "./dom.js";

const HUES = [212, 150, 28, 280, 185, 335, 100, 250];
const MARGIN = 16;
const HALO = 7;

/** A style that gives an element the colour of the kernel at this position in the schedule. */
export const hueOf = (position) => `--hue: ${HUES[position % HUES.length]}`;

function outline([x, y, width, height], padding, attributes) {
  const [w, h] = [width + 2 * padding, height + 2 * padding];
  return svg("rect", {
    x: x - w / 2,
    y: y - h / 2,
    width: w,
    height: h,
    rx: 6 + padding,
    ...attributes,
  });
}

function arrow(points) {
  const [[x, y], [tipX, tipY]] = points.slice(-2);
  const [dx, dy] = [(y - tipY) * 0.45, (tipX - x) * 0.45];
  return svg(
    "g",
    { class: "edge" },
    svg("path", { d: `M${points[0]}C${points.slice(1, -1).join(" ")}` }),
    svg("polygon", { points: [x + dx, y + dy, tipX, tipY, x - dx, y - dy].join(" ") }),
  );
}

export class Diagram {
  /** `onpick` is given the position of an operation, or null to forget those picked. */
  constructor(graph, onpick) {
    Object.assign(this, graph.fusion.drawing);
    this.graph = graph;
    this.operations = graph.fusion.operations;
    this.halos = svg("g");
    this.tie = svg("path");
    this.edges = this.curves.map(arrow);
    this.nodes = this.operations.map((operation, k) => this.node(operation, k, onpick));
    const [width, height] = this.size.map((length) => length + 2 * MARGIN);
    const viewBox = `${-MARGIN} ${-MARGIN} ${width} ${height}`;
    // It shrinks to fit, but only while its text can still be read.
    const style = `--width: ${width}px; --aspect: ${width / height}`;
    const picture = svg("svg", { viewBox, style }, this.halos, this.edges, this.tie, this.nodes);
    const attributes = {
      class: "diagram scroll",
      tabindex: 0,
      role: "listbox",
      "aria-label": "Operations",
    };
    this.element = html("div", attributes, picture);

    const last = this.operations.findLastIndex((operation) => !operation.isInput);
    const move = (by) => {
      this.setCursor(clamp(this.cursor + by, 0, last));
      reveal(this.element, this.nodes[this.cursor]);
    };
    const pick = () => onpick(this.cursor);
    const sideways = { ArrowLeft: () => move(-1), ArrowRight: () => move(1) };
    onKeys(this.element, {
      ...listKeys(move),
      ...sideways,
      Enter: pick,
      " ": pick,
      Escape: () => onpick(null),
    });
    this.setCursor(0);
    onLayout(this.element, (isFirst) => isFirst && this.revealOperations(this.wanted ?? [0]));
  }

  node(operation, position, onpick) {
    const [x, y] = this.boxes[position];
    const title = (dy) => svg("text", { x, y: y + dy, class: "title" }, operation.title);
    if (operation.isInput)
      return svg("g", { class: "node input" }, outline(this.boxes[position], 0), title(4));
    const onclick = () => {
      this.setCursor(position);
      onpick(position);
    };
    return svg(
      "g",
      { role: "option", "data-name": operation.name, onclick },
      outline(this.boxes[position], 4, { class: "ring" }),
      outline(this.boxes[position], 0),
      title(-2),
      svg("text", { x, y: y + 12, class: "detail" }, operation.detail),
    );
  }

  setCursor(position) {
    this.nodes[this.cursor]?.removeAttribute("data-cursor");
    this.cursor = position;
    this.nodes[position].setAttribute("data-cursor", "");
    this.element.ariaActiveDescendantElement = this.nodes[position];
  }

  revealOperations(positions) {
    this.wanted = positions;
    if (this.element.isConnected)
      reveal(this.element, ...positions.map((position) => this.nodes[position]));
  }

  /** A bow from one operation to another, clear of the edges between them. Or none. */
  drawTie(ends) {
    const [a, b] = ends.map((position) => this.boxes[position]);
    this.tie.setAttribute("class", b ? "tie" : "");
    if (!b) return this.tie.removeAttribute("d");
    const side = (box) => [box[0] + box[2] / 2, box[1]];
    const far = Math.min(Math.max(side(a)[0], side(b)[0]) + 40, this.size[0] + MARGIN);
    const isLevel = a[1] === b[1];
    this.tie.setAttribute(
      "d",
      isLevel ? `M${a[0]} ${a[1]}H${b[0]}` : `M${side(a)}C${far} ${a[1]} ${far} ${b[1]} ${side(b)}`,
    );
  }

  /** `groups` are lists of positions. `marks` maps a position to a class for its node. */
  update(groups, marks) {
    const groupOf = new Map(groups.flatMap((group) => group.map((position) => [position, group])));
    const isInside = ([a, b]) => groupOf.has(a) && groupOf.get(a) === groupOf.get(b);
    this.graph.fusion.edges.forEach((edge, k) =>
      this.edges[k].classList.toggle("inside", isInside(edge)),
    );
    this.operations.forEach((operation, k) => {
      if (operation.isInput) return;
      const kind = this.graph.tasks[operation.task].isKernel ? "kernel" : "call";
      const name = `node ${kind} ${groupOf.has(k) ? "fused" : ""} ${marks.get(k) ?? ""}`;
      this.nodes[k].setAttribute("class", name);
      this.nodes[k].setAttribute("style", hueOf(operation.task));
      this.nodes[k].setAttribute("aria-selected", marks.get(k) === "picked");
    });
    fill(
      this.halos,
      groups.map((group) => this.halo(group)),
    );
  }

  /** One box round a group; or, if that would take in a stranger, a linked box for each member. */
  halo(group) {
    const boxes = group.map((position) => this.boxes[position]);
    const isInside = (_, k) => this.graph.fusion.edges[k].every((end) => group.includes(end));
    const joints = this.curves
      .filter(isInside)
      .flatMap((curve) => curve.filter((_, k) => k % 3 === 0));
    const parts = [...boxes, ...joints.map((point) => [...point, 0, 0])];
    const span = (axis) => [
      Math.min(...parts.map((box) => box[axis] - box[axis + 2] / 2)),
      Math.max(...parts.map((box) => box[axis] + box[axis + 2] / 2)),
    ];
    const [[left, right], [top, bottom]] = [span(0), span(1)];
    const whole = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top];
    const overlaps = (box) =>
      [0, 1].every((k) => Math.abs(box[k] - whole[k]) < (box[k + 2] + whole[k + 2]) / 2);
    const isAlone = this.boxes.every((box) => boxes.includes(box) || !overlaps(box));
    const centres = boxes.map((box) => box.slice(0, 2)).sort((a, b) => a[1] - b[1]);
    const shapes = isAlone
      ? outline(whole, HALO)
      : [svg("polyline", { points: centres.join(" ") }), boxes.map((box) => outline(box, HALO))];
    return svg("g", { class: "halo", style: hueOf(this.operations[group[0]].task) }, shapes);
  }
}
