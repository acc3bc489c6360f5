import os

import pytest
import torch
from hypothesis import HealthCheck, settings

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
    os.environ["MINDUCTOR_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def fresh_state():
    torch.set_num_threads(2)
    torch.manual_seed(0)
    torch._dynamo.reset()


@pytest.fixture(params=["numba", "interpreter"])
def target(request):
    return request.param


@pytest.fixture
def data_dependent_capture():
    """Without this, Dynamo breaks the graph wherever a size or a number comes from data."""
    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        yield
