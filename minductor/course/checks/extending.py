"""This module checks the exercises on extending the compiler.

Its custom operators stand for a library's, which the compiler cannot see inside. A call to one is a
*fallback* until the learner's extension says how to compute it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from ...compile_fx import backend
from ...debug.isolation import compiled_afresh
from ...options import Options
from ...trace import Trace
from ..authorship import watched
from ..checking import compare, describe, exercise, fail, require, require_close, samples

# The names that a trace may give to a matrix product that is left to ATen.
PRODUCTS = {"aten.mm"} | {f"aten.mm.{overload}" for overload in torch.ops.aten.mm.overloads()}


@torch.library.custom_op("minductor_exercises::soft_cap", mutates_args=())
def _soft_cap(x: Tensor, limit: float, approximate: bool = False) -> Tensor:
    if limit == 0:
        return x.clone()
    if approximate:
        return x.clamp(-limit, limit)
    return (2 * x / limit).sigmoid().mul(2).sub(1).mul(limit)


@torch.library.custom_op("minductor_exercises::windows", mutates_args=())
def _windows(x: Tensor, starts: Tensor, width: int) -> Tensor:
    places = starts[:, None] + torch.arange(width)
    if places.min() < 0 or places.max() > x.shape[1] - 1:
        raise IndexError("a window reaches outside its row")
    below = x.gather(1, places.floor().long())
    above = x.gather(1, places.ceil().long())
    return torch.lerp(below, above, (places % 1).to(x.dtype))


_soft_cap.register_fake(lambda x, limit, approximate=False: torch.empty_like(x))
_windows.register_fake(lambda x, starts, width: x.new_empty(x.shape[0], width))


def _require_one_kernel(trace: Trace, case: str) -> None:
    (graph,) = trace.graphs
    require(not graph.fallbacks, f"The values are right, but it still falls back {case}.\n{graph}")
    require(len(graph.kernels) == 1, f"It should fuse into one kernel {case}.\n{graph}")


@exercise()
def make_it_fuse(answer: Callable[..., Any]) -> str:
    def scores(x: Tensor, limit: float, approximate: bool) -> Tensor:
        return _soft_cap(x * 3, limit, approximate) + 1

    decompositions = {torch.ops.minductor_exercises.soft_cap: watched(answer)}
    options = {"decompositions": decompositions, "target": "interpreter"}
    for limit, approximate in [(2.5, False), (0.0, False), (2.5, True)]:
        x = torch.tensor([-4.0, -0.5, 0.0, 1.0, 100.0])
        (trace,) = compare(scores, [(x, limit, approximate)], options=options)
        if not approximate:
            _require_one_kernel(trace, f"with a limit of {limit}")
    return "It fuses where the formula is known, and is left to the library where it is not."


class _Routine:
    """The library's `relu(a @ b)`, which counts its calls and objects to what it cannot take."""

    calls = 0

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        require(a.dtype == torch.float32, f"The routine was given {describe(a)}.")
        is_finite = a.isfinite().all() and b.isfinite().all()
        require(is_finite, "The routine was given a value that is not finite.")
        self.calls += 1
        return (a @ b).clamp(min=0)


@exercise()
def swap_a_subgraph(answer: Callable[..., Any]) -> str:
    answer = watched(answer)
    routine = _Routine()

    def your_pass(graph: fx.Graph) -> None:
        answer(graph, routine)

    def layers(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return ((x.relu() @ first).relu() @ second).relu() + 1

    def shared(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
        product = x @ first
        return (product.relu() + product) @ second

    options: dict[str, Any] = {"post_grad_passes": [your_pass], "target": "interpreter"}
    arguments = samples((2, 3), (3, 4), (4, 2))
    (graph,) = compare(layers, [arguments], options=options)[0].graphs
    require(
        routine.calls == 2,
        f"The graph had two products with a relu after them, but the routine ran {routine.calls} "
        f"times.\n{graph.stages['simplified']}",
    )
    left = [fallback for fallback in graph.fallbacks if fallback.operator in PRODUCTS]
    require(not left, f"ATen still computes a product.\n{graph.stages['simplified']}")

    doubles = [tensor.double() for tensor in arguments]
    for function, case, why in [
        (layers, doubles, "is float64"),
        (shared, arguments, "has another user"),
    ]:
        (graph,) = compare(function, [case], options=options)[0].graphs
        require(
            all(fallback.operator in PRODUCTS for fallback in graph.fallbacks),
            f"A product that {why} should be left alone.\n{graph.stages['simplified']}",
        )

    # Call one graph again with other values, which a check made while compiling would not see.
    with compiled_afresh(layers, backend, Options(**options), dynamic=False) as compiled:
        for place, value in [(0, 1.0), (0, torch.nan), (1, torch.inf), (0, 2.0)]:
            routine.calls = 0
            case = [tensor.clone() for tensor in arguments]
            case[place][0, 0] = value
            require_close(compiled(*case), layers(*case), inputs=case)
        require(routine.calls == 2, "Once the values are finite again, the routine should run.")
    return "The dtype and the users were checked once, and the values on every call."


@exercise()
def checked_lowering(answer: Callable[..., Any]) -> str:
    def function(x: Tensor, starts: Tensor) -> Tensor:
        return _windows(x * 2, starts, 3) + 1

    lowerings = {torch.ops.minductor_exercises.windows: watched(answer)}
    options: dict[str, Any] = {"lowerings": lowerings, "target": "interpreter"}
    (x,) = samples((2, 5))
    starts = torch.tensor([0, 2])
    for case, dynamic in [((x, starts), False), ((x, starts.int()), True)]:
        (trace,) = compare(function, [case], options=options, dynamic=dynamic)
        _require_one_kernel(trace, f"on {describe(case)}")
    # The library interpolates when a start is a fraction, so the lowering should decline this.
    compare(function, [(x, torch.tensor([0.5, 1.25]))], options=options)

    with compiled_afresh(function, backend, Options(**options), dynamic=False) as compiled:
        for bad in ([0, 3], [-1, 0], [5, 0]):
            try:
                compiled(x, torch.tensor(bad))
            except IndexError:
                continue
            fail(f"With rows of 5, a width of 3 and starts of {bad}, it should raise IndexError.")
    return "It fuses with both neighbours, declines while compiling, and checks as it runs."
