"""Chooses the function that cuts a training graph into its forward and its backward graph.

AOTAutograd traces one *joint* graph, which computes the results and then the gradients. A value of
the first half that the second needs must either be *saved*, which takes memory, or be computed
again. A *partition function* decides which. Inductor's is `partition_fn`, in `compile_fx.py`.
"""

from collections.abc import Callable
from typing import Any

from torch import fx

from ..errors import blame
from ..options import Options
from ..torch_internals.aot import min_cut_rematerialization_partition
from .graphs import operator_name


def partitioner(options: Options) -> Callable[..., Any]:
    """The user's `partition_fn` with a check of what it returns, or else PyTorch's best."""
    users = options.partition_fn
    if users is None:
        # Fused kernels recompute cheap values faster than they could load saved ones.
        return min_cut_rematerialization_partition

    def checked(joint: fx.GraphModule, inputs: Any, **settings: Any) -> Any:
        primals = _input_names(joint)[: len(inputs[0])]  # the inputs that are not gradients
        with blame(f"the partition function {operator_name(users)}"):
            match users(joint, inputs, **settings):
                case fx.GraphModule() as forward, fx.GraphModule() as backward:
                    # Kernels trust their inputs, and would read past the end of the wrong one.
                    if _input_names(forward)[: len(primals)] != primals:
                        raise ValueError(f"its forward graph must take {primals}, in that order")
                    return forward, backward
            raise TypeError("it must return two GraphModules: the forward and the backward graph")

    return checked


def _input_names(module: fx.GraphModule) -> list[str]:
    return [node.name for node in module.graph.find_nodes(op="placeholder")]
