// The index view: pick an element of a result, and see what it reads and how it is computed.

import { Accesses, coordinatesOf, countOf, numberOf, pointAt, positionOf } from "./accesses.js";
import { button, clamp, fill, html, menu, notice, onKeys } from "./dom.js";
import { guessesText, shortened } from "./format.js";
import { extentText, grid, gridWidth, placesInViews } from "./grid.js";
import { KernelValues, PageValues } from "./values.js";
import { Working } from "./working.js";

const MAX_SOURCES = 6;

/** An iteration away from the corner, where every index would be zero. */
function firstPoint(nest) {
  const outer = nest.outer.map(([name, size], k) => [
    name,
    Math.min(size - 1, k === nest.outer.length - 1 ? 2 : 1),
  ]);
  return Object.fromEntries([...outer, ...nest.inner.map(([name]) => [name, 0])]);
}

export class IndexView {
  constructor(app) {
    this.app = app;
    this.graph = app.graph;
    this.buffers = app.graph.index.buffers;
    this.nests = app.graph.index.nests.filter(
      (nest) => countOf([...nest.outer, ...nest.inner]) > 0,
    );
    if (!this.nests.length) {
      this.element = html(
        "div",
        {},
        notice("This graph has no loops of its own: it only makes views and calls ATen."),
      );
      return;
    }
    const nest =
      this.nests.findLast((one) => this.buffers[one.store.buffer].isResult) ?? this.nests.at(-1);
    this.place = app.place("index", { nest, point: firstPoint(nest), trail: [] });
    this.place.values ??= new PageValues(this.graph.values.nests);
    this.accesses = new Accesses(this.nests, (one, point) => this.place.values.steps(one, point));

    const choices = this.nests.map((one, k) => [
      k,
      shortened(`${one.name}: ${one.operators.join(", ")}`, 44),
    ]);
    this.chooser = menu("Loop nest", choices, 0, (k) =>
      this.go(this.nests[k], firstPoint(this.nests[k])),
    );
    this.loops = html("span", { class: "loops" });
    this.back = button("‹ Back", () => this.goBack());
    this.result = html("div", {
      class: "result",
      tabindex: 0,
      role: "group",
      "aria-label": "The result. Arrow keys pick an element",
    });
    onKeys(this.result, {
      ArrowLeft: () => this.move(0, -1),
      ArrowRight: () => this.move(0, 1),
      ArrowUp: () => this.move(-1, 0),
      ArrowDown: () => this.move(1, 0),
    });
    this.reads = html("div", { class: "reads" });
    this.sources = html("div", { class: "sources" });
    this.working = html("div", {
      class: "scroll",
      tabindex: 0,
      role: "group",
      "aria-label": "The working",
    });
    this.status = html("div", { class: "status", role: "status" });
    this.warning = html("div", { class: "warning", role: "note" });
    this.tensors = html("div", { class: "tensors scroll" }, this.result, this.reads, this.sources);
    const toolbar = html("div", { class: "toolbar" }, this.chooser, this.loops, this.back);
    this.element = html(
      "div",
      {},
      toolbar,
      this.warning,
      html("div", { class: "board" }, this.tensors, this.working),
      this.status,
    );
    this.go(this.place.nest, this.place.point);
  }

  go(nest, point) {
    if (nest !== this.place.nest || !this.inputs) {
      this.makeInputs(nest);
      const names = [nest.store, ...nest.steps].flatMap((access) => access.buffer ?? []);
      const widest = Math.max(280, ...names.map((name) => gridWidth(this.buffers[name])));
      this.tensors.style.flexBasis = `${widest + 20}px`;
    }
    Object.assign(this.place, { nest, point });
    this.chooser.value = this.nests.indexOf(nest);
    for (const [name, input] of this.inputs) input.value = point[name];
    this.draw();
  }

  makeInputs(nest) {
    this.inputs = new Map();
    const field =
      (isInner) =>
      ([name, size, sizeText]) => {
        const oninput = () => {
          if (input.value === "") return;
          this.go(nest, {
            ...this.place.point,
            [name]: clamp(Math.round(input.valueAsNumber), 0, size - 1),
          });
        };
        const style = `width: calc(${String(size).length}ch + 36px)`;
        const input = html("input", {
          type: "number",
          min: 0,
          max: size - 1,
          name,
          style,
          oninput,
        });
        this.inputs.set(name, input);
        const role = nest.isScan ? ", scanned" : ", reduced";
        const range = `of ${sizeText}${isInner && !nest.isScatter ? role : ""}`;
        return html(
          "label",
          {},
          html("code", {}, name),
          input,
          html("span", { class: "faint" }, range),
        );
      };
    const sizes = Object.entries(nest.sizes).map(([name, size]) =>
      html("code", { class: "faint" }, `${name} = ${name in nest.guesses ? "?" : size}`),
    );
    fill(this.loops, nest.outer.map(field(false)), nest.inner.map(field(true)), sizes);
  }

  /** Go to the iteration that writes an element. Several nests may each write part of a buffer. */
  pick(position) {
    const { nest } = this.place;
    const made = this.accesses.maker(
      [...this.accesses.makers.get(nest.store.buffer), nest],
      position,
    );
    if (!made) return;
    const isSameReduction = made.nest === nest && !nest.isScatter && !nest.isScan;
    const inner = isSameReduction ? nest.inner.map(([name]) => [name, this.place.point[name]]) : [];
    this.go(made.nest, { ...made.point, ...Object.fromEntries(inner) });
  }

  move(down, across) {
    const { nest, point } = this.place;
    const buffer = this.buffers[nest.store.buffer];
    const place = coordinatesOf(buffer, this.accesses.position(nest, nest.store, point) || 0);
    const leading = buffer.size.slice(0, -1).map((size, k) => [k, size]);
    const row = clamp(numberOf(leading, place) + down, 0, countOf(leading) - 1);
    const column = place.slice(-1).map((i) => clamp(i + across, 0, buffer.size.at(-1) - 1));
    this.pick(positionOf(buffer, [...Object.values(pointAt(leading, row)), ...column]));
  }

  /** Go to where an element that this nest reads was made. */
  follow(name, position) {
    const { nest, point, trail } = this.place;
    const made = this.accesses.maker(this.accesses.makersBefore(nest, name), position);
    if (!made) return;
    trail.push([nest, point]);
    this.go(made.nest, made.point);
    this.result.focus({ preventScroll: true });
  }

  goBack() {
    this.go(...this.place.trail.pop());
    this.result.focus({ preventScroll: true });
  }

  draw() {
    const { nest, point, values, trail } = this.place;
    values.forgetWants?.();
    const steps = values.steps(nest, point);
    const written = this.accesses.position(nest, nest.store, point);
    const isWritten = written !== null && !Number.isNaN(written);
    const buffer = this.buffers[nest.store.buffer];
    const result = grid(buffer, {
      marked: new Set(),
      current: new Set([written]),
      focus: written,
      caption: extentText(buffer, new Set(written === null ? [] : [written])),
      valueAt: (position) => values.cell(nest, "", position),
      onpick: (position) => this.pick(position),
    });
    const places = isWritten ? placesInViews(buffer, written) : [];
    const alias = places.length > 0 && html("code", { class: "alias" }, `is ${places.join(", ")}`);
    fill(this.result, html("h4", {}, "This element ", alias), result);
    fill(this.warning, this.warningText());
    const reads = [...this.accesses.reads(nest, point)];
    const heading = this.accesses.isCutShort(nest)
      ? "reads these, and more"
      : reads.length
        ? "reads"
        : "reads nothing";
    fill(
      this.reads,
      html("h4", {}, heading),
      reads.map(([name, positions]) => this.readGrid(name, positions)),
    );
    fill(this.sources, reads.some(([name]) => this.isMadeEarlier(name)) && this.sourceGrids());
    const working = new Working(this.accesses, this.buffers, nest, point);
    fill(
      this.working,
      working.table(steps, isWritten ? values.cell(nest, "", written) : undefined),
    );
    this.back.hidden = !trail.length;
    fill(this.status, this.commentary(), " ", this.app.showButton(nest.nodes, "ir"));
    this.fetchValues();
  }

  isMadeEarlier(name) {
    return this.accesses.makersBefore(this.place.nest, name).length > 0;
  }

  readGrid(name, marked) {
    const { nest, point, values } = this.place;
    const loads = nest.steps.filter((step) => step.buffer === name);
    const current = loads
      .map((load) => this.accesses.position(nest, load, point))
      .filter((at) => at !== null && at >= 0);
    const onpick = this.isMadeEarlier(name) ? (position) => this.follow(name, position) : null;
    const valueAt = (position) => values.cell(nest, name, position);
    const caption = extentText(this.buffers[name], marked);
    const figure = grid(this.buffers[name], {
      marked,
      current: new Set(current),
      focus: current[0],
      valueAt,
      onpick,
      caption,
    });
    if (onpick && current.length)
      figure.firstChild.append(button("Follow", () => onpick(current[0]), { class: "quiet" }));
    return figure;
  }

  sourceGrids() {
    const { found, isWhole } = this.accesses.sources(this.place.nest, this.place.point);
    const grids = [...found].slice(0, MAX_SOURCES).map(([name, { reader, positions }]) =>
      grid(this.buffers[name], {
        marked: positions,
        current: new Set(),
        focus: [...positions][0],
        caption: extentText(this.buffers[name], positions),
        valueAt: (position) => this.place.values.cell(reader, name, position),
      }),
    );
    const isAll = isWhole && found.size <= MAX_SOURCES;
    return (
      found.size > 0 && [
        html("h4", {}, `and so depends on${isAll ? "" : " these, and more"}`),
        grids,
      ]
    );
  }

  /** Whatever makes the numbers below less than a record of the call. */
  warningText() {
    const { nest, values } = this.place;
    const guesses = guessesText(nest.guesses);
    if (guesses) return `${guesses} The grids and the ranges read are drawn for that guess.`;
    const { missing, caveat } = this.graph.values;
    if (missing && !(values instanceof KernelValues)) return false;
    return [values.warning, caveat].filter(Boolean).join(" ") || false;
  }

  commentary() {
    const { missing, canAsk } = this.graph.values;
    if (this.failure) return `Values could not be computed: ${this.failure}.`;
    if (!missing || this.place.values instanceof KernelValues) {
      return "Click an element of the result, or use the arrow keys.";
    }
    const compute = () => {
      this.place.values = new KernelValues(this.app.ask, this.app.state.graph);
      this.draw();
      this.result.focus({ preventScroll: true });
    };
    return [
      `Values are not shown: ${missing}. `,
      canAsk && this.app.ask && button("Compute them", compute, { class: "primary" }),
    ];
  }

  /** One request at a time. Its answer may reveal an index, and so more elements to ask for. */
  async fetchValues() {
    const { values } = this.place;
    if (!values.wanted?.size) return;
    this.status.prepend("Asking the kernel… ");
    if (this.isFetching) return;
    this.isFetching = true;
    try {
      await values.fetch();
    } catch (error) {
      this.failure = error.message;
      this.place.values = new PageValues();
    }
    this.isFetching = false;
    this.draw();
  }
}
