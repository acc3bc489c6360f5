"""The memory that a strided tensor covers."""

import pytest
import torch

from minductor.runtime.tensors import elements_spanned, example


@pytest.mark.parametrize(
    ("size", "stride", "count"),
    [
        ((2, 3), (10, 1), 13),
        ((3, 2), (1, 3), 6),
        ((5, 2), (0, 1), 2),
        ((), (), 1),
        ((4, 0), (9, 1), 0),
    ],
)
def test_elements_spanned_is_what_torch_allocates(size, stride, count):
    allocated = torch.empty_strided(size, stride, dtype=torch.uint8).untyped_storage().nbytes()
    assert elements_spanned(size, stride) == allocated == count
    made = example(size, stride, torch.float32, "cpu")
    assert (made.shape, made.stride()) == (size, stride)
