"""The tools work on the example's device. It lasts as long as its process, so it has its own."""

import importlib
from pathlib import Path

import pytest
from support import run_python

EXAMPLES = Path(__file__).parents[2] / "examples"

START = f"""
    import sys, torch, minductor
    sys.path.insert(0, {str(EXAMPLES)!r})
    import cpp_target, python_device
    from minductor.conformance import check_target, missing_operators
    from minductor.extend import Instruction, elementwise, ops

    aten = torch.ops.aten
"""


@pytest.fixture(autouse=True)
def compiler(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    if importlib.import_module("toolchain").find_compiler() is None:
        pytest.skip("there is no C++ compiler")


def test_find_divergence_names_the_stage_and_the_node():
    program = """
    def step(x, total):
        return total.add_(x[1:].exp().sum(0))

    def find(**options):
        x, total = torch.ones(4, 3).to("toy"), torch.zeros(2, 3).to("toy")[1]
        found = minductor.find_divergence(step, x, total, options=options)
        assert 5 < total.cpu()[0] < 9  # the call adds 3 * e or 3 * 2, and the search adds nothing
        return found and (found.stage, found.origin.operator)

    assert find() is None
    assert find(decompositions={aten.exp: torch.exp2}) == ("decomposed", "aten.exp.default")
    wrong = lambda x: elementwise(ops.exp2, x)
    assert find(lowerings={aten.exp: wrong}) == ("ir", "aten.exp.default")
    cpp_target.SPELLINGS["exp"] = "std::exp2({0})"
    print(*find())
    """
    assert run_python(START + program).split() == ["code", "aten.exp.default"]


@pytest.mark.slow
def test_the_missing_operators_are_just_what_a_transformer_needs():
    program = """
    from minductor.conformance.operators import Transformer

    with_no_kernels = missing_operators("interpreter", device="toy")
    assert len(with_no_kernels) > 20 and "aten.exp.default" in with_no_kernels
    print(missing_operators("auto", device="toy"))

    addmm = python_device.library_call(aten.addmm.out)
    python_device.library.impl(aten.addmm.out, addmm, "PrivateUse1")
    print(missing_operators("auto", device="toy"))
    model, tokens = Transformer().to("toy"), torch.randint(10, (2, 6)).to("toy")
    loss = torch.compile(model, backend=minductor)(tokens)
    gradients = torch.autograd.grad(loss, list(model.parameters()), torch.ones(()).to("toy"))
    assert all(gradient.cpu().abs().sum() > 0 for gradient in gradients)
    """
    assert run_python(START + program).splitlines() == ["['aten.addmm.out']", "[]"]


@pytest.mark.slow
def test_it_can_have_its_own_allocator_and_a_real_instruction():
    program = """
    class Fuller(python_device.ToyTarget):
        native_instructions = (Instruction("fma", lambda a, b, c: a * b + c),)  # C++'s `std::fma`
        allocations = 0

        def allocate_buffer(self, size, stride, dtype, device):
            self.allocations += 1
            like = torch.empty_strided(size, stride, dtype=dtype, device="meta")
            return python_device.allocate(like)

    target = Fuller()
    report = check_target(target, device="toy", only=["instructions", "backward/lookup"])
    assert target.allocations
    print(*(result.status for result in report.results))
    """
    assert run_python(START + program).split() == ["passed", "passed"]
