"""`flex_attention` is one kernel that never holds all its scores, or else says why not."""

import math

import pytest
import torch
from support import check, check_calls, fallbacks, kernels, reasons, run_python
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)

import minductor
from minductor.extend import FusionPolicy, Target, elementwise, get_target, ops
from minductor.ir.symbols import hint
from minductor.torch_internals.flex import FLEX_ATTENTION

pytestmark = [
    pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile"),
    pytest.mark.filterwarnings("ignore:return_lse is deprecated"),
    pytest.mark.filterwarnings("error:flex_attention is not one kernel"),
]

QUERIES, KEYS = 53, 61  # more than a block of queries, and than any width but the widest


def operands(
    batch=2, heads=4, queries=QUERIES, keys=KEYS, width=8, *, dtype=torch.float32, **of_keys
):
    size = of_keys.get("key_batch", batch), of_keys.get("key_heads", heads), keys
    query = torch.randn(batch, heads, queries, width)
    key, value = torch.randn(*size, width), torch.randn(*size, of_keys.get("value_width", width))
    return query.to(dtype), key.to(dtype), value.to(dtype)


def assert_one_kernel(trace):
    (kernel,) = kernels(trace)
    assert kernel.plan.kind == "attention"
    for buffer in (*kernel.plan.writes, *kernel.plan.locals):
        assert not {QUERIES, KEYS} <= set(map(hint, buffer.layout.size))


def relative(score, b, h, i, j):
    return score + (i - j) * 0.1 * (h - b)


def masked_and_biased(q, k, v, lengths, slopes):
    def is_seen(b, h, i, j):
        return (j < lengths[b]) & (j <= i + 3)

    mask = create_block_mask(is_seen, q.size(0), None, q.size(2), k.size(2), device="cpu")
    bias = lambda s, b, h, i, j: s + slopes[h] * (j - i)
    aux = AuxRequest(lse=True)
    out, aux = flex_attention(q, k * 0.5, v, bias, mask, enable_gqa=True, return_aux=aux)
    return out.transpose(1, 2) * 2, aux.lse


def test_mods_that_read_tensors_with_grouped_heads_and_rows_that_see_no_key():
    args = *operands(key_heads=2, value_width=12), torch.tensor([0, 20]), torch.rand(4)
    out, lse = masked_and_biased(*args)
    assert (out[0] == 0).all() and lse[0].isneginf().all() and lse[1].isfinite().all()
    trace = check(masked_and_biased, *args)
    assert_one_kernel(trace)
    assert reasons(trace, "generate") == [
        "ATen has no kernel for it, and would hold all its scores"
    ]
    assert not trace.graphs[0].stages["code"].objects  # so the module can run by itself


@pytest.mark.slow
def test_one_graph_serves_other_sizes_and_other_captured_floats():
    def attend(q, k, v, cap, table):
        capped = lambda s, b, h, i, j: cap * torch.tanh(s / cap) + table[0, h] + table[b][h]
        return flex_attention(q, k, v, capped, return_lse=True)

    table = torch.randn(9, 4)
    calls = (*operands(), 2.5, table), (*operands(3, queries=7, keys=130), 0.5, table)
    trace = check_calls(attend, *calls, dynamic=True, left_to_aten={"_local_scalar_dense"})
    assert_one_kernel(trace)


SHAPES = {
    "one query": {"queries": 1, "key_heads": 1},
    "one head": {"batch": 1, "heads": 1},
    "shared keys": {"key_batch": 1},
    "wide heads": {"heads": 1, "width": 300, "value_width": 260},
    "float64": {"dtype": torch.float64},
    "float16": {"dtype": torch.float16},
    "bfloat16": {"dtype": torch.bfloat16},
}


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", SHAPES)
def test_other_operands(name):
    q, k, v = operands(**SHAPES[name])
    mask = create_block_mask(lambda b, h, i, j: i <= j, len(q), None, q.size(2), KEYS, device="cpu")
    attend = lambda q, k, v: flex_attention(q, k, v, relative, mask, scale=0.1, enable_gqa=True)
    # Eager also rounds each weight to 16 bits, so it is a few of their last places away.
    tolerance = 2 * torch.finfo(q.dtype).eps if q.itemsize == 2 else None
    assert_one_kernel(check(attend, q, k, v, tolerance=tolerance))


def test_mods_get_the_dtypes_that_they_do_in_eager():
    """They are traced with int32, in which this hash overflows, and with a bfloat16 score."""
    hashed = lambda s, b, h, i, j: (s + 1000) - 1000 + (i * 1000003 * j * 1000003) % 7
    attend = lambda q, k, v: flex_attention(q, k, v, hashed, return_lse=True)[1::-1]
    args = operands(dtype=torch.bfloat16)
    trace = minductor.explain(attend, *args, options={"target": "interpreter"})
    assert_one_kernel(trace)
    torch.testing.assert_close(trace.result[0], attend(*args)[0], rtol=0, atol=1e-4)


def test_a_block_mask_means_its_mask_mod_and_not_its_blocks():
    no_blocks = torch.zeros(1, 1, 1, dtype=torch.int32), torch.zeros(1, 1, 1, 1, dtype=torch.int32)
    mask = BlockMask.from_kv_blocks(
        *no_blocks, mask_mod=lambda b, h, i, j: j % 2 == 0, seq_lengths=(QUERIES, KEYS)
    )
    attend = lambda q, k, v: flex_attention(q, k, v, block_mask=mask)
    assert attend(*operands()).abs().min() > 0
    assert_one_kernel(check(attend, *operands(), target="interpreter"))


def test_infinite_scores_and_each_rows_largest():
    """The function refuses to return `max_scores` on the CPU, but its operator has them."""
    blocks = create_block_mask(lambda b, h, i, j: j >= 0, 1, 1, QUERIES, KEYS, device="cpu")
    bias = torch.zeros(QUERIES, KEYS)
    bias[0], bias[1, 5], bias[2, 5] = -math.inf, math.inf, math.nan
    biased = lambda s, b, h, i, j: s + bias[i, j]
    attend = lambda q, k, v: FLEX_ATTENTION(q, k, v, biased, blocks.as_tuple(), 0.5, {})
    assert_one_kernel(check(attend, *operands(), target="interpreter"))


def test_a_bad_index_in_a_mod_raises():
    table = torch.randn(KEYS - 1)
    attend = lambda q, k, v: flex_attention(q, k, v, lambda s, b, h, i, j: s + table[j])
    with pytest.raises(IndexError, match="index out of range in kernel"):
        minductor.explain(attend, *operands(), options={"target": "interpreter"})


@pytest.mark.slow
def test_layers_with_products_round_them_are_a_kernel_each():
    def layers(x, weight):
        for _ in range(2):
            q, k, v = (x @ weight).view(2, QUERIES, 3, 4, 8).permute(2, 0, 3, 1, 4)
            bias = q @ k[:, :, :5].mT  # a product that is not the attention's own
            out = flex_attention(q, k, v, lambda s, b, h, i, j: s + bias[b, h, i, j % 5])  # noqa: B023
            x = x + out.transpose(1, 2).flatten(2)
        return x

    args = torch.randn(2, QUERIES, 32), torch.randn(32, 96) / 16
    trace = check(layers, *args, target="interpreter", contractions="generated")
    assert [kernel.plan.kind for kernel in kernels(trace)].count("attention") == 2


def test_the_tools_see_a_users_lowering_inside_a_mod():
    attend = lambda q, k, v: flex_attention(q, k, v, lambda s, b, h, i, j: s.tanh() + ids[j])
    ids, options = torch.arange(KEYS) % 3, {"target": "interpreter"}
    assert minductor.find_divergence(attend, *operands(), options=options) is None
    options["lowerings"] = {torch.ops.aten.tanh: lambda x: elementwise(ops.sin, x)}
    found = minductor.find_divergence(attend, *operands(), options=options)
    assert (found.stage, found.origin.operator) == ("ir", "flex_attention")


class Plain(Target):
    def emit(self, plan, options):
        return get_target("interpreter").emit(plan, options)


TABLE = torch.randn(KEYS, 100) / 10
UNFUSED = {
    "cannot make an attention one kernel": (relative, {}, {"target": Plain()}),
    "needs loops of its own": (lambda s, b, h, i, j: s + (TABLE[i] * TABLE[j]).sum(), {}, {}),
    "option is 'aten'": (relative, {}, {"contractions": "aten"}),
    "calls aten.special_bessel_j0": (lambda s, b, h, i, j: torch.special.bessel_j0(s), {}, {}),
    "ignores the score": (lambda s, b, h, i, j: TABLE[i, j], {}, {}),
    "1 wide": (relative, {"value_width": 1}, {}),
}


@pytest.mark.sampled(3)
@pytest.mark.parametrize("reason", UNFUSED)
def test_otherwise_it_warns_and_the_trace_says_why(reason):
    mod, sizes, options = UNFUSED[reason]
    attend = lambda q, k, v: flex_attention(q, k, v, mod) + 1
    options = {"target": "interpreter", **options}
    with pytest.warns(UserWarning, match=f"all its scores will be in memory.*{reason}"):
        trace = check(attend, *operands(**sizes), left_to_aten={"flex_attention"}, **options)
    (recorded,) = reasons(trace, "fallback")
    assert reason in recorded


def test_it_warns_if_the_scheduler_keeps_its_parts_apart():
    apart = FusionPolicy(forbid=[("op0", "op5")])  # the two products
    with pytest.warns(UserWarning, match="in memory at once.*the fusion policy forbids it"):
        check(flex_attention, *operands(), target="interpreter", fusion_policy=apart)


@pytest.mark.slow
def test_in_training_only_the_forward_pass_is_fused():
    attend = lambda q, k, v, bias: flex_attention(q, k, v, lambda s, b, h, i, j: s + bias[j])
    args = *operands(), torch.randn(KEYS, requires_grad=True)
    left = {"sort", "flex_attention_backward"}
    with pytest.warns(UserWarning, match="flex_attention_backward is not one kernel.*gradients"):
        trace = check(attend, *args, backward=True, left_to_aten=left, tolerance=1e-4)
    assert "attention" in [kernel.plan.kind for kernel in trace.graphs[0].kernels]
    assert "flex_attention" not in fallbacks(trace)


@pytest.mark.slow
def test_a_gibibyte_of_scores_takes_little_memory():
    pytest.importorskip("resource")
    program = """
        import resource, sys, torch, minductor
        from torch.nn.attention.flex_attention import flex_attention

        def peak():
            unit = 1 if sys.platform == "darwin" else 1024
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

        causal = lambda s, b, h, i, j: torch.where(i >= j, s, -torch.inf)
        attend = torch.compile(flex_attention, backend=minductor, dynamic=True)
        attend(*torch.randn(3, 1, 1, 100, 16), causal)
        before = peak()
        q, k, v = torch.randn(3, 1, 1, 16384, 16)
        expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        torch.testing.assert_close(attend(q, k, v, causal), expected)
        print(peak() - before)
    """
    assert int(run_python(program)) < 200 * 2**20
