import collections
import gc
import importlib.util
import os
import re
import sys
import types
import unittest

# Tests share the cores, and a thread that spins while it waits would take them from another.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import operator_outcomes
import pytest
import torch
from operator_outcomes import expect_outcome, pytest_terminal_summary  # noqa: F401
from support import exercising

from minductor.codegen import targets

# The CUDA tests need only pytest, since a machine with a GPU may have no way to install more.
if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")
if not importlib.util.find_spec("expecttest"):
    # PyTorch's operator database imports it for the base of a class that no test here uses.
    sys.modules["expecttest"] = types.ModuleType("expecttest")
    sys.modules["expecttest"].TestCase = unittest.TestCase


def pytest_addoption(parser):
    operator_outcomes.pytest_addoption(parser)
    parser.addoption(
        "--rehearse",
        action="store_true",
        help="run the CUDA tests that take `device` on CPU tensors, in Triton's interpreter",
    )


def pytest_ignore_collect(collection_path, config):
    """If `-m` asks for CUDA tests alone, pass over the files that have none.

    pytest would import each of them to learn that, and some need Jupyter or a browser.
    """
    only_cuda = re.fullmatch(r"cuda( and (not )?\w+)*", config.getoption("markexpr"))
    is_test_file = collection_path.match("test_*.py")
    if only_cuda and is_test_file and "mark.cuda" not in collection_path.read_text("utf-8"):
        return True
    return None  # False would overrule `--ignore`


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache, and each one compiles its own graphs."""
    for name in ("MINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp("cache"))
    os.environ["MINDUCTOR_GRAPH_CACHE"] = "0"


@pytest.fixture(scope="session", autouse=True)
def settled_eager():
    """Make the first call of each of MKL's math functions on one thread.

    If several threads race to make it, eager can be off by 1e-4 (pytorch/pytorch#188792).
    """
    names = "acos asin atan cos erf erfc erfinv exp log log10 log2 sin sqrt tan tanh trunc"
    for name in names.split():
        for dtype in (torch.float32, torch.float64):
            getattr(torch, name)(torch.full([1], 0.5, dtype=dtype))


@pytest.hookimpl(tryfirst=True)  # before `-m` looks at the marks
def pytest_collection_modifyitems(items):
    """Mark as slow all but one in `n` of the cases of a test that is marked `sampled(n)`.

    The choice moves along by one in each group of `n`, or it could always fall on the same target.
    """
    seen = collections.Counter()
    for item in items:
        if mark := item.get_closest_marker("sampled"):
            (n,) = mark.args
            group, place = divmod(seen[item.function], n)
            seen[item.function] += 1
            if place != group % n:
                item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk PyTorch's operator database


def pytest_runtest_setup(item):
    is_rehearsed = item.config.getoption("rehearse") and "device" in item.fixturenames
    if item.get_closest_marker("cuda") and not (is_rehearsed or torch.cuda.is_available()):
        pytest.skip("there is no GPU")
    # Not in a fixture, because a module's own fixtures would run first, in the last test's state.
    torch.set_num_threads(2)
    torch.manual_seed(0)
    torch._dynamo.reset()


@pytest.fixture(params=["numba", "interpreter", "triton"])
def target(request):
    with exercising(request.param):
        yield request.param


@pytest.fixture
def device(request, monkeypatch):
    """The device of a CUDA test. In a rehearsal it is the CPU, whose kernels go to Triton too."""
    if not request.config.getoption("rehearse"):
        yield "cuda"
        return
    monkeypatch.setitem(targets.BY_DEVICE, "cpu", targets.BY_DEVICE["cuda"])
    with exercising("triton"):
        yield "cpu"


@pytest.fixture
def data_dependent_capture():
    """Without this, Dynamo breaks the graph wherever a size or a number comes from data."""
    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        yield
