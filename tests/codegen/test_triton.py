"""What is particular to the Triton target. Tests that take `target` cover its operators."""

import contextlib
import re

import pytest
import torch
import torch.nn.functional as F
from support import check, exercising, kernels, run_python
from torch import randn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import minductor
from minductor.compile_fx import compile_graph
from minductor.frontend.decompositions import decomposition_table
from minductor.frontend.graphs import FxGraph
from minductor.graph_trace import GraphTrace
from minductor.ir.dtypes import HALVES

triton = pytest.importorskip("triton")
aten = torch.ops.aten


def only_kernel(function, *args, **settings):
    with exercising("triton"):
        (kernel,) = kernels(check(function, *args, target="triton", **settings))
    return kernel


def test_every_stage_of_tritons_compiler_without_a_gpu():
    kernel = only_kernel(lambda x, b: F.gelu(x + b).softmax(-1), randn(9, 300), randn(300))
    assert kernel.signature == {
        "in_x": "*fp32",
        "in_b": "*fp32",
        kernel.plan.writes[0].name: "*fp32",
    }
    assert kernel.constexprs == {"XBLOCK": 2, "RBLOCK": 512}
    nvidia, amd = kernel.asm("cuda:90"), kernel.asm("hip:gfx942")
    assert "tt.reduce" in nvidia["ttir"]
    assert "#ttg.blocked" in nvidia["ttgir"]
    assert f"@{kernel.name}" in nvidia["llir"]
    assert ".target sm_90" in nvidia["ptx"]
    assert "gfx942" in amd["amdgcn"]


@pytest.mark.parametrize("target", ["host", "cuda", "cuda:sm90", "cuda:9", "metal:1", None])
def test_a_bad_asm_target_lists_the_backends(target):
    with pytest.raises(ValueError, match=r"like 'cuda:90'.*'nvidia'"):
        only_kernel(torch.neg, randn(5)).asm(target)


@pytest.mark.parametrize("size", [(1024,), (512, 1024)])
def test_contiguous_loads_are_128_bits_wide(size):
    ptx = only_kernel(lambda x, b: (x + b).relu(), randn(size), randn(1024)).asm("cuda:90")["ptx"]
    assert set(re.findall(r"(?:ld|st)\.global\S*", ptx)) == {"ld.global.v4.b32", "st.global.v4.b32"}


def test_every_scalar_op_compiles_for_both_vendors():
    def everything(x):
        unary = """exp expm1 exp2 log log1p log2 log10 sqrt sin cos tan asin acos atan sinh cosh
            tanh asinh atanh erf erfc lgamma trunc round floor ceil abs"""
        binary = "pow fmod atan2 hypot nextafter copysign maximum div"
        terms = [getattr(torch, name)(x) for name in unary.split()] + [(x + 1).acosh()]
        return sum(terms + [getattr(torch, name)(x, 1 - x) for name in binary.split()])

    for dtype in (torch.float32, torch.float64):
        trace = check(everything, torch.rand(40, dtype=dtype), target="triton")
        for kernel in kernels(trace):
            assert kernel.asm("cuda:90")["cubin"]
            assert kernel.asm("hip:gfx942")["hsaco"]


def test_short_rows_persist_and_long_ones_loop():
    softmax = lambda x: x.softmax(-1)
    assert "for " not in only_kernel(softmax, randn(5, 1000)).source
    assert only_kernel(softmax, randn(5, 2500)).source.count("for start in") == 3
    assert only_kernel(softmax, randn(5, 70), dynamic=True).source.count("for start in") == 3


def test_a_barrier_comes_only_between_passes_that_share_a_tensor():
    source = only_kernel(lambda x: x.softmax(-1), randn(5, 2500)).source
    writing, reading = source.split("tl.debug_barrier()")
    assert "tl.store(row" in writing
    assert "tl.load(row" in reading


def test_a_barrier_comes_before_an_operand_is_overwritten():
    function = lambda x, w: (y := x @ w) - y.amax(-1, keepdim=True)
    source = only_kernel(function, randn(5, 3), randn(3, 2500), left_to_aten={"mm"}).source
    assert re.search(r"row_max.*\n *tl.debug_barrier\(\)\n *for start in", source)


def test_columns_get_a_wide_block():
    assert only_kernel(lambda x: x.softmax(0), randn(100, 70)).constexprs["XBLOCK"] >= 32


def test_transposes_get_square_tiles():
    kernel = only_kernel(lambda a, b: a + b.mT, randn(2, 130, 170), randn(2, 170, 130))
    assert kernel.constexprs == {"XBLOCK": 32, "YBLOCK": 32}


def test_scatters_are_atomic_where_they_can_be():
    args = randn(7, 3), torch.randint(7, (50,)), randn(50, 3)
    add = lambda x, i, source: x.index_add_(0, i, source)

    def last_source():
        with exercising("triton"):
            return kernels(check(add, *args, target="triton"))[-1].source

    assert "tl.atomic_add" in last_source()
    torch.use_deterministic_algorithms(True)
    try:
        assert "tl.atomic_add" not in last_source()
    finally:
        torch.use_deterministic_algorithms(False)


def test_indices_are_64_bits_only_where_they_must_be():
    wide = "tl.program_id(0).to(tl.int64)"
    assert wide not in only_kernel(torch.neg, randn(99)).source
    assert wide in only_kernel(torch.neg, randn(99), dynamic=True).source
    assert wide in only_kernel(lambda x: x + torch.arange(0, 2**33, 2**30), torch.arange(8)).source
    trace, _ = compile_for_fake_gpu(torch.neg, ((2**31 + 5,), "cuda"))
    assert wide in trace.kernels[0].source


def test_a_transformer_forward_and_backward():
    block = torch.nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
    attention = "_scaled_dot_product_flash_attention_for_cpu"
    library = {"mm", "addmm", attention, f"{attention}_backward"}
    with exercising("triton"):
        x = randn(3, 7, 16, requires_grad=True)
        check(lambda x: block(x), x, backward=True, target="triton", left_to_aten=library)


def test_the_interpreter_says_once_that_it_is_slow():
    program = """
        import warnings, torch
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            for f in (lambda x: x.sin(), lambda x: x.cos()):
                torch.compile(f, backend="minductor", options={"target": "triton"})(torch.ones(3))
        print(sum("not for speed" in str(w.message) for w in seen))
    """
    assert run_python(program).strip() == "1"


def test_without_triton_the_source_is_still_shown():
    program = """
        import sys, warnings
        sys.modules["triton"] = None
        import pytest, torch, minductor
        f, x, options = lambda x: x.softmax(0), torch.ones(4), {"target": "triton"}
        assert minductor.explain(f, x).result.tolist() == [0.25] * 4
        with pytest.warns(UserWarning, match="need the triton package"):
            trace = minductor.explain(f, x, options=options)
        with pytest.raises(RuntimeError, match="need the triton package to run"):
            torch.compile(f, backend=minductor, options=options)(x)
        print(trace.graphs[0].kernels[0].source)
    """
    assert "tl.load(" in run_python(program)


def compile_for_fake_gpu(function, *placements, **options):
    """The trace, and a function that calls the wrapper on tensors with a device and no data."""
    mode = FakeTensorMode()
    with mode:
        args = [torch.empty(size, device=device) for size, device in placements]
        table = decomposition_table(minductor.Options())
        graph = make_fx(lambda *xs: tree_leaves(function(*xs)), table)(*args)
    trace = GraphTrace("inference")
    call = compile_graph(FxGraph.of(graph), minductor.Options(**options), trace)

    def run(inner_mode=None):
        with mode, inner_mode or contextlib.nullcontext():
            return call([torch.tensor(2.5) if arg.is_cpu else arg for arg in args])

    return trace, run


@pytest.fixture
def launches(monkeypatch):
    """Stands in for the GPU, and lists what was launched on which device."""
    seen, current = [], []

    @contextlib.contextmanager
    def on_device(device):
        current.append(device)
        yield
        current.pop()

    def run(function, *args, grid, warmup, **settings):
        seen.append({"device": current[-1], "args": args, "grid": grid, **settings})

    monkeypatch.setattr(torch.cuda, "device", on_device)
    monkeypatch.setattr(triton.JITFunction, "run", run)
    return seen


def test_cuda_tensors_choose_triton_and_their_own_device(launches):
    function = lambda x, w: (x @ w).softmax(-1)
    trace, run = compile_for_fake_gpu(function, ((70, 8), "cuda:1"), ((8, 200), "cuda:1"))
    (result,), (launch,), (kernel,) = run(), launches, trace.kernels
    assert (result.shape, str(result.device)) == ((70, 200), "cuda:1")
    assert {str(launch["device"]), *(str(tensor.device) for tensor in launch["args"])} == {"cuda:1"}
    assert (launch["grid"], launch["XBLOCK"], launch["num_warps"]) == ((18,), 4, 4)
    assert [fallback.operator for fallback in trace.fallbacks] == ["aten.mm.default"]
    assert kernel.asm("cuda:90")["cubin"]


def test_a_cpu_scalar_is_passed_by_value(launches):
    trace, run = compile_for_fake_gpu(lambda x, scale: x * scale + 1, ((300,), "cuda"), ((), "cpu"))
    run()
    (launch,), (kernel,) = launches, trace.kernels
    assert launch["args"][-1] == torch.tensor(2.5, dtype=torch.float64).view(torch.int64)
    assert not trace.fallbacks
    assert kernel.asm("cuda:90")["cubin"]


def test_one_graph_may_have_kernels_for_both_devices():
    function = lambda x, step: (x / (step + 1).exp(), step + 1)
    trace, _ = compile_for_fake_gpu(function, ((), "cuda"), ((), "cpu"))
    assert [kernel.plan.device.type for kernel in trace.kernels] == ["cpu", "cuda"]
    assert ["@triton_kernel" in kernel.source for kernel in trace.kernels] == [False, True]
    assert not trace.fallbacks


class Watching(TorchDispatchMode):
    """Lists the operators that run, and lets `alter` change the result of each."""

    def __init__(self, alter=lambda operator, result: result):
        super().__init__()
        self.alter, self.operators = alter, []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.operators.append(operator)
        return self.alter(operator, operator(*args, **(kwargs or {})))


def test_a_checked_launch_copies_nothing_from_the_host(launches, monkeypatch):
    function = lambda x, i: x.gather(0, i.long())
    trace, _ = compile_for_fake_gpu(function, ((9,), "cuda"), ((9,), "cuda"))
    monkeypatch.setattr(FakeTensor, "item", lambda flag: 0)
    with FakeTensorMode(allow_non_fake_inputs=True):
        x = torch.empty(9, device="cuda")
        with Watching() as watching:
            trace.kernels[0].launcher(x, x, x, sizes=[9])
    flag = launches[0]["args"][-1]
    assert (flag.device, flag.dtype) == (x.device, torch.int32)
    assert [op for op in watching.operators if op.namespace == "aten"] == [aten.zeros.default]


ATTENTION = aten._scaled_dot_product_efficient_attention.default


def attention_then_argmax(q):
    """The positions are int64, like the seed, and the sums are as many as the logsumexp."""
    out, *_ = ATTENTION(q, q, q, None, True)
    return out.argmax(), out.sum(-1)


def attention_and_its_gradient(q):
    """Only ATen reads the extra results, as when a checkpoint runs attention again."""
    out, *extras = ATTENTION(q, q, q, None, True)
    wanted = [True, True, True, False]
    backward = aten._scaled_dot_product_efficient_attention_backward
    gradient, *_ = backward(q, q, q, q, None, out, *extras, 0.0, wanted)
    return gradient.argmax()


@pytest.mark.parametrize("function", [attention_then_argmax, attention_and_its_gradient])
def test_attentions_extra_results_need_not_be_as_traced(function, launches):
    def as_on_a_real_gpu(operator, result):
        if operator is not ATTENTION:
            return result
        out, logsumexp, *_ = result
        on_the_cpu = torch.empty((), dtype=torch.int64)
        is_unread = function is attention_then_argmax
        return out, None if is_unread else logsumexp, on_the_cpu, on_the_cpu

    trace, run = compile_for_fake_gpu(function, ((1, 2, 32, 8), "cuda"))
    position, *_ = run(Watching(as_on_a_real_gpu))
    assert position.device.type == "cuda"
    assert len(launches) == len(trace.kernels) > 0


@pytest.mark.parametrize("dtype", [*HALVES, torch.int16, torch.int8, torch.uint8], ids=str)
def test_a_scatter_of_narrow_numbers_adds_atomically(dtype):
    def function(x, places, terms):
        return x.to(dtype).index_add(0, places.long(), terms.to(dtype))

    trace, _ = compile_for_fake_gpu(function, ((3,), "cuda"), ((2000,), "cuda"), ((2000,), "cuda"))
    assert sum("tl.atomic_add" in kernel.source for kernel in trace.kernels) == 1
    assert not any("for " in kernel.source.partition("def ")[2] for kernel in trace.kernels)

    # The same kernels, on CPU tensors. The integers wrap, and the floats would lose terms.
    args = torch.ones(3), torch.randint(3, (2000,)).float(), torch.randint(90, (2000,)).float()
    program = trace.stages["ir"]
    memory = dict(zip(program.inputs.values(), args, strict=True))
    for kernel in trace.kernels:
        for buffer in kernel.plan.writes:
            memory.setdefault(buffer, torch.empty(3, dtype=buffer.dtype))
        size = 2000 if "tl.atomic_add" in kernel.source else 3
        kernel.launcher(*(memory[buffer] for buffer in kernel.plan.buffers), sizes=[size])
        assert kernel.asm("cuda:90")["cubin"]
    exact = args[0].index_add(0, args[1].long(), args[2])
    expected = exact.to(dtype) if dtype in HALVES else function(*args)
    assert torch.equal(memory[program.outputs[0].buffer], expected)
