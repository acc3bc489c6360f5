// The working of one iteration: each step with its value, and each index with its numbers put in.

import { html, tokenSpans } from "./dom.js";
import { elementText } from "./grid.js";

export class Working {
  constructor(accesses, buffers, nest, point) {
    Object.assign(this, { accesses, buffers, nest, point });
  }

  /** `values` has the text of each step, and `result` that of the element, if they are known. */
  table(values, result) {
    const { nest } = this;
    const rows = nest.steps.map((step, k) =>
      this.rows(step, `v${k}`, values?.[k] ?? this.maskText(step, k)),
    );
    return html("table", { class: "working" }, rows, this.rows(nest.store, "store", result));
  }

  maskText(step, k) {
    return step.isBool
      ? ["False", "True"][this.accesses.value(this.nest, k, this.point)]
      : undefined;
  }

  rows(step, name, value) {
    const isTotal = step.mode && value !== undefined;
    const main = html(
      "tr",
      {},
      html("td", { class: "mono" }, tokenSpans(step.tokens)),
      html(
        "td",
        { class: "value mono" },
        isTotal && html("span", { class: "faint" }, "in the end "),
        value ?? "",
      ),
    );
    const kind = name === "store" ? "store" : step.buffer ? "load" : null;
    return html(
      "tbody",
      { class: kind, "data-step": name },
      main,
      step.buffer && this.address(step),
    );
  }

  address(access) {
    const buffer = this.buffers[access.buffer];
    if (!buffer.size.length) return null;
    const position = this.accesses.position(this.nest, access, this.point);
    const target =
      position === null
        ? "masked off"
        : Number.isNaN(position)
          ? "depends on data"
          : elementText(buffer, position);
    const line = (kind, label, ...content) =>
      html("div", { class: kind }, html("span", {}, label), html("code", {}, content));
    const { before } = access;
    const lines = [
      before && line("before", "as lowered", before.text, this.equals(before)),
      before && line("after", "simplified", access.index.text, this.equals(access.index)),
      before === null &&
        html("div", { class: "faint" }, "Its form before simplification is not available."),
      line("here", "here", this.withNumbers(access.index), " → ", html("b", {}, target)),
    ];
    return html("tr", {}, html("td", { class: "address", colspan: 2 }, lines));
  }

  equals(index) {
    const number = this.accesses.index(this.nest, index.tree, this.point);
    return Number.isNaN(number) ? "" : html("span", { class: "faint" }, ` = ${number}`);
  }

  withNumbers(index) {
    const { accesses, nest, point } = this;
    const numberFor = (name) =>
      /^v\d+$/.test(name)
        ? accesses.value(nest, Number(name.slice(1)), point)
        : (point[name] ?? nest.sizes[name] ?? NaN);
    const text = index.text.replace(/[A-Za-z_]\w*/g, (name) =>
      Number.isNaN(numberFor(name)) ? name : numberFor(name),
    );
    return [text, !/^\d+$/.test(text) && this.equals(index)];
  }
}
