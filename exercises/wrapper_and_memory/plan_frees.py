"""Place the `del` statements

Decide when the wrapper lets go of each buffer. `tasks` has a pair `(reads, writes)` of lists of
names for each kernel or ATen call, in order, and `outputs` names what the graph returns. Return,
for each task, a list of the names to delete straight after it.

Delete every buffer, inputs included, exactly once and as early as is safe. Do not delete an output.
For example, with `outputs = ["c"]`, the tasks `[(["a"], ["b"]), (["a", "b"], ["c"])]` give
`[[], ["a", "b"]]`. The order within a list does not matter.
"""


def plan_frees(tasks: list[tuple[list[str], list[str]]], outputs: list[str]) -> list[list[str]]:
    # BEGIN SOLUTION
    needed, frees = set(outputs), []
    for reads, writes in reversed(tasks):
        frees.append(sorted({*reads, *writes} - needed))
        needed.update(reads, writes)
    return frees[::-1]
    # END SOLUTION


# END OF CELL


def all_at_the_end(tasks, outputs):
    names = [name for names in plan_frees(tasks, outputs) for name in names]
    return [*([] for _ in tasks[1:]), names]


ANSWER = plan_frees
LEVEL = "warm-up"
HINTS = [
    "Go through the tasks backwards, and keep the set of names that are still to be needed. What "
    "is in that set before you start?",
    "An ATen call can have a result that nothing reads. Its last use is the task that writes it.",
]
WRONG = [
    (lambda tasks, outputs: [reads for reads, _ in tasks], "but it is used again"),
    (lambda tasks, outputs: plan_frees(tasks, []), "which is an output"),
    (lambda tasks, outputs: plan_frees([(r, []) for r, _ in tasks], outputs), "never frees"),
    (all_at_the_end, "later than it could"),
]
