"""How the time and memory of minductor's own stages grow with the size of a graph.

Each program is traced once. Graph passes, lowering, scheduling and code generation are then timed
together, and run again to find their peak of Python memory. Dynamo, AOTAutograd and LLVM are not
counted.
"""

import time
import tracemalloc

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

from minductor import Options
from minductor.codegen.cpu import NumbaTarget
from minductor.codegen.wrapper import generate
from minductor.frontend.decompositions import decomposition_table
from minductor.frontend.graphs import FxGraph
from minductor.frontend.passes import run_passes
from minductor.lowering.graph import lower
from minductor.scheduler.schedule import schedule


def chain(operators):
    def program(x):
        for k in range(operators // 2):
            x = (x * (1 + 1 / (k + 2))).cos()
        return x

    return program, [torch.randn(8, 40)]


def diamonds(operators):
    def program(x):
        for _ in range(operators // 2):
            x = x + x.sin()
        return x

    return program, [torch.randn(8, 40)]


def views(operators):
    def program(x):
        x = x + 1
        for k in range(operators // 3):
            x = x.t().reshape(-1, (6, 10, 15)[k % 3])
        return x + 1

    return program, [torch.randn(6, 5)]


def updates(tensors):
    def program(*xs):
        total = sum(x.sum() for x in xs)
        return [x * 0.9 + total for x in xs]

    return program, list(torch.randn(tensors, 20).clone().unbind())


def cat(tensors):
    return lambda *xs: torch.cat([x * 2 for x in xs]), [torch.randn(2, 9) for _ in range(tensors)]


def transformer(layers):
    block = torch.nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu", batch_first=True)
    names, weights = zip(*block.state_dict().items(), strict=True)

    def program(x, *all_weights):
        for start in range(0, len(all_weights), len(names)):
            own = dict(zip(names, all_weights[start:], strict=False))
            x = torch.func.functional_call(block, own, x)
        return x

    return program, [torch.randn(2, 9, 32), *(w.clone() for w in weights * layers)]


PROGRAMS = {
    chain: (500, 5000),
    diamonds: (500, 5000),
    views: (500, 5000),
    updates: (100, 1000),
    cat: (100, 1000),
    transformer: (3, 30),
}


def traced(make, size):
    program, args = make(size)
    table = decomposition_table(Options())
    functional = torch.func.functionalize(lambda *xs: tree_leaves(program(*xs)))
    return FxGraph.of(make_fx(functional, table, tracing_mode="fake")(*args))


def own_stages(graph):
    options, target = Options(), NumbaTarget()
    program = lower(run_passes(graph, options, []), options, target.supports)
    return generate(schedule(program, target.workers, []), target, "inference")


def main():
    own_stages(traced(transformer, 1))  # imports and caches
    print("| Program | Size | Kernels | Seconds | Peak MiB |\n|---|--:|--:|--:|--:|")
    for make, sizes in PROGRAMS.items():
        for size in sizes:
            graph = traced(make, size)
            start = time.process_time()
            count = len(own_stages(graph).kernels)
            seconds = time.process_time() - start
            tracemalloc.start()
            own_stages(graph)
            peak = tracemalloc.get_traced_memory()[1] / 2**20
            tracemalloc.stop()
            print(
                f"| {make.__name__} | {size} | {count} | {seconds:.2f} | {peak:.1f} |", flush=True
            )


if __name__ == "__main__":
    main()
