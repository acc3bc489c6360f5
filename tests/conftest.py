import collections
import gc
import os

# Tests share the cores, and a thread that spins while it waits would take them from another.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
import torch
from hypothesis import HealthCheck, settings
from operator_outcomes import expect_outcome, pytest_addoption, pytest_terminal_summary  # noqa: F401
from support import exercising

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's kernel cache."""
    for name in ("MINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp("cache"))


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
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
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
def data_dependent_capture():
    """Without this, Dynamo breaks the graph wherever a size or a number comes from data."""
    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        yield
