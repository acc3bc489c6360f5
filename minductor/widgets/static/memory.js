// The memory view. Time runs down the page, and a buffer is a bar from its birth to its last use.

import { hueOf } from "./diagram.js";
import { clamp, fill, html, listKeys, notice, onKeys, reveal, stat } from "./dom.js";
import { bytesAtLeast, bytesText, counted, plural } from "./format.js";

const MAX_UNPACKED = 6; // so few allocations get a lane each
const OPAQUE =
  "Values that only ATen can read, such as complex tensors, are not drawn or counted.";

const sizeText = ({ bytes }) => (bytes === null ? "size depends on data" : bytesText(bytes));
const firstStep = (allocation) => allocation[0].first;
const lastStep = (allocation) => allocation.at(-1).last;

/** The lane of each allocation: the first that is free when it is made. */
function lanesOf(allocations) {
  const busyUntil = [];
  return allocations.map((allocation) => {
    const free =
      allocations.length > MAX_UNPACKED
        ? busyUntil.findIndex((step) => step < firstStep(allocation))
        : -1;
    const lane = free < 0 ? busyUntil.length : free;
    busyUntil[lane] = lastStep(allocation);
    return lane;
  });
}

export class MemoryView {
  constructor(app) {
    this.app = app;
    this.tasks = app.graph.tasks;
    const { allocations, inputBytes, hasUnknownInputs, opaque } = app.graph.memory;
    if (!allocations.length) {
      this.element = html("div", {}, notice(opaque.length ? OPAQUE : "This graph allocates no buffers."));
      return;
    }
    this.place = app.place("memory", { step: null, buffer: null });
    this.live = this.tasks.map(() => 0);
    this.isPartial = this.tasks.map(() => false); // whether something of unknown size is alive
    for (const allocation of allocations) {
      const [{ bytes }] = allocation;
      for (let step = firstStep(allocation); step <= lastStep(allocation); step++) {
        if (bytes === null) this.isPartial[step] = true;
        else this.live[step] += bytes;
      }
    }
    for (const [first, last] of opaque) this.isPartial.fill(true, first, last + 1);
    this.peak = Math.max(...this.live);
    this.bars = [];
    this.rows = this.tasks.map((task, step) => this.row(task, step));
    this.status = html("div", { class: "status", role: "status" });
    this.chart = this.makeChart(allocations);
    const inputs = hasUnknownInputs ? "the" : `${bytesText(inputBytes)} of`;
    const toolbar = html(
      "div",
      { class: "toolbar" },
      stat("peak", bytesAtLeast(this.peak, this.isPartial.includes(true)), "at the peak"),
      stat("buffers", String(this.bars.length), plural(this.bars.length, "buffer")),
      stat("allocations", String(allocations.length), plural(allocations.length, "allocation")),
      html("span", { class: "faint push" }, `not counting ${inputs} inputs`),
    );
    this.element = html("div", {}, toolbar, this.chart, this.status);
    this.update();
  }

  makeChart(allocations) {
    const lanes = lanesOf(allocations);
    const count = Math.max(...lanes) + 1;
    const bars = allocations.map((allocation, k) =>
      this.allocation(allocation, k, (lanes[k] / count) * 100),
    );
    const key = (kind, text) => [html("i", { class: `use ${kind}` }), text];
    const legend = html(
      "span",
      { class: "legend" },
      key("write", "written"),
      key("read", "read"),
      key("handed", "handed on"),
    );
    const heading = html(
      "div",
      { class: "step heading" },
      html("span", {}, "Step"),
      legend,
      html("span", {}, "In use"),
    );
    const steps = html("div", { class: "steps" }, this.rows, html("div", { class: "lanes" }, bars));
    const density = count > 16 ? "dense" : count > 7 ? "close" : "";
    const attributes = {
      class: `lifetimes scroll ${density}`,
      style: `--lanes: ${count}`,
      tabindex: 0,
      role: "listbox",
    };
    const chart = html(
      "div",
      { ...attributes, "aria-label": "Steps. Left and right choose a buffer" },
      heading,
      steps,
    );
    return onKeys(chart, {
      ...listKeys((by) =>
        this.choose(clamp((this.place.step ?? -1) + by, 0, this.tasks.length - 1), null),
      ),
      ArrowLeft: () => this.nextBuffer(-1),
      ArrowRight: () => this.nextBuffer(1),
      Escape: () => this.choose(null, null),
    });
  }

  liveText(step) {
    return bytesAtLeast(this.live[step], this.isPartial[step]);
  }

  row(task, step) {
    const share = this.live[step] / (this.peak || 1);
    const isPeak = share === 1 && !this.isPartial.includes(true);
    const meter = html("i", { class: isPeak ? "peak" : "", style: `width: ${share * 100}%` });
    return html(
      "div",
      { class: "step", role: "option", onclick: () => this.choose(step, null) },
      html("code", { class: task.isKernel ? "" : "faint", title: task.name }, task.name),
      html("span"),
      html("span", { class: "meter" }, html("span", {}, meter), this.liveText(step)),
    );
  }

  /** The buffers that take turns in one piece of memory have one colour, and a line joins them. */
  allocation(buffers, number, left) {
    const span = (from, to) =>
      `top: calc(${from} * var(--row)); height: calc(${to - from} * var(--row))`;
    const bars = buffers.map((buffer, k) => {
      const [before, after] = [buffers[k - 1], buffers[k + 1]];
      // A kernel that overwrites its operand shares its row between the two.
      const from = buffer.first + (before?.last === buffer.first ? 0.5 : 0);
      const to = buffer.last + (after?.first === buffer.last ? 0.5 : 1);
      const label = (Math.min(buffer.first + 1, to) - from) / 2;
      const use = (kind) => (step) => {
        const middle = (Math.max(step, from) + Math.min(step + 1, to)) / 2 - from;
        return html("i", { class: `use ${kind}`, style: `top: calc(${middle} * var(--row))` });
      };
      const isUnsized = buffer.bytes === null;
      const element = html(
        "div",
        {
          class: `buffer ${buffer.isReturned ? "returned" : ""} ${isUnsized ? "unsized" : ""}`,
          style: `${span(from, to)}; --label: calc(${label} * var(--row))`,
          title: `${buffer.name}: ${buffer.type}, ${sizeText(buffer)}`,
          "data-name": buffer.name,
          onclick: () => this.choose(buffer.first, buffer.name),
        },
        html("span", {}, buffer.name, html("small", {}, ` ${isUnsized ? "? B" : sizeText(buffer)}`)),
        buffer.writes.map(use("write")),
        buffer.reads.map(use("read")),
      );
      this.bars.push({ buffer, before, after, left, element, isPooled: buffers[0].isPooled });
      return element;
    });
    const link =
      buffers.length > 1 &&
      html("div", {
        class: "link",
        style: span(buffers[0].last + 0.5, buffers.at(-1).first + 0.5),
      });
    return html("div", { class: "lane", style: `left: ${left}%; ${hueOf(number)}` }, link, bars);
  }

  nextBuffer(by) {
    const step = this.place.step ?? 0;
    const alive = this.bars
      .filter(({ buffer }) => buffer.first <= step && step <= buffer.last)
      .sort((a, b) => a.left - b.left);
    const from = alive.findIndex(({ buffer }) => buffer.name === this.place.buffer);
    this.choose(step, alive[clamp(from + by, 0, alive.length - 1)]?.buffer.name ?? null);
  }

  choose(step, buffer) {
    Object.assign(this.place, { step, buffer });
    this.update();
    if (step !== null && this.chart.matches(":focus-visible")) reveal(this.chart, this.rows[step]);
  }

  update() {
    const { step, buffer: name } = this.place;
    const chosen = this.bars.find(({ buffer }) => buffer.name === name);
    const uses = ({ buffer }, k) => buffer.reads.includes(k) || buffer.writes.includes(k);
    this.rows.forEach((row, k) => {
      row.classList.toggle("lit", chosen ? uses(chosen, k) : k === step);
      row.setAttribute("aria-selected", k === step);
    });
    this.chart.ariaActiveDescendantElement = this.rows[step] ?? null;
    for (const bar of this.bars)
      bar.element.classList.toggle("lit", chosen ? bar === chosen : uses(bar, step));
    const invitation = [
      "Click a buffer or a step. Joined buffers of one colour take turns in the same memory.",
      this.bars.some(({ buffer }) => buffer.bytes === null) &&
        " The size of a dashed one depends on data, and is left out of the totals.",
      this.app.graph.memory.opaque.length > 0 && ` ${OPAQUE}`,
    ];
    fill(
      this.status,
      chosen ? this.aboutBuffer(chosen) : step === null ? invitation : this.aboutStep(step),
    );
  }

  aboutBuffer({ buffer, before, after, isPooled }) {
    const writer = this.tasks[buffer.first];
    const inherited = before?.last === buffer.first ? "overwrites" : "takes over the memory of";
    const fate = () => {
      if (buffer.isReturned) return "It outlives the graph. ";
      if (after) return `Its memory goes to ${after.name}. `;
      return isPooled ? "Then its place in the pool is free. " : "Then it is freed. ";
    };
    return [
      html("code", {}, `${buffer.name}: ${buffer.type}`),
      `, ${sizeText(buffer)}${buffer.role && ` (${buffer.role})`}. Written by ${writer.name}, `,
      `and read by ${counted(buffer.reads.length, "step")}. `,
      before && `It ${inherited} ${before.name}. `,
      fate(),
      this.app.showButton(writer.nodes),
    ];
  }

  aboutStep(step) {
    const names = (use) =>
      this.bars
        .filter(({ buffer }) => buffer[use].includes(step))
        .map(({ buffer }) => buffer.name)
        .join(", ");
    return [
      html("code", {}, this.tasks[step].name),
      ` reads ${names("reads") || "no buffer drawn here"} `,
      `and writes ${names("writes") || "no buffer drawn here"}. `,
      `Memory in use: ${this.liveText(step)}. `,
      this.app.showButton(this.tasks[step].nodes),
    ];
  }
}
