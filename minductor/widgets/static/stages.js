// The stages view: two listings side by side. Choosing a line lights its relatives everywhere.

import { button, clamp, fill, html, menu, onKeys, onLayout, svg } from "./dom.js";
import { counted } from "./format.js";
import { hitsIn, nodesOf } from "./lineage.js";
import { Listing } from "./listing.js";

const STAGES = {
  source: ["Python", "your program"],
  captured: ["Captured", "Dynamo's graph"],
  aten: ["ATen", "before decomposition"],
  decomposed: ["Decomposed", "fewer kinds of operator"],
  simplified: ["Simplified", "after the graph passes"],
  ir: ["Loop IR", "one loop nest for each buffer"],
  planned: ["Planned", "before and after each plan pass"],
  schedule: ["Schedule", "after fusion"],
  optimised: ["Optimised", "after the target's own rewrites"],
  code: ["Code", "what runs"],
};
const BY_TARGET = ["optimised", "code"];
const SIDES = ["left", "right"];
const RIBBON_WIDTH = 26;

export class StagesView {
  constructor(app) {
    this.app = app;
    this.names = Object.keys(STAGES).filter((name) => name in app.graph.stages);
    this.listings = {};
    this.panes = Object.fromEntries(SIDES.map((side) => [side, this.pane(side)]));
    this.chips = this.names.map((name) => this.chip(name));
    this.ribbons = svg("svg", { class: "ribbons", "aria-hidden": true });
    this.status = html("div", { class: "status", role: "status" });
    this.split = html(
      "div",
      { class: "split" },
      this.panes.left.element,
      this.ribbons,
      this.panes.right.element,
    );
    const rail = html(
      "div",
      { class: "rail" },
      button("‹", () => this.step(-1), { "aria-label": "Earlier stages", class: "icon" }),
      html("div", { class: "chips" }, this.chips),
      button("›", () => this.step(1), { "aria-label": "Later stages", class: "icon" }),
    );
    this.element = html("div", {}, rail, this.split, this.status);
    for (const side of SIDES) {
      this.open(side, this.names.includes(app.state[side]) ? app.state[side] : this.names.at(-1));
    }
    onLayout(this.split, (isFirst) => (isFirst ? this.revealSelection() : this.drawRibbons()));
  }

  chip(name) {
    const { state } = this.app;
    const open = (event) => {
      const isEarlier = this.names.indexOf(name) < this.names.indexOf(state.left);
      if (name !== state.left) this.open(event.shiftKey || isEarlier ? "left" : "right", name);
    };
    const attributes = {
      class: "chip",
      "data-stage": name,
      title: "Shift-click to open on the left",
    };
    return button([STAGES[name][0], html("span", { class: "count" })], open, attributes);
  }

  pane(side) {
    const choices = this.names.map((name) => [name, STAGES[name][0]]);
    const chooser = menu(`Stage on the ${side}`, choices, "", (name) => this.open(side, name));
    const caption = html("span", { class: "caption" });
    const next = button("", () => this.listings[side].revealNextRun(), {
      class: "quiet",
      title: "Go to the next",
    });
    const body = html("div", { class: "pane-body" });
    const element = html(
      "section",
      { class: "pane", "data-side": side },
      html("header", {}, chooser, caption, next),
      body,
    );
    return { element, chooser, caption, next, body };
  }

  /** Which of the trace's listings shows a stage. The last two have one for each target. */
  listingOf(name, graph = this.app.graph) {
    return graph.targets[this.app.state.target]?.[name] ?? graph.stages[name];
  }

  open(side, name) {
    const { app } = this;
    const pane = this.panes[side];
    const hadFocus = pane.body.matches(":focus-within");
    const id = this.listingOf(name);
    const listing = new Listing(app.data.listings[id], STAGES[name][0], (line) =>
      this.choose(side, id, line),
    );
    const slide = (by) =>
      this.open(side, this.names[clamp(this.names.indexOf(name) + by, 0, this.names.length - 1)]);
    onKeys(listing.element, { ArrowLeft: () => slide(-1), ArrowRight: () => slide(1) });
    listing.element.addEventListener("scroll", () => this.drawRibbons());
    listing.id = id;
    app.state[side] = pane.chooser.value = name;
    this.listings[side] = listing;
    fill(pane.caption, BY_TARGET.includes(name) ? this.targetSwitch(side) : STAGES[name][1]);
    fill(pane.body, listing.element);
    if (hadFocus) listing.element.focus({ preventScroll: true });
    if (this.listings.right) this.light();
  }

  targetSwitch(side) {
    const { graph, state } = this.app;
    const choose = (target) => {
      state.target = target;
      for (const one of SIDES) {
        if (BY_TARGET.includes(state[one])) this.open(one, state[one]);
      }
      this.panes[side].caption.querySelector("[aria-pressed=true]").focus({ preventScroll: true });
    };
    const isOpen = (id) => id === this.listingOf("code");
    const buttons = Object.entries(graph.targets).map(([target, stages]) =>
      button(target, () => choose(target), { "aria-pressed": isOpen(stages.code) }),
    );
    return [
      html("span", { class: "switch" }, buttons),
      !isOpen(graph.stages.code) && " did not run",
    ];
  }

  step(by) {
    const { state } = this.app;
    const [left, right] = SIDES.map((side) => this.names.indexOf(state[side]));
    // From a pair that is far apart, the first step brings the two together.
    const first = clamp(
      right === left + 1 ? left + by : by > 0 ? left : right - 1,
      0,
      this.names.length - 2,
    );
    this.open("left", this.names[first]);
    this.open("right", this.names[first + 1]);
  }

  choose(side, listing, line) {
    const { app } = this;
    app.select(line === null ? [] : nodesOf(app.data.listings[listing][line]), { listing, line });
    // After a graph break, a line of Python may belong to a graph that is not the open one.
    const holders = app.graphsWithSelection();
    if (holders.length && !holders.includes(app.state.graph)) {
      app.open({ graph: holders[0] });
      app.view.listings[side].element.focus({ preventScroll: true });
    } else this.light();
  }

  light() {
    const { app } = this;
    const { related, chosen } = app.selection;
    for (const side of SIDES) {
      const listing = this.listings[side];
      listing.light(related, chosen?.listing === listing.id ? chosen.line : null);
      fill(this.panes[side].next, counted(listing.hits.length, "line"), " ↓").hidden =
        !listing.hits.length;
    }
    this.names.forEach((name, k) => {
      const count = hitsIn(app.data.listings[this.listingOf(name)], related).length;
      this.chips[k].setAttribute(
        "aria-pressed",
        SIDES.some((side) => app.state[side] === name),
      );
      this.chips[k].lastChild.textContent = count || "";
    });
    this.split.dataset.left = app.state.left;
    fill(this.status, this.summary());
    this.revealSelection();
  }

  summary() {
    const { app } = this;
    const { related } = app.selection;
    if (!related.size)
      return "Click a line to see what it came from and what it became. The arrow keys work too.";
    const tasks = (app.graph.tasks ?? []).filter((task) =>
      task.nodes.some((node) => related.has(node)),
    );
    const names = [...new Set(tasks.map((task) => task.name))];
    if (!names.length) return "No kernel or ATen call of this graph computes this.";
    const shown = names.slice(0, 3).map((name, k) => [k ? ", " : " ", html("code", {}, name)]);
    return ["Runs in", shown, names.length > 3 && ` and ${names.length - 3} more`];
  }

  revealSelection() {
    if (!this.element?.isConnected) return;
    for (const side of SIDES) {
      if (this.app.state[side] === "code") this.listings[side].revealFirstLinked();
      this.listings[side].revealSelection();
    }
    this.drawRibbons();
  }

  /** Bands across the gap, from the chosen line to each run of lit lines that is in sight. */
  drawRibbons() {
    const origin = this.ribbons.getBoundingClientRect().top;
    const [lefts, rights] = SIDES.map((side) => {
      const listing = this.listings[side];
      const box = listing.element.getBoundingClientRect();
      const inBox = (y) => clamp(y, box.top, box.bottom) - origin;
      const row = listing.rows[listing.chosen];
      return (row ? [[row, row]] : listing.runs())
        .map(([first, last]) => [
          inBox(first.getBoundingClientRect().top),
          inBox(last.getBoundingClientRect().bottom),
        ])
        .filter(([top, bottom]) => bottom > top);
    });
    const pairs =
      lefts.length === 1 || rights.length === 1
        ? lefts.flatMap((a) => rights.map((b) => [a, b]))
        : [];
    const [end, middle] = [RIBBON_WIDTH, RIBBON_WIDTH / 2];
    const band = ([[a, b], [c, d]]) =>
      `M0 ${a}C${middle} ${a} ${middle} ${c} ${end} ${c}V${d}C${middle} ${d} ${middle} ${b} 0 ${b}Z`;
    fill(this.ribbons, svg("path", { d: pairs.map(band).join("") }));
  }
}
