"""Inductor's options do the matching thing, or say what to use. And the `partition_fn` option."""

import fnmatch
import sys

import pytest
import torch
from functorch.compile import default_partition
from support import check, kernels
from torch import randn

import minductor
from minductor import Options, inductor_options
from minductor.options import parse_options


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"max_autotune": True}, {"contractions": "autotune"}),
        ({"max-autotune": True, "max_autotune_gemm": True}, {"contractions": "autotune"}),
        ({"max_autotune": False, "contractions": "aten"}, {"contractions": "aten"}),
        ({"allow_buffer_reuse": False}, {"buffer_reuse": False}),
        ({"pattern_matcher": False, "fusion": False}, {"graph_passes": False, "fusion": False}),
        ({"split_reductions": False}, {"split_size": sys.maxsize}),
        ({"epilogue_fusion": True, "triton.cudagraphs": False, "trace.enabled": False}, {}),
        ({"pre_grad_custom_pass": len}, {"pre_grad_passes": [len]}),
        ({"post_grad_custom_post_pass": None, "custom_partitioner_fn": None}, {}),
        ({"custom_partitioner_fn": len}, {"partition_fn": len}),
        (
            {
                "post_grad_custom_post_pass": [min, max],
                "post_grad_custom_pre_pass": abs,
                "post_grad_passes": (len,),
            },
            {"post_grad_passes": [len, abs, min, max]},
        ),
    ],
)
def test_a_key_does_the_matching_thing(theirs, ours):
    given = dict(theirs)
    assert parse_options(given) == Options(**ours) and given == theirs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"triton.cudagraphs": True}, "triton.cudagraphs=True is for Inductor.* no CUDA graphs"),
        ({"epilogue_fusion": False}, "contractions='aten'"),
        ({"shape_padding": True}, "never pads"),
        ({"freezing": True}, "never made constants"),
        ({"trace.enabled": True}, "minductor.explain"),
        ({"trace.graph_diagram": True}, "minductor.explain"),
        ({"cpp_wrapper": True}, "book/shipping.md"),
        ({"fx_graph_cache": True}, "book/shipping.md"),
        ({"fx_graph_cache": False}, "book/shipping.md"),
        ({"max_autotune_gemm_backends": "TRITON"}, "Use contractions="),
        ({"guard_filter_fn": len}, "to torch.compile"),
        ({"max_autotune": "yes"}, "max_autotune must be True or False"),
        ({"max_autotune": True, "contractions": "aten"}, "'autotune', but that is 'aten'"),
        ({"post_grad_custom_post_pass": 3}, "must be a list of functions"),
        ({"max_autotuen": True}, "unknown option 'max_autotuen'"),
        ({"plan_passes": len}, "plan_passes must be a list of functions"),
        ({"partition_fn": "default"}, "partition_fn must be a function"),
    ],
)
def test_a_key_says_what_to_use(options, message):
    with pytest.raises(minductor.OptionError, match=message):
        minductor.explain(torch.sin, randn(3), options=options)


def test_every_key_is_one_of_inductors_and_none_of_ours():
    theirs = {*torch._inductor.list_options(), "guard_filter_fn", "force_disable_caches"}
    patterns = [*inductor_options.SWITCHES, *inductor_options.PASSES]
    for keys, _, _ in inductor_options.FIXED:
        patterns += keys.split()
    assert [pattern for pattern in patterns if not fnmatch.filter(theirs, pattern)] == []
    assert not any(fnmatch.filter(vars(Options()), pattern) for pattern in patterns)


def test_through_torch_compile():
    def for_sines(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
            node.target = torch.ops.aten.cos.default

    filtered = []

    def keep_all(guards):
        filtered.append(guards)
        return [True] * len(guards)

    x = randn(4)
    options = {"post_grad_custom_post_pass": for_sines, "guard_filter_fn": keep_all}
    compiled = torch.compile(lambda x: x.sin(), backend=minductor, options=options)
    torch.testing.assert_close(compiled(x), x.cos())
    assert filtered


def cosines(x):
    return x.cos().cos().cos()


def test_a_partition_function_decides_what_is_saved():
    x = randn(8, requires_grad=True)
    usual = check(cosines, x, backward=True)
    saving = check(cosines, x, backward=True, partition_fn=default_partition)
    assert [len(k.plan.writes) for k in kernels(usual)] == [1, 1]
    assert [len(k.plan.writes) for k in kernels(saving)] == [3, 1]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda forward, backward: forward, "must return two GraphModules"),
        (lambda forward, backward: (forward.graph, backward.graph), "must return two GraphModules"),
        (lambda forward, backward: (backward, forward), "its forward graph must take"),
        (lambda forward, backward: 1 // 0, "ZeroDivisionError"),
    ],
)
def test_a_bad_partition_function_is_named(result, message):
    def my_cut(*args, **kwargs):
        return result(*default_partition(*args, **kwargs))

    with pytest.raises(minductor.CompileError, match=f"function my_cut failed.*{message}"):
        minductor.explain(torch.exp, randn(8, requires_grad=True), options={"partition_fn": my_cut})
