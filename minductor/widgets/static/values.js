// Where the index view gets its numbers: from the page, or from the Python kernel.
//
// Both kinds answer at once, with text or with undefined. In `cell`, "" names the nest's result.

import { numberOf } from "./accesses.js";

const MAX_ASKED_POINTS = 64;

export class PageValues {
  constructor(nests = {}) {
    const split = (text) => text.split(" ");
    this.nests = new Map();
    for (const [name, { steps, reads, result }] of Object.entries(nests)) {
      const buffers = Object.entries({ ...reads, "": result }).map(([buffer, text]) => [
        buffer,
        split(text),
      ]);
      this.nests.set(name, { steps: steps.map(split), buffers: new Map(buffers) });
    }
  }

  steps(nest, point) {
    const steps = this.nests.get(nest.name)?.steps;
    const iteration = steps && numberOf([...nest.outer, ...nest.inner], point);
    return steps?.map((values) => values[iteration]);
  }

  cell(nest, buffer, position) {
    return this.nests.get(nest.name)?.buffers.get(buffer)[position];
  }
}

/** Notes what it was asked for and did not have. `fetch` then gets that from the kernel. */
export class KernelValues {
  constructor(ask, graph) {
    this.ask = (request) => ask({ for: "values", graph, ...request });
    this.known = new Map();
    this.forgetWants();
  }

  forgetWants() {
    this.wanted = new Map();
    this.points = new Set();
  }

  lookUp(nest, kind, what, key) {
    if (!this.known.has(key)) {
      if (!this.wanted.has(nest)) this.wanted.set(nest, { points: new Map(), cells: new Map() });
      this.wanted.get(nest)[kind].set(key, what);
    }
    return this.known.get(key);
  }

  steps(nest, point) {
    const key = `${nest.name} ${numberOf([...nest.outer, ...nest.inner], point)}`;
    if (this.points.size < MAX_ASKED_POINTS) this.points.add(key);
    return this.points.has(key) ? this.lookUp(nest, "points", point, key) : this.known.get(key);
  }

  cell(nest, buffer, position) {
    return this.lookUp(nest, "cells", [buffer, position], `${nest.name} ${buffer} ${position}`);
  }

  async fetch() {
    const { wanted } = this;
    this.forgetWants(); // so that a click during the wait cannot change what was asked
    for (const [nest, { points, cells }] of wanted) {
      const answer = await this.ask({
        nest: nest.name,
        points: [...points.values()],
        cells: [...cells.values()],
      });
      this.warning = answer.warning;
      [...points.keys()].forEach((key, k) => this.known.set(key, answer.steps[k]));
      [...cells.keys()].forEach((key, k) => this.known.set(key, answer.cells[k]));
    }
  }
}
