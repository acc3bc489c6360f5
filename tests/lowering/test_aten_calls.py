"""What is known of a call to ATen comes from which operator it is, and not from its name."""

import pytest
import torch
import torch.nn.functional as F
from support import check, reasons
from torch.nn.attention.flex_attention import flex_attention

from minductor.ir.program import ExternKernel

kept = []


@torch.library.custom_op("aten_calls::my_attention", mutates_args=())
def my_attention(x: torch.Tensor) -> torch.Tensor:
    kept.append(x)
    return x + 1


my_attention.register_fake(torch.empty_like)


def calls_in(trace):
    tasks = trace.graphs[0].stages["schedule"].tasks
    return [task for task in tasks if isinstance(task, ExternKernel)]


def test_an_operator_may_keep_its_operand_whatever_it_is_called():
    def function(x):
        y = my_attention(x * 2)
        return y + y.t()  # which needs a new buffer, of just the size of `x * 2`

    x = torch.randn(8, 8)
    kept.clear()
    trace = check(function, x, left_to_aten={"my_attention"})
    assert len(kept) == 2 and all(torch.equal(operand, x * 2) for operand in kept)
    assert reasons(trace, "fallback") == ["it has no lowering"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("attend", "left_to_aten", "is_library"),
    [
        (F.scaled_dot_product_attention, {"_scaled_dot_product_flash_attention_for_cpu"}, True),
        (flex_attention, {"flex_attention"}, False),
    ],
)
def test_only_a_library_kernel_is_known_to_keep_nothing(attend, left_to_aten, is_library):
    q = torch.randn(1, 2, 8, 16)
    function = lambda q: attend(q * 2, q, q) + 1
    trace = check(function, q, left_to_aten=left_to_aten, contractions="aten")
    call = calls_in(trace)[-1]
    assert call.may_keep_operands is not is_library
