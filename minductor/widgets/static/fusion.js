// The fusion player: the scheduler's decisions, one at a time, on the graph that it was given.

import { Diagram } from "./diagram.js";
import {
  button,
  clamp,
  fill,
  html,
  listKeys,
  notice,
  onKeys,
  onLayout,
  reveal,
  stat,
} from "./dom.js";
import { bytesAtLeast, bytesText, guessesText, plural } from "./format.js";
import { whyNot } from "./why_not.js";

const BEAT = 900; // milliseconds for each decision, when there are few
const LONGEST_PLAY = 30000;

/** A fused nest is named after all its operations. A long name keeps its two ends. */
function nestLabel(name) {
  const parts = name.split("_");
  return parts.length > 2 ? `${parts[0]}…${parts.at(-1)}` : name;
}

function explanation({ rule, reason, indices }) {
  const differing = (indices ?? []).map((index) => html("code", {}, index));
  return [
    rule && html("span", { class: "rule" }, rule),
    reason,
    differing.length === 2 && html("div", { class: "differ" }, differing[0], " ≠ ", differing[1]),
  ];
}

export class FusionView {
  constructor(app) {
    this.app = app;
    this.graph = app.graph;
    this.fusion = app.graph.fusion;
    const { operations, decisions, drawing } = this.fusion;
    if (!this.graph.tasks.length) {
      this.element = html(
        "div",
        {},
        notice("This graph has nothing to run, and so nothing to fuse."),
      );
      return;
    }
    // Step 0 is before any decision. After the last comes one that shows only the result.
    this.place = app.place("fusion", { step: 0, picked: [] });
    this.positions = new Map(operations.map((operation, k) => [operation.name, k]));
    this.diagram = drawing && new Diagram(this.graph, (position) => this.pick(position));
    this.stats = html("div", { class: "stats push" });
    this.status = html("div", { class: "status", role: "status" });
    this.last = decisions.length + 1;
    this.rows = [
      this.row(0, "end", "Before fusion"),
      ...decisions.map((one, k) => this.decisionRow(one, k + 1)),
      this.row(this.last, "end", "After fusion"),
    ];
    const attributes = {
      class: "decisions scroll",
      role: "listbox",
      tabindex: 0,
      "aria-label": "Decisions",
    };
    this.list = onKeys(
      html("div", attributes, this.rows),
      listKeys((by) => this.goTo(this.place.step + by)),
    );
    const picture = this.diagram ? this.canvas() : notice("This graph is too large to draw.");
    this.element = html(
      "div",
      {},
      this.toolbar(),
      html("div", { class: "board" }, picture, this.list),
      this.status,
    );
    this.update();
    onLayout(this.list, (isFirst) => isFirst && reveal(this.list, this.rows[this.place.step]));
  }

  /** The diagram, and if it does not fit, a button that shows the whole of it however small. */
  canvas() {
    const { element } = this.diagram;
    const toggle = () => {
      fit.setAttribute("aria-pressed", element.classList.toggle("whole"));
      this.diagram.revealOperations(this.diagram.wanted ?? [0]);
    };
    const fit = button("Fit", toggle, {
      class: "fit",
      "aria-pressed": false,
      title: "Show the whole graph",
    });
    onLayout(element, () => {
      const fits =
        element.scrollHeight <= element.clientHeight + 1 &&
        element.scrollWidth <= element.clientWidth + 1;
      fit.hidden = fits && !element.classList.contains("whole");
    });
    return html("div", { class: "canvas" }, element, fit);
  }

  toolbar() {
    const { decisions } = this.fusion;
    const jump = (label, name, by) =>
      button(label, () => this.goTo(this.place.step + by), {
        class: "icon",
        "aria-label": name,
        title: name,
      });
    const oninput = () => this.goTo(Number(this.slider.value));
    this.slider = html("input", {
      type: "range",
      min: 0,
      max: this.last,
      "aria-label": "Decision",
      oninput,
    });
    this.playButton = button("Play", () => (this.timer ? this.pause() : this.play()), {
      class: "primary play",
    });
    const controls = [
      this.playButton,
      jump("«", "Before fusion", -Infinity),
      jump("‹", "Previous decision", -1),
      jump("›", "Next decision", 1),
      jump("»", "After fusion", Infinity),
      this.slider,
    ];
    controls.forEach((control) => (control.disabled = !decisions.length));
    return html("div", { class: "toolbar" }, controls, this.stats);
  }

  row(step, kind, ...content) {
    return html(
      "div",
      { class: `decision ${kind}`, role: "option", onclick: () => this.goTo(step) },
      content,
    );
  }

  decisionRow({ isFusion, pair, rule }, step) {
    const before = this.bytesAt(step - 1);
    const saved = before - this.bytesAt(step);
    return this.row(
      step,
      isFusion ? "fuse" : "refuse",
      html("b", { "aria-label": isFusion ? "fuse" : "refuse" }, isFusion ? "✓" : "✕"),
      html("code", { title: pair.join(" + ") }, pair.map(nestLabel).join(" + ")),
      html("span", { class: "faint push" }, isFusion ? saved > 0 && `−${bytesText(saved)}` : rule),
    );
  }

  bytesAt(step) {
    return (this.fusion.decisions[Math.min(step, this.last - 1) - 1] ?? this.fusion).bytes;
  }

  members(nest) {
    return nest.split("_").map((name) => this.positions.get(name));
  }

  play() {
    const advance = () => {
      this.show(this.place.step + 1);
      if (this.place.step === this.last || !this.element.isConnected) this.pause();
    };
    this.timer = setInterval(advance, Math.min(BEAT, LONGEST_PLAY / this.last));
    this.playButton.textContent = "Pause";
    if (this.place.step === this.last) this.show(0);
    else advance();
  }

  pause() {
    clearInterval(this.timer);
    this.timer = null;
    this.playButton.textContent = "Play";
  }

  goTo(step) {
    this.pause();
    this.show(step);
  }

  show(step) {
    Object.assign(this.place, { step: clamp(step, 0, this.last), picked: [] });
    this.update();
    reveal(this.list, this.rows[this.place.step]);
    const decision = this.fusion.decisions[this.place.step - 1];
    if (decision)
      this.diagram?.revealOperations(decision.pair.flatMap((nest) => this.members(nest)).reverse());
  }

  pick(position) {
    const { picked } = this.place;
    const others = picked.filter((other) => other !== position);
    if (position === null) this.place.picked = [];
    else if (others.length < picked.length) this.place.picked = others;
    else this.place.picked = picked.length === 1 ? [picked[0], position] : [position];
    this.pause();
    this.update();
  }

  update() {
    const { step, picked } = this.place;
    const { decisions, operations } = this.fusion;
    const fusions = decisions.slice(0, step).filter((decision) => decision.isFusion);
    const nests = new Set();
    for (const { pair } of fusions) {
      pair.forEach((name) => nests.delete(name));
      nests.add(pair.join("_"));
    }
    const decision = decisions[step - 1];
    const marks = new Map(picked.map((position) => [position, "picked"]));
    if (decision && !picked.length) {
      const mark = decision.isFusion ? "joined" : "refused";
      decision.pair.forEach((nest) =>
        this.members(nest).forEach((position) => marks.set(position, mark)),
      );
    }
    this.diagram?.update(
      [...nests].map((nest) => this.members(nest)),
      marks,
    );
    const isRefusal = decision && !decision.isFusion && !picked.length;
    this.diagram?.drawTie(
      isRefusal ? [this.members(decision.pair[0]).at(-1), this.members(decision.pair[1])[0]] : [],
    );

    const isLoops = (operation) => !operation.isInput && this.graph.tasks[operation.task].isKernel;
    const kernels = operations.filter(isLoops).length - fusions.length;
    const calls = this.graph.tasks.filter((task) => !task.isKernel).length;
    const guesses = guessesText(this.fusion.guesses);
    const isPartial = guesses || this.graph.tasks.some((task) => task.isLowerBound);
    fill(
      this.stats,
      stat("kernels", String(kernels), plural(kernels, "kernel")),
      calls > 0 && stat("calls", String(calls), plural(calls, "ATen call")),
      stat("bytes", bytesAtLeast(this.bytesAt(step), isPartial), "moved"),
    );
    this.rows.forEach((row, k) => {
      row.setAttribute("aria-selected", k === step);
      row.classList.toggle("future", k > step);
    });
    this.list.ariaActiveDescendantElement = this.rows[step];
    this.slider.value = step;
    fill(
      this.status,
      picked.length ? this.answer(picked.map((k) => operations[k])) : this.commentary(decision),
      guesses &&
        html("div", {}, `${guesses} Its reasons use the guess, but the bytes moved leave it out.`),
    );
  }

  commentary(decision) {
    const invitation = "Click two operations to ask why they are not fused.";
    if (!this.fusion.isOn) return "Fusion is switched off.";
    if (!this.fusion.decisions.length)
      return `No two loop nests share memory, so there was nothing to decide. ${invitation}`;
    if (this.place.step === this.last)
      return `The operations in a shaded group are one kernel. ${invitation}`;
    if (!decision)
      return `Each box is a loop nest or an ATen call. Press Play to fuse them. ${invitation}`;
    const verb = decision.isFusion ? "Fused" : "Refused";
    return [html("b", {}, `${verb} ${decision.pair.join(" and ")}: `), explanation(decision)];
  }

  answer([a, b]) {
    const showButton = this.app.showButton([...a.nodes, ...(b?.nodes ?? [])], "ir");
    if (!b) {
      const task = html("code", {}, this.graph.tasks[a.task].name);
      return [
        html("b", {}, a.name),
        a.writes && ` writes ${a.writes}, and`,
        " ends up in ",
        task,
        ". Now click another operation. ",
        showButton,
      ];
    }
    const verdict = whyNot(this.graph, a, b);
    const outcome = verdict.rule ? "not fused" : "fused";
    const heading = `In the end, ${a.name} and ${b.name} are ${outcome}: `;
    return [html("b", {}, heading), explanation(verdict), showButton];
  }
}
