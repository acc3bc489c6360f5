// The profile view: the time, bytes and speed of each kernel and ATen call.

import { button, clamp, fill, html, listKeys, notice, onKeys, reveal, stat } from "./dom.js";
import { bytesAtLeast, flopsText, timeText } from "./format.js";

const bandwidthOf = (row) => row.bytes / row.seconds;
const COLUMNS = [
  { title: "Kernel or call", key: (row) => -row.step },
  { title: "Time", key: (row) => row.seconds, text: timeText },
  {
    title: "Bytes",
    key: (row) => row.bytes,
    text: (bytes, row) => bytesAtLeast(bytes, row.isLowerBound),
  },
  {
    title: "Bandwidth",
    key: bandwidthOf,
    text: (speed, row) => bytesAtLeast(speed, row.isLowerBound, "/s"),
  },
];
// Only a graph with a matrix product has this column. Its other rows are left blank.
const ARITHMETIC = {
  title: "Arithmetic",
  key: (row) => (row.flops === 0 ? 0 : (row.flops ?? NaN) / row.seconds),
  text: (speed) => `${flopsText(speed)}/s`,
};
const LAUNCH_BOUND = 20e-6; // seconds; below this, calling a kernel costs more than running it

const totalOf = (rows, field) => rows.reduce((sum, row) => sum + row[field], 0);

export class ProfileView {
  constructor(app) {
    this.app = app;
    this.graph = app.graph;
    this.number = app.state.graph;
    this.hasProducts = this.graph.tasks.some((task) => task.flops !== 0); // null if not known
    this.columns = this.hasProducts ? [...COLUMNS, ARITHMETIC] : COLUMNS;
    this.place = app.place("profile", { column: 0, step: null });
    this.element = html("div");
    this.draw();
  }

  draw() {
    const { tasks } = this.graph;
    if (!tasks.length) return fill(this.element, notice("This graph has nothing to run."));
    const measured = (this.app.data.profile ?? []).filter((row) => row.graph === this.number);
    this.rows = tasks.map((task, step) => ({ ...task, step, seconds: NaN }));
    // A run also finds the sizes that depend on data, and so the bytes and the arithmetic.
    this.timed = measured.map(({ step, seconds, bytes, flops, is_lower_bound: isLowerBound }) =>
      Object.assign(this.rows[step], { seconds, bytes, flops, isLowerBound }),
    );
    this.status = html("div", { class: "status", role: "status" });
    this.body = html("tbody");
    this.headings = this.columns.map(({ title }, column) =>
      html(
        "th",
        {},
        button(title, () => this.sort(column), { title: "Sort" }),
      ),
    );
    const table = html("table", {}, html("thead", {}, html("tr", {}, this.headings)), this.body);
    this.box = html(
      "div",
      { class: "timings scroll", tabindex: 0, role: "group", "aria-label": "Profile" },
      table,
    );
    onKeys(
      this.box,
      listKeys((by) => this.move(by)),
    );
    fill(this.element, this.toolbar(), this.box, this.status);
    this.sort(this.place.column);
  }

  get isPartial() {
    return this.rows.some((row) => row.isLowerBound);
  }

  toolbar() {
    const seconds = totalOf(this.timed, "seconds");
    const inKernels = totalOf(
      this.timed.filter((row) => row.isKernel),
      "seconds",
    );
    const share = (time) => `${Math.round((100 * time) / seconds)}%`;
    const canMeasure = this.app.ask && !this.graph.obstacle;
    const label = this.timed.length ? "Measure again" : "Measure";
    this.measureButton = button(label, () => this.measure(), { class: "primary push" });
    return html(
      "div",
      { class: "toolbar" },
      this.timed.length > 0 && [
        stat("time", timeText(seconds), "in all"),
        stat("kernels", share(inKernels), [html("i", { class: "swatch kernel" }), "in kernels"]),
        stat("calls", share(seconds - inKernels), [html("i", { class: "swatch call" }), "in ATen"]),
      ],
      stat("bytes", bytesAtLeast(totalOf(this.rows, "bytes"), this.isPartial), "moved"),
      canMeasure && this.measureButton,
    );
  }

  async measure() {
    if (this.isMeasuring) return;
    this.isMeasuring = true;
    fill(this.status, "Measuring. If a cell is running, this waits for it.");
    try {
      this.app.data.profile = await this.app.ask({ for: "profile" });
      const hadFocus = this.measureButton.matches(":focus");
      this.draw();
      if (hadFocus) this.measureButton.focus({ preventScroll: true });
    } catch (error) {
      fill(this.status, html("b", {}, "It could not be measured: "), error.message);
    }
    this.isMeasuring = false;
  }

  sort(column) {
    this.place.column = column;
    const { key } = this.columns[column];
    this.rows.sort((a, b) => key(b) - key(a) || a.step - b.step);
    this.headings.forEach((heading, k) =>
      heading.setAttribute("aria-sort", k === column ? "descending" : "none"),
    );
    const largest = ({ key }) => Math.max(...this.rows.map((row) => key(row) || 0));
    const scales = this.columns.map(largest);
    const cell = (row, k) => {
      const { key, text } = this.columns[k];
      const amount = key(row);
      if (this.columns[k] === ARITHMETIC && row.flops === 0) return html("td");
      if (Number.isNaN(amount)) return html("td", { class: "faint" }, "not measured");
      const bar = html("i", {
        class: row.isKernel ? "kernel" : "call",
        style: `width: ${(100 * amount) / (scales[k] || 1)}%`,
      });
      const meter = html("span", { class: "meter" }, html("span", {}, bar), text(amount, row));
      return html("td", {}, meter);
    };
    const line = (row) =>
      html(
        "tr",
        { "data-step": row.step, onclick: () => this.choose(row.step) },
        html(
          "td",
          { title: row.name },
          html(
            "code",
            {},
            row.name,
            !row.isKernel && html("span", { class: "faint" }, ` ${row.result}`),
          ),
        ),
        [...this.columns.keys()].slice(1).map((k) => cell(row, k)),
      );
    fill(this.body, this.rows.map(line));
    this.choose(this.place.step);
  }

  move(by) {
    const next = clamp(
      this.rows.findIndex((row) => row.step === this.place.step) + by,
      0,
      this.rows.length - 1,
    );
    this.choose(this.rows[next].step);
    reveal(this.box, this.body.children[next]);
  }

  choose(step) {
    this.place.step = step;
    this.rows.forEach((row, k) => this.body.children[k].classList.toggle("lit", row.step === step));
    const row = this.rows.find((one) => one.step === step);
    fill(this.status, row ? this.about(row) : this.method());
  }

  about(row) {
    const share = (100 * row.seconds) / totalOf(this.timed, "seconds");
    return [
      html("code", {}, row.name),
      row.isKernel ? " is a generated kernel. " : ` is left to ATen, because ${row.reason}. `,
      share >= 0 && `It takes ${share.toFixed(1)}% of the time. `,
      this.app.showButton(row.nodes),
    ];
  }

  method() {
    const { obstacle } = this.graph;
    const effects = [...new Set(this.app.data.graphs.flatMap((graph) => graph.effects ?? []))];
    const warning = effects.length > 0 && ` Measuring calls ${effects.join(", ")} again.`;
    const partial = this.isPartial && " A ≥ marks a count that leaves out bytes that are not known.";
    if (!this.timed.length) {
      if (obstacle) return [`This graph cannot be measured: ${obstacle}.`, partial];
      const call = html("code", {}, "trace.profile()");
      return [
        "Nothing has been measured. ",
        this.app.ask ? "Press Measure." : ["Call ", call, " before showing or saving."],
        warning,
        partial,
        Object.keys(this.graph.fusion.guesses).length > 0 &&
          " Measuring finds the sizes that depend on data.",
      ];
    }
    const isTiny = this.timed.every((row) => row.seconds < LAUNCH_BOUND);
    return [
      "Each time is the best of several runs. Bytes count the elements read and written.",
      partial,
      this.hasProducts && " Arithmetic counts two operations for each term of a product.",
      isTiny && " Tensors this small measure the cost of a call, not of memory.",
      this.app.ask && warning,
    ];
  }
}
