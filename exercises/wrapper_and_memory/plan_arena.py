"""One arena for everything

Handing buffers on works only between equal sizes. A planner can do better by allocating one long
tensor, an *arena*, and giving every buffer a slice of it. minductor's pool is one. Plan your own.

You are given a tuple `(name, size, first, last)` for each buffer, in order of `first`. It is alive
from task `first` to task `last`, both included. Return a dict that gives each name an `offset`, so
that the buffer is `arena[offset : offset + size]`. Buffers that are alive during the same task must
not overlap.

No arena can be shorter than the most that is alive at once. Finding the shortest is a hard problem,
but a good rule of thumb comes close. On the check's programs, come within 10% of that bound.
"""


def plan_arena(buffers: list[tuple[str, int, int, int]]) -> dict[str, int]:
    # BEGIN SOLUTION
    offsets, placed = {}, []
    for name, size, first, last in sorted(buffers, key=lambda buffer: -buffer[1]):
        offset = 0
        for start, stop, other_first, other_last in sorted(placed):
            if first <= other_last and other_first <= last and start < offset + size:
                offset = max(offset, stop)
        offsets[name] = offset
        placed.append((offset, offset + size, first, last))
    return offsets
    # END SOLUTION


# END OF CELL


def end_to_end(buffers):
    return {name: sum(b[1] for b in buffers[:k]) for k, (name, *_) in enumerate(buffers)}


def in_order_of_birth(buffers):
    taken = {}
    for name, size, first, last in buffers:
        offset = 0
        for start, stop, other_last in sorted(taken.values()):
            if first <= other_last and start < offset + size:
                offset = max(offset, stop)
        taken[name] = offset, offset + size, last
    return {name: start for name, (start, _, _) in taken.items()}


ANSWER = plan_arena
LEVEL = "challenge"
HINTS = [
    "Place one buffer at a time, at the lowest offset where it misses every buffer that is already "
    "placed and whose lifetime meets its own.",
    "To find that offset, start at 0 and go through those buffers from the lowest up. Whenever one "
    "is in the way, move to its end.",
    "The order matters. Small buffers that are placed first leave holes that large ones cannot "
    "use, and unlike an allocator you know the future.",
]
WRONG = [
    (end_to_end, "It is safe, but needs"),
    (in_order_of_birth, "It is safe, but needs"),
    (lambda buffers: plan_arena([(n, s, f, last - 1) for n, s, f, last in buffers]), "overlap"),
    (lambda buffers: {}, "needs an offset"),
]
