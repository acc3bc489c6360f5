// What came from what. Each line of Python and each FX node is a number, with a list of parents.

export class Lineage {
  constructor(parents) {
    this.parents = parents;
    this.children = parents.map(() => []);
    parents.forEach((list, child) => list.forEach((parent) => this.children[parent].push(child)));
  }

  /** `nodes`, all that they came from, and all that they became; but not their siblings. */
  related(nodes) {
    return new Set([...reachable(nodes, this.parents), ...reachable(nodes, this.children)]);
  }
}

function reachable(start, edges) {
  const found = new Set(start);
  for (const node of found) edges[node].forEach((next) => found.add(next));
  return found;
}

export const nodesOf = (line) => [...(line.nodes ?? []), ...(line.within ?? [])];

/** "lit" if a line does the work of a `related` node; "near" if it surrounds that work. */
export function lightOf(line, related) {
  const isRelated = (node) => related.has(node);
  return line.nodes?.some(isRelated) ? "lit" : line.within?.some(isRelated) ? "near" : "";
}

/** The positions of the lines that answer a selection best: the lit ones, or else the near ones. */
export function hitsIn(lines, related) {
  const lights = lines.map((line) => lightOf(line, related));
  const best = lights.includes("lit") ? "lit" : "near";
  return lights.flatMap((light, position) => (light === best ? [position] : []));
}
