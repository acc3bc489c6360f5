"""PyTorch's own operator database (OpInfo), with eager as the oracle.

`make test` takes a sample: a different slice of the operators for each configuration.
`make test-all` takes every operator in every configuration. Each must be right, and must also come
to the outcome that `operator_outcomes.txt` pins for it.
"""

import copy
import re
from dataclasses import dataclass, field

import operator_outcomes
import pytest
import torch
from support import LOW_THRESHOLDS, exercising, fallbacks, kernels, recording, tensors
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import minductor

# Results that PyTorch leaves unspecified, or that read outside the tensor that was passed.
UNSPECIFIED = re.compile(r"^(new_)?empty|^resize_|partial_views|^jiterator|^sparse|_sparse")
OPERATORS = {op.full_name: op for op in op_db if not UNSPECIFIED.search(op.full_name)}
TOLERANCE = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float64: 1e-7}
SAMPLED_EVERY = 101


@dataclass
class Configuration:
    dtype: torch.dtype = torch.float32
    samples: int = 1
    backward: bool = False
    dynamic: bool = False
    noncontiguous: bool = False
    device: str = "cpu"
    options: dict = field(default_factory=dict)


CONFIGURATIONS = {
    "float32": Configuration(samples=3),
    "interpreter": Configuration(samples=3, options={"target": "interpreter"}),
    "triton": Configuration(options={"target": "triton"}),
    "triton_backward": Configuration(backward=True, options={"target": "triton", **LOW_THRESHOLDS}),
    "low_thresholds": Configuration(options=LOW_THRESHOLDS),
    "prims": Configuration(backward=True, options={"operator_set": "prims"}),
    "backward": Configuration(backward=True),
    "dynamic": Configuration(dynamic=True),
    "noncontiguous": Configuration(noncontiguous=True),
    **{
        name: Configuration(getattr(torch, name))
        for name in ("int64", "uint8", "bool", "bfloat16", "float16", "float64")
    },
}


class SeesRandomness(TorchDispatchMode):
    random = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in func.name():
            self.random = True
        return func(*args, **(kwargs or {}))


def evaluate(function, sample, backward):
    def twin(t):
        return copy.deepcopy(t.detach()).requires_grad_(t.requires_grad)

    args, kwargs = tree_map_only(torch.Tensor, twin, ((sample.input, *sample.args), sample.kwargs))
    results = tree_leaves(function(*args, **kwargs))
    outputs, inputs = (
        [t for t in tensors(x) if t.requires_grad] for x in (results, (args, kwargs))
    )
    if backward and outputs and inputs:
        seeded = torch.Generator().manual_seed(0)
        weights = [torch.randn(t.shape, generator=seeded).to(t) for t in outputs]
        results += torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)
    return [r for r in results if isinstance(r, torch.Tensor | int | float | complex)]


def compare(op, sample, how, backend=minductor):
    """Check one sample and return its trace, or None if eager refuses it."""

    def function(*args, **kwargs):
        return op.op(*args, **kwargs)

    try:
        sample = sample.noncontiguous() if how.noncontiguous else sample
        with SeesRandomness() as seen:
            evaluate(function, sample, how.backward)
        expected = evaluate(function, sample, how.backward)
    except Exception:
        return None
    torch._dynamo.reset()
    options = how.options if backend is minductor else None
    compiled = torch.compile(function, backend=backend, options=options, dynamic=how.dynamic)
    with recording() as trace:
        actual = evaluate(compiled, sample, how.backward)
    if seen.random:
        actual, expected = tree_map_only(torch.Tensor, torch.zeros_like, (actual, expected))
    for a, e in zip(actual, expected, strict=True):
        is_exact = torch.is_tensor(e) and not (e.is_floating_point() or e.is_complex())
        bound = 0 if is_exact else TOLERANCE.get(how.dtype, 2e-4)
        torch.testing.assert_close(a, e, rtol=bound, atol=bound, equal_nan=True)
    return trace


def samples(op, how):
    """The largest first, so that one sample says something; the rest spread over the list."""
    found = list(op.sample_inputs(how.device, how.dtype, requires_grad=how.backward))
    found.sort(key=lambda sample: -sum(t.numel() for t in tensors(sample.input)))
    return found[:: max(1, len(found) // how.samples)][: how.samples]


def cases():
    for offset, (label, how) in enumerate(CONFIGURATIONS.items()):
        for position, (name, op) in enumerate(OPERATORS.items()):
            if how.dtype in op.supported_dtypes("cpu") and (
                op.supports_autograd or not how.backward
            ):
                marks = [pytest.mark.slow] if (position + 3 * offset) % SAMPLED_EVERY else []
                yield pytest.param(name, label, id=f"{label}-{name}", marks=marks)


def outcome_of(op, how):
    traces = []
    for sample in samples(op, how):
        try:
            with exercising(how.options.get("target")):
                traces.append(compare(op, sample, how))
        except Exception:
            try:
                compare(op, sample, how, backend="aot_eager")
            except Exception:
                return operator_outcomes.EXCUSED
            raise
    traces = [trace for trace in traces if trace is not None]
    if not traces:
        return operator_outcomes.REFUSED
    if not any(trace.graphs for trace in traces):
        return operator_outcomes.NOT_CAPTURED
    if any(map(fallbacks, traces)):
        return operator_outcomes.WITH_ATEN
    return operator_outcomes.GENERATED


@pytest.mark.filterwarnings("ignore", "error:minductor is running a graph in eager")
@pytest.mark.parametrize(("name", "label"), list(cases()))
def test_operator(name, label, expect_outcome):
    outcome = outcome_of(OPERATORS[name], CONFIGURATIONS[label])
    expect_outcome(name, label, outcome)
    if outcome == operator_outcomes.EXCUSED:
        pytest.xfail("PyTorch's front end gets this wrong with no compiler behind it")
    if outcome == operator_outcomes.REFUSED:
        pytest.skip("eager refuses the samples")


# One or more from each family that must be generated, and not merely right.
GENERATED = """
    add clamp pow remainder nn.functional.gelu diagonal unfold flip roll sum amax argmin var
    logsumexp gather index_select index_add scatter_add scatter_reduce.mean cat slice_scatter
    nn.functional.pad.constant nn.functional.pad.reflect nn.functional.max_pool2d
    nn.functional.avg_pool2d nn.functional.adaptive_avg_pool2d nn.functional.interpolate.nearest
    nn.functional.interpolate.bilinear nn.functional.layer_norm nn.functional.group_norm
    nn.functional.batch_norm nn.functional.cross_entropy nn.functional.mse_loss
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", GENERATED.split())
@pytest.mark.sampled(3)
def test_forward_and_backward_need_no_fallback(name, target):
    op = copy.copy(OPERATORS[name])
    plain = op.op
    op.op = lambda *args, **kwargs: plain(*args, **kwargs) * 2  # a view alone needs no kernel
    how = Configuration(backward=op.supports_autograd, options={"target": target})
    trace = compare(op, samples(op, how)[0], how)
    assert kernels(trace)
    assert not fallbacks(trace)
