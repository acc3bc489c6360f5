// One stage's text, as lines that can be chosen and lit.

import { clamp, html, listKeys, onKeys, reveal, tokenSpans } from "./dom.js";
import { hitsIn, lightOf, nodesOf } from "./lineage.js";

function lineElement(line, position, number) {
  if (line.heading) return html("div", { class: "line heading" }, tokenSpans(line.tokens));
  // A long line wraps, and its later rows hang inside its first.
  const indent = (line.tokens[0] ?? " ").slice(1).search(/\S|$/);
  const isLinked = nodesOf(line).length > 0;
  return html(
    "div",
    { class: "line", role: isLinked ? "option" : null, "data-position": position },
    html("span", { class: "number", "aria-hidden": true }, String(number)),
    html(
      "span",
      { class: "text", style: `--hang: ${indent + 2}ch` },
      tokenSpans(line.tokens),
      line.note && html("span", { class: "note" }, line.note),
    ),
  );
}

export class Listing {
  /** `onchoose` is given the position of a line, or null when the choice is withdrawn. */
  constructor(lines, label, onchoose) {
    this.lines = lines;
    this.hits = [];
    this.chosen = null;
    this.linked = lines.flatMap((line, position) => (nodesOf(line).length ? [position] : []));
    this.rows = lines.map((line, position) =>
      lineElement(line, position, line.number ?? position + 1),
    );
    const attributes = { class: "listing", role: "listbox", tabindex: 0, "aria-label": label };
    this.element = html("div", attributes, this.rows);
    this.element.addEventListener("click", (event) => {
      const row = event.target.closest("[role=option]");
      if (row) onchoose(Number(row.dataset.position));
    });
    const move = (by) => this.linked.length && onchoose(this.neighbour(by));
    onKeys(this.element, { ...listKeys(move), Escape: () => onchoose(null) });
  }

  neighbour(by) {
    const from = this.linked.indexOf(this.chosen);
    if (from < 0 && Number.isFinite(by)) return this.hits[0] ?? this.linked[0];
    return this.linked[clamp(from + by, 0, this.linked.length - 1)];
  }

  light(related, chosen) {
    this.hits = hitsIn(this.lines, related);
    this.chosen = chosen;
    const hits = new Set(this.hits);
    for (const position of this.linked) {
      const row = this.rows[position];
      const light = hits.has(position) ? "lit" : lightOf(this.lines[position], related);
      const name = `line ${light} ${position === chosen ? "chosen" : ""}`;
      if (row.className === name) continue;
      row.className = name;
      row.setAttribute("aria-selected", position === chosen);
    }
    this.element.ariaActiveDescendantElement = this.rows[chosen] ?? null;
  }

  /** The runs of neighbouring lit lines, each as its first and last element. */
  runs() {
    const runs = [];
    this.hits.forEach((position, k) => {
      if (this.hits[k - 1] === position - 1) runs.at(-1)[1] = this.rows[position];
      else runs.push([this.rows[position], this.rows[position]]);
    });
    return runs;
  }

  revealSelection() {
    const rows =
      this.chosen === null
        ? this.hits.map((position) => this.rows[position])
        : [this.rows[this.chosen]];
    // A line that has just been clicked must stay under the pointer.
    const isClicked = this.chosen !== null && rows[0].matches(":hover");
    if (rows.length && !isClicked) reveal(this.element, rows[0], rows.at(-1));
  }

  /** Generated code opens with imports, which are not what a reader came for. */
  revealFirstLinked() {
    const row = this.rows[this.linked[0]];
    if (!row || this.hits.length || this.element.scrollTop) return;
    const top = (element) => element.getBoundingClientRect().top;
    this.element.scrollTop = top(row) - top(this.element);
  }

  revealNextRun() {
    const runs = this.runs();
    const bottom = this.element.getBoundingClientRect().bottom;
    const below = runs.find(([first]) => first.getBoundingClientRect().bottom > bottom);
    if (runs.length) reveal(this.element, (below ?? runs[0])[0]);
  }
}
