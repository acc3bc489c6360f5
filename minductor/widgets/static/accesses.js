// Which elements a loop nest touches. A point is one iteration: {i0: 1, r0: 5}.
//
// `known(nest, point)` gives the text of each step's value there, or undefined. Without values, an
// index that comes from data is NaN, and so is a mask that does.

const MAX_WORK = 20000; // iterations to try for one click, so that it feels instant

const floorMod = (x, modulus) => ((x % modulus) + modulus) % modulus;
const INDEX_FUNCTIONS = {
  Add: (...terms) => terms.reduce((a, b) => a + b),
  Mul: (...factors) => factors.reduce((a, b) => a * b),
  Pow: (base, exponent) => base ** exponent,
  FloorDiv: (x, divisor) => Math.floor(x / divisor),
  ModularIndexing: (x, divisor, modulus) => floorMod(Math.floor(x / divisor), modulus),
  Min: Math.min,
  Max: Math.max,
};

export const countOf = (loops) => loops.reduce((count, [, size]) => count * size, 1);

/** The point that is `number` iterations into `loops`, written over `point`. */
export function pointAt(loops, number, point = {}) {
  for (let k = loops.length - 1; k >= 0; k--) {
    const [name, size] = loops[k];
    point[name] = number % size;
    number = Math.floor(number / size);
  }
  return point;
}

export const numberOf = (loops, point) =>
  loops.reduce((number, [name, size]) => number * size + point[name], 0);

export const positionOf = (buffer, coordinates) =>
  coordinates.reduce((sum, i, k) => sum + i * buffer.stride[k], 0);

export function coordinatesOf(buffer, position) {
  const coordinates = buffer.size.map(() => 0);
  for (const k of [...buffer.size.keys()].sort((a, b) => buffer.stride[b] - buffer.stride[a])) {
    if (buffer.stride[k] > 0)
      coordinates[k] = Math.min(Math.floor(position / buffer.stride[k]), buffer.size[k] - 1);
    position -= coordinates[k] * buffer.stride[k];
  }
  return coordinates;
}

export class Accesses {
  constructor(nests, known) {
    this.order = new Map(nests.map((nest, k) => [nest, k]));
    this.makers = Map.groupBy(nests, (nest) => nest.store.buffer);
    this.known = known;
  }

  index(nest, tree, point) {
    if (typeof tree === "number") return tree;
    if (typeof tree === "string") return point[tree];
    const [name, ...args] = tree;
    if (name === "Step") return this.value(nest, args[0], point);
    return INDEX_FUNCTIONS[name](...args.map((arg) => this.index(nest, arg, point)));
  }

  /** A step as a number. Masks that are made of indices alone, as padding's are, need no data. */
  value(nest, operand, point) {
    const parse = (text) => ({ True: 1, False: 0 })[text] ?? Number(text);
    if (typeof operand === "string") return parse(operand);
    const { op, args, index, isBool } = nest.steps[operand];
    const arg = (k) => this.value(nest, args[k], point);
    if (op === "index_expr") return this.index(nest, index.tree, point);
    if (op === "nonnegative") {
      const number = this.index(nest, index.tree, point);
      return Number.isNaN(number) ? NaN : Number(number >= 0);
    }
    if (isBool && op === "not_") return 1 - arg(0);
    if (isBool && op === "and_") return Math.min(arg(0), arg(1));
    if (isBool && op === "or_") return Math.max(arg(0), arg(1));
    return parse(this.known(nest, point)?.[operand]);
  }

  /** The position that a load or the store touches: null if it is masked off, NaN if unknown. */
  position(nest, access, point) {
    const mask = access === nest.store ? access.mask : access.args[0];
    const isOn = mask === null || mask === undefined ? 1 : this.value(nest, mask, point);
    return isOn === 0 ? null : isOn * this.index(nest, access.index.tree, point);
  }

  /** The iterations that make the element of `point`: all of a reduction's, or a scan's so far. */
  *siblings(nest, point) {
    if (nest.isScatter) return yield point;
    const terms = nest.isScan ? numberOf(nest.inner, point) + 1 : countOf(nest.inner);
    const count = Math.min(terms, MAX_WORK);
    for (let k = 0; k < count; k++) yield pointAt(nest.inner, k, { ...point });
  }

  /** The positions read to make one element, for each buffer. */
  reads(nest, point) {
    const loads = nest.steps.filter((step) => step.op === "load");
    const found = new Map(loads.map((load) => [load.buffer, new Set()]));
    for (const sibling of this.siblings(nest, point)) {
      for (const load of loads) found.get(load.buffer).add(this.position(nest, load, sibling));
    }
    found.forEach((positions) => positions.delete(null));
    return found;
  }

  isCutShort(nest) {
    return !nest.isScatter && countOf(nest.inner) > MAX_WORK;
  }

  /** The points at which a nest writes to a position, or null if that cannot be told. */
  writers(nest, position) {
    const at = (point) => this.position(nest, nest.store, point);
    const loops = [...nest.outer, ...nest.inner];
    if (!countOf(loops)) return [];
    if (nest.isScatter) {
      if (countOf(loops) > MAX_WORK) return null;
      const points = Array.from({ length: countOf(loops) }, (_, k) => pointAt(loops, k));
      if (points.some((point) => Number.isNaN(at(point)))) return null;
      return points.filter((point) => at(point) === position).slice(nest.store.mode ? 0 : -1);
    }
    // Any other store is strided, so the loops are a tensor and the point is a place in it.
    const origin = pointAt(loops, 0);
    const moving = nest.isScan ? loops : nest.outer;
    const size = moving.map((loop) => loop[1]);
    const stride = moving.map(([name]) => at({ ...origin, [name]: 1 }) - at(origin));
    const place = coordinatesOf({ size, stride }, position - at(origin));
    const point = {
      ...origin,
      ...Object.fromEntries(moving.map(([name], k) => [name, place[k]])),
    };
    return place.every((i) => i >= 0) && at(point) === position ? [point] : [];
  }

  /** The last of `nests` to write an element, and the point at which it does; if known. */
  maker(nests, position) {
    for (const nest of nests.toReversed()) {
      const points = this.writers(nest, position);
      if (points === null) return null;
      if (points.length) return { nest, point: points.at(-1) };
    }
    return null;
  }

  /** Follow reads back through earlier nests, to the inputs and to the results of ATen calls. */
  sources(nest, point) {
    const search = {
      found: new Map(),
      pending: [[nest, point]],
      seen: new Set(),
      work: 0,
      isWhole: true,
    };
    for (const [reader, at] of search.pending) {
      search.work += reader.isScatter ? 1 : countOf(reader.inner);
      if (search.work > MAX_WORK) return { ...search, isWhole: false };
      for (const [buffer, positions] of this.reads(reader, at)) {
        const makers = this.makersBefore(reader, buffer).reverse();
        for (const position of positions) {
          if (makers.length && this.followBack(search, makers, position)) continue;
          if (!search.found.has(buffer)) search.found.set(buffer, { reader, positions: new Set() });
          search.found.get(buffer).positions.add(position);
        }
      }
    }
    return search;
  }

  makersBefore(reader, buffer) {
    const makers = this.makers.get(buffer) ?? [];
    return makers.filter((maker) => this.order.get(maker) < this.order.get(reader));
  }

  /** Add the iterations that made an element to the search. False if none of `makers` did. */
  followBack(search, makers, position) {
    for (const maker of makers) {
      const points =
        Number.isNaN(position) || search.work > MAX_WORK ? null : this.writers(maker, position);
      search.work += maker.isScatter ? countOf([...maker.outer, ...maker.inner]) : 3;
      search.isWhole &&= points !== null;
      if (points === null) return true;
      const key = `${maker.name} ${position}`;
      if (!search.seen.has(key)) points.forEach((point) => search.pending.push([maker, point]));
      search.seen.add(key);
      // A scatter that accumulates adds to what was there before.
      if (points.length && !(maker.isScatter && maker.store.mode)) return true;
    }
    return false;
  }
}
