"""How the time and memory of minductor's own stages grow with the size of a graph.

Each program is traced once. Graph passes, lowering, scheduling and code generation are then timed
together, and run again to find their peak of Python memory. Dynamo, AOTAutograd and LLVM are not
counted.

With `--first-result`, the whole of a first call is timed instead, and split between PyTorch's
tracing, our own stages, and Numba with LLVM.
"""

import argparse
import gc
import os
import tempfile
import time
import tracemalloc
from unittest import mock

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

import minductor
from minductor import Options, compile_fx
from minductor.codegen.cpu import NumbaTarget
from minductor.codegen.module import Module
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


def outputs(count):
    def program(x):
        shared = x.exp()
        return [shared * (k + 2) for k in range(count)]

    return program, [torch.randn(8, 40)]


def transposed_outputs(count):
    return lambda x: [(x * (k + 2)).t().contiguous() for k in range(count)], [torch.randn(8, 40)]


def reduced_outputs(count):
    return lambda x: [(x * (k + 2)).sum(1) for k in range(count)], [torch.randn(8, 40)]


def branches(count):
    def program(x, weight):
        shared = x.exp()
        return [(shared * (k + 2)) @ weight + shared for k in range(count)]

    return program, [torch.randn(8, 8), torch.randn(8, 8)]


def mutations(tensors):
    def program(gradient, *xs):
        total = gradient.sum()
        for x in xs:
            x.mul_(total).add_(gradient)
        return total

    return program, [torch.randn(20) for _ in range(1 + tensors)]


def adamw(tensors):
    """Each line of the update is done for every tensor before the next, as with `foreach=True`."""

    def program(step, *state):
        weights, gradients, means, squares = (state[k::4] for k in range(4))
        for weight in weights:
            weight.mul_(1 - 1e-5)
        for mean, gradient in zip(means, gradients, strict=True):
            mean.lerp_(gradient, 0.1)
        for square, gradient in zip(squares, gradients, strict=True):
            square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
        scales = [(square / (1 - 0.999**step)).sqrt() + 1e-8 for square in squares]
        for weight, mean, scale in zip(weights, means, scales, strict=True):
            weight.addcdiv_(mean / (1 - 0.9**step), scale, value=-1e-3)
        return step + 1

    sizes = [(2 + k % 7, 3 + k % 5) for k in range(tensors)]
    return program, [torch.ones(()), *(torch.rand(size) for size in sizes for _ in range(4))]


def dimensions(count):
    def program(x, y):
        return x.permute(*reversed(range(count))) + y

    return program, [torch.randn([2] * count), torch.randn([2] * count)]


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
    outputs: (100, 1000),
    transposed_outputs: (100, 1000),
    reduced_outputs: (100, 1000),
    branches: (100, 1000),
    mutations: (100, 1000),
    adamw: (30, 300),
    dimensions: (12, 24),
    transformer: (3, 30),
}


def optimizer(tensors, foreach=False):
    weights = [torch.nn.Parameter(torch.randn(2 + k % 7, 3 + k % 5)) for k in range(tensors)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    return torch.optim.AdamW(weights, foreach=foreach).step, []


def foreach_optimizer(tensors):
    return optimizer(tensors, foreach=True)


FIRST_RESULTS = {
    chain: (480, 4800),
    outputs: (30, 300),
    mutations: (90, 900),
    dimensions: (12, 24),
    optimizer: (30, 300),
    foreach_optimizer: (30, 300),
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


def timed(function, seconds):
    """`function`, which now adds the time of each call to the list `seconds`."""

    def call(*args):
        start = time.process_time()
        result = function(*args)
        seconds.append(time.process_time() - start)
        return result

    return call


def first_result(make, size):
    """The seconds that go to PyTorch, to our stages, and to compiling kernels."""
    program, args = make(size)
    whole, backend, kernels = [], [], []
    torch._dynamo.reset()
    # One full collection takes half a second, and would be charged to whichever stage it fell in.
    gc.collect()
    gc.disable()
    with (
        tempfile.TemporaryDirectory() as empty_cache,
        mock.patch.dict(os.environ, MINDUCTOR_CACHE_DIR=empty_cache),
        mock.patch.dict("minductor.runtime.launcher._addresses", clear=True),
        mock.patch.object(compile_fx, "compile_graph", timed(compile_fx.compile_graph, backend)),
        mock.patch.object(Module, "load", timed(Module.load, kernels)),
    ):
        timed(torch.compile(program, backend=minductor, dynamic=False), whole)(*args)
    gc.enable()
    return sum(whole) - sum(backend), sum(backend) - sum(kernels), sum(kernels)


def report_first_results():
    first_result(chain, 2)  # imports and caches
    print("| Program | Size | PyTorch | Our stages | Numba and LLVM |\n|---|--:|--:|--:|--:|")
    for make, sizes in FIRST_RESULTS.items():
        for size in sizes:
            seconds = " | ".join(f"{part:.2f}" for part in first_result(make, size))
            print(f"| {make.__name__} | {size} | {seconds} |", flush=True)


def report_own_stages():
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-result", action="store_true")
    if parser.parse_args().first_result:
        report_first_results()
    else:
        report_own_stages()


if __name__ == "__main__":
    main()
