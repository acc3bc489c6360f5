"""The hard cases of `semantics_cases`, on every target."""

import pytest
import semantics_cases
import torch
from support import LOW_THRESHOLDS, fallbacks, kernels, observe, recording

import minductor

CASES = [name.removeprefix("case_") for name in vars(semantics_cases) if name.startswith("case_")]

# Library calls, views of raw memory, and operators whose result's size depends on data.
LEFT_TO_ATEN = {"mm", "convolution", "as_strided", "as_strided_scatter", "view"}
LEFT_TO_ATEN_IF_UNBACKED = {"index", "_assert_scalar", "sym_constrain_range_for_size"}


def build(name):
    torch.manual_seed(0)
    function, args, *rest = getattr(semantics_cases, f"case_{name}")()
    settings = rest[0] if rest else {}
    return function, [args, *settings.get("more_args", [])], settings


def run_case(name, options):
    function, eager_calls, settings = build(name)
    compiled = torch.compile(
        function, backend=minductor, options=options, dynamic=settings.get("dynamic")
    )
    tolerance = {key: settings[key] for key in ("rtol", "atol") if key in settings}
    backward = settings.get("backward", False)
    # A user's `record` traces each graph twice. One target is enough to show that to be harmless.
    record = minductor.record if options.get("target") == "interpreter" else recording
    with record() as trace:
        for eager_args, args in zip(eager_calls, build(name)[1], strict=True):
            if settings.get("raises"):
                with pytest.raises((IndexError, RuntimeError), match="in kernel"):
                    compiled(*args)
            else:
                expected = observe(function, eager_args, backward)
                actual = observe(compiled, args, backward)
                torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)
    assert kernels(trace)
    assert fallbacks(trace) <= LEFT_TO_ATEN | (
        LEFT_TO_ATEN_IF_UNBACKED if "unbacked" in name else set()
    )


@pytest.mark.parametrize("name", CASES)
def test_case(name, target, data_dependent_capture):
    run_case(name, {"target": target})


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "options",
    [LOW_THRESHOLDS, {"inlining": False}, {"fusion": False, "graph_passes": False}],
    ids=["low_thresholds", "no_inlining", "no_fusion"],
)
def test_case_with_other_options(name, options, data_dependent_capture):
    run_case(name, options)
