// A buffer as a grid of cells. Its last dimension runs across, and all the others run down.

import { coordinatesOf, countOf, numberOf, pointAt, positionOf } from "./accesses.js";
import { html } from "./dom.js";
import { counted } from "./format.js";

const MAX_ROWS = 8;
const MAX_COLUMNS = 16;
const WINDOW = [4, 8]; // the rows and columns shown of a buffer that has more than those

/** About how many pixels wide a buffer's grid is. */
export function gridWidth(buffer) {
  const width = buffer.size.at(-1) ?? 1;
  return 32 * (width <= MAX_COLUMNS ? width : WINDOW[1] + 1) + 22 * Math.max(buffer.size.length, 2);
}

export const elementText = (buffer, position) =>
  `${buffer.name}[${coordinatesOf(buffer, position).join(", ")}]`;

/** At most five characters, to fit a cell. */
function cellText(text) {
  const number = Number(text);
  if (text.length <= 5 || Number.isNaN(number)) return text;
  const size = Math.abs(number);
  if (size >= 1e5 || size < 0.0005) return number.toExponential(0).replace("+", "");
  if (size < 0.1) return number.toFixed(3).replace("0.", ".");
  return number.toFixed(size < 10 ? 2 : size < 100 ? 1 : 0);
}

/** Such as "16 elements, within [2, 0:16]". */
export function extentText(buffer, positions) {
  const known = [...positions].filter((position) => !Number.isNaN(position));
  if (known.length < positions.size)
    return known.length ? `at least ${counted(known.length, "element")}` : "where depends on data";
  if (!known.length) return "masked off";
  if (!buffer.size.length) return "";
  const all = known.map((position) => coordinatesOf(buffer, position));
  const ranges = buffer.size.map((_, k) => {
    const [low, high] = [Math.min, Math.max].map((best) =>
      all.reduce((a, b) => best(a, b[k]), all[0][k]),
    );
    return low === high ? low : `${low}:${high + 1}`;
  });
  return known.length === 1
    ? `[${ranges.join(", ")}]`
    : `${counted(known.length, "element")} in [${ranges.join(", ")}]`;
}

/** Such as "output[2, 1]": the place of an element in each result that is a view of its buffer. */
export function placesInViews(buffer, position) {
  return buffer.views.flatMap((view) => {
    const place = coordinatesOf(view, position - view.offset);
    const isInView =
      place.every((i) => i >= 0) && view.offset + positionOf(view, place) === position;
    const name = view.name.includes(" ") ? `(${view.name})` : view.name;
    return isInView ? [`${name}[${place.join(", ")}]`] : [];
  });
}

/** The page of a long dimension that holds `focus`. It stays put as the focus moves inside it. */
function pageOf(size, focus, most, length) {
  const start = size <= most ? 0 : focus - (focus % length);
  return Array.from(
    { length: size <= most ? size : Math.min(length, size - start) },
    (_, k) => start + k,
  );
}

/**
 * `marked` and `current` are sets of positions, and the grid shows the part that holds `focus`.
 * `valueAt` and `onpick` are given a position.
 */
export function grid(buffer, { marked, current, focus, valueAt, onpick, caption }) {
  const leading = buffer.size.slice(0, -1).map((size, k) => [k, size]);
  const [height, width] = [countOf(leading), buffer.size.at(-1) ?? 1];
  const place = coordinatesOf(buffer, focus || 0);
  const rows = pageOf(height, numberOf(leading, place), MAX_ROWS, WINDOW[0]);
  const columns = pageOf(width, place.at(-1) ?? 0, MAX_COLUMNS, WINDOW[1]);
  const dots = (isCut) => isCut && html("th", {}, "…");
  const [before, after] = [columns[0] > 0, columns.at(-1) < width - 1];

  const cell = (coordinates) => {
    const position = positionOf(buffer, coordinates);
    const value = valueAt(position);
    const attributes = {
      class: current.has(position) ? "current" : marked.has(position) ? "marked" : "",
      "data-at": coordinates.join(","),
      title: `${buffer.name}[${coordinates.join(", ")}]${value === undefined ? "" : ` = ${value}`}`,
      onclick: onpick && (() => onpick(position)),
    };
    return html("td", attributes, value === undefined ? "" : cellText(value));
  };
  const row = (number) => {
    const start = Object.values(pointAt(leading, number));
    const cells = columns.map((column) => cell(buffer.size.length ? [...start, column] : []));
    const startsSlice = start.length > 1 && start.at(-1) === 0 && number > rows[0];
    return html(
      "tr",
      { class: startsSlice ? "slice" : null },
      html("th", {}, start.join(",")),
      dots(before),
      cells,
      dots(after),
    );
  };
  // A count would be a guess if the buffer's size is.
  const isExact = buffer.sizeText === buffer.size.join(", ");
  const hiddenRows = (count) =>
    count > 0 &&
    html(
      "tr",
      { class: "hidden-rows" },
      html("th", {}, "⋮"),
      html("th", { colspan: columns.length }, isExact ? counted(count, "more row") : "more rows"),
    );
  const table = html(
    "table",
    { class: onpick ? "pickable" : null },
    html(
      "tr",
      {},
      html("th"),
      dots(before),
      columns.map((column) => html("th", {}, String(column))),
      dots(after),
    ),
    hiddenRows(rows[0]),
    rows.map(row),
    hiddenRows(height - 1 - rows.at(-1)),
  );
  return html(
    "figure",
    { class: "grid", "data-buffer": buffer.name },
    html(
      "figcaption",
      {},
      html("code", {}, buffer.name),
      ` ${buffer.dtype}[${buffer.sizeText}]`,
      caption && html("b", {}, caption),
    ),
    buffer.role && html("div", { class: "role" }, buffer.role),
    html("div", { class: "cells" }, table),
  );
}
