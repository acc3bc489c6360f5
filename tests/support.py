"""Comparing compiled code with eager."""

import contextlib
import copy
import os
import subprocess
import sys
import textwrap
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves

import minductor

# With these, even tiny tensors reach the threaded, tiled, cascaded and split code.
LOW_THRESHOLDS = {"thread_work": 1, "split_size": 1, "block_size": 3}


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def kernels(trace):
    return [kernel for graph in trace.graphs for kernel in graph.kernels]


def fallbacks(trace):
    """The operators left to ATen, without namespace or overload."""
    names = (f.operator.split(".") for graph in trace.graphs for f in graph.fallbacks)
    return {parts[min(1, len(parts) - 1)] for parts in names}


def reasons(trace, action):
    return [d.reason for graph in trace.graphs for d in graph.decisions if d.action == action]


@contextlib.contextmanager
def recording():
    """`minductor.record`, but with no `aten` stage, which takes a second trace to make."""
    with (
        mock.patch("minductor.compile_fx.trace_undecomposed", return_value=None),
        minductor.record() as trace,
    ):
        yield trace


@contextlib.contextmanager
def exercising(target):
    """Triton's interpreter accepts code that its compiler rejects, so compile every kernel too."""
    if target != "triton":
        yield
        return
    pytest.importorskip("triton")
    with minductor.record() as trace:
        yield
    for kernel in kernels(trace):
        if "@triton_kernel" in kernel.source:
            assert kernel.asm("cuda:90")["cubin"]


def observe(function, args, backward=False):
    """All that a caller can see of a call: results, changed arguments, sharing and gradients."""
    result = function(*args)
    inputs, outputs = tensors(args), tensors(result)
    seen = {
        "results": [t.detach().clone() if torch.is_tensor(t) else t for t in tree_leaves(result)],
        "arguments": [t.detach().clone() for t in inputs],
        "sharing": [
            a.numel() > 0 and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
            for a in outputs
            for b in inputs + outputs
            if a.layout == b.layout == torch.strided
        ],
    }
    roots = [t for t in outputs if t.requires_grad]
    if backward and roots:
        generator = torch.Generator().manual_seed(0)
        weights = [
            torch.randint(1, 4, t.shape, generator=generator, device="cpu").to(t) for t in roots
        ]
        leaves = [t for t in inputs if t.requires_grad]
        seen["gradients"] = torch.autograd.grad(roots, leaves, weights, materialize_grads=True)
    return seen


def check(
    function, *args, left_to_aten=(), dynamic=False, backward=False, tolerance=None, **options
):
    """Assert that generated kernels ran and agreed with eager, and return the trace."""
    torch._dynamo.reset()
    compiled = torch.compile(
        function, backend=minductor, options=options, dynamic=dynamic, fullgraph=True
    )
    expected = observe(function, copy.deepcopy(args), backward)
    with recording() as trace:
        actual = observe(compiled, copy.deepcopy(args), backward)
    torch.testing.assert_close(actual, expected, equal_nan=True, rtol=tolerance, atol=tolerance)
    assert kernels(trace)
    assert fallbacks(trace) == set(left_to_aten)
    return trace


def check_calls(function, *calls, left_to_aten=(), dynamic=None, backward=False, **options):
    """The same for one compiled function that is called with each tuple of arguments in turn."""
    torch._dynamo.reset()
    compiled = torch.compile(
        function, backend=minductor, options=options, dynamic=dynamic, fullgraph=True
    )
    with recording() as trace:
        for args in calls:
            expected = observe(function, copy.deepcopy(args), backward)
            actual = observe(compiled, copy.deepcopy(args), backward)
            torch.testing.assert_close(actual, expected, equal_nan=True)
    assert kernels(trace)
    assert fallbacks(trace) == set(left_to_aten)
    return trace


def whole(*size, dtype=torch.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return torch.randint(-5, 6, size).to(dtype)


def run_python(source, *args, **environment):
    """Run a program in a process of its own, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, args)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
