// Why two operations are, or are not, in one kernel. This is `debug/why_not.py` over again, so
// that a saved page can answer; a test holds the two to the same words.

export function whyNot(graph, a, b) {
  const [first, second] = [a.task, b.task].sort((x, y) => x - y).map((k) => graph.tasks[k]);
  if (first === second && first.isKernel)
    return { rule: "", reason: `both are in kernel ${first.name}` };
  const call = [first, second].find((task) => !task.isKernel);
  if (call) {
    return {
      rule: "loops only",
      reason: `${call.nest} is a call to ${call.name}, because ${call.reason}`,
    };
  }
  if (!graph.fusion.isOn) return { rule: "fusion option", reason: "fusion is switched off" };
  const isTheirs = ({ pair }) =>
    [first, second].every((task) => task.knownAs.some((name) => pair.includes(name)));
  const refusal = graph.fusion.decisions.findLast(isTheirs);
  if (refusal) return refusal;
  if (!first.storages.some((name) => second.storages.includes(name))) {
    return { rule: "candidates", reason: `${first.nest} and ${second.nest} share no memory` };
  }
  return { rule: "candidates", reason: "too many other users of their buffer lie between them" };
}
