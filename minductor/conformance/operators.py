"""Finds the ATen operators that a new device still needs, in order to run a small transformer.

A target's kernels do most of a model's work. The rest, such as matrix products, is left to ATen,
PyTorch's own library, and for a new device someone has to write it. So we compile the model and run
it, forward and backward. Each operator that turns out to be missing is noted, and done on the CPU.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from ..codegen.target import Target
from ..compile_fx import capture_graphs, compile_graph
from ..debug.host import HostFallback
from ..debug.isolation import compiled_afresh, run_backward
from ..frontend.capture import CompiledGraph
from ..frontend.graphs import FxGraph
from ..graph_trace import GraphTrace
from ..options import Options
from .running import seeded

BATCH, TOKENS, WIDTH, HEADS, VOCABULARY = 2, 6, 16, 2, 10


class Transformer(torch.nn.Module):
    """An embedding, one block of causal attention and a perceptron, and a loss."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = torch.nn.Embedding(VOCABULARY, WIDTH)
        self.norm = torch.nn.LayerNorm(WIDTH)
        self.project = torch.nn.Linear(WIDTH, 3 * WIDTH)
        self.up = torch.nn.Linear(WIDTH, 4 * WIDTH)
        self.down = torch.nn.Linear(4 * WIDTH, WIDTH)
        self.predict = torch.nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        projected = self.project(self.norm(x)).view(BATCH, TOKENS, 3, HEADS, -1)
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + attended.transpose(1, 2).flatten(2)
        x = x + F.dropout(self.down(F.gelu(self.up(self.norm(x)))), 0.1)
        return F.cross_entropy(self.predict(x).flatten(0, 1), tokens.flatten())


def missing_operators(
    target: str | Target | Mapping[str, str | Target], *, device: str | torch.device
) -> list[str]:
    """Name the ATen operators that `device` lacks, and a small transformer still calls."""
    fallback = HostFallback()

    def backend(module: fx.GraphModule, inputs: Sequence[Any], options: Options) -> Any:
        def compile_one(graph: FxGraph, trace: GraphTrace) -> CompiledGraph:
            return _inside(fallback, compile_graph(graph, options, trace))

        return capture_graphs(module, inputs, options, compile_one, keep_stages=False)

    options = Options(target=target)
    with seeded(), torch.autograd.set_multithreading_enabled(False):
        with torch.device("cpu"):
            model, tokens = Transformer(), torch.randint(VOCABULARY, (BATCH, TOKENS))
        model, tokens = model.float().to(device), tokens.to(device)
        with compiled_afresh(model, backend, options, dynamic=False, fullgraph=True) as compiled:
            run_backward(compiled(tokens))
    return sorted(map(str, fallback.missing))


def _inside(fallback: HostFallback, compiled: CompiledGraph) -> Callable[[list[Any]], Any]:
    """Dynamo compiles nothing inside such a `with` block, so only each graph's run is in one."""

    def run(args: list[Any]) -> Any:
        with fallback:
            return compiled(args)

    return run
