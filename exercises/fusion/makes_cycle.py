"""A legality test

Write the scheduler's test for cycles. `after` maps the name of each node to the set of nodes that
directly depend on it, and has no cycle as it stands. `first` comes before `second` in the program.
Return whether merging those two into one node would make a cycle.

For example, let `after` be `{"op0": {"op1", "op2"}, "op1": {"op2"}, "op2": set()}`. Merging `"op0"`
with `"op2"` makes a cycle, and merging `"op0"` with `"op1"` does not.

The check puts your function in the place of the scheduler's own test, and compiles some programs.
Do not change `after`.
"""


def makes_cycle(after: dict[str, set[str]], first: str, second: str) -> bool:
    # BEGIN SOLUTION
    reached, pending = set(), list(after[first] - {second})
    while pending:
        node = pending.pop()
        if node not in reached:
            reached.add(node)
            pending += after[node]
    return second in reached
    # END SOLUTION


# END OF CELL


def is_reachable(after, first, second):
    return any(node == second or is_reachable(after, node, second) for node in after[first])


def by_one_node(after, first, second):
    return any(second in after[node] for node in after[first])


def has_other_users(after, first, second):
    return bool(after[first] - {second})


def only_beside_an_arrow(after, first, second):
    return second in after[first] and makes_cycle(after, first, second)


ANSWER = makes_cycle
LEVEL = "core"
HINTS = [
    "An arrow straight from `first` to `second` is harmless: it ends up inside the kernel. What "
    "about a path that leaves the pair and comes back?",
    "Start from the nodes in `after[first]`, leaving out `second`, and follow arrows as far as "
    "they go. There is a cycle if you reach `second`.",
]
WRONG = [
    (is_reachable, "sees a cycle"),
    (by_one_node, "misses the cycle"),
    (has_other_users, "sees a cycle"),
    (only_beside_an_arrow, "misses the cycle"),
    (lambda after, first, second: None, "True or False"),
]
