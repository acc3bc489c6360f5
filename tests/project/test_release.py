"""What people wrote or saved with the first release still works, unchanged.

release_1/ holds that release's own files. Never edit them, and never take a name out of the lists
below: if something moves, leave its old name in place.
"""

import ast
import dataclasses
import inspect
import pkgutil
import runpy
import tarfile
from pathlib import Path

import pytest
import released_programs
import torch
from course.test_exercises import id_of, verdict_on_solution
from course.test_notebooks import has_picture, read, run

import minductor
from minductor.course.listing import Listing
from project.test_examples import EXAMPLES, run_script
from project.test_structure import PUBLIC_NAMES

RELEASE = Path(__file__).parents[1] / "release_1"
GENERATED = sorted(RELEASE.glob("generated/*.py"))
with tarfile.open(RELEASE / "course.tar.gz") as archive:
    FILES = [Path(name) for name in archive.getnames()]
NOTEBOOKS = [path for path in FILES if path.suffix == ".ipynb"]
EXERCISES = [path for path in FILES if path.match("exercises/*/*.py")]

# What the notebooks and exercises import, or reach through a module or a class. The public names
# are in test_structure.py.
USED_BY_THE_COURSE = {
    "minductor.codegen.cpu": "NumbaTarget",
    "minductor.codegen.cpu.emitter": "NumbaPrinter",
    "minductor.codegen.gpu.blocks": "Style in_blocks",
    "minductor.codegen.wrapper": "WrapperWriter",
    "minductor.compile_fx": "compile_graph",
    "minductor.course.exercises": "check",
    "minductor.course.figures.capture": "draw_calls",
    "minductor.course.figures.cpu_code": "draw_errors draw_roofline main_loop",
    "minductor.course.figures.decomposition": "draw_errors draw_partitions",
    "minductor.course.figures.extending": "draw_calls",
    "minductor.course.figures.gpu_code": "draw_blocks",
    "minductor.course.figures.graph_passes": "draw_removed",
    "minductor.course.figures.real_inductor": "draw_map",
    "minductor.course.figures.real_models": "draw_amdahl draw_losses",
    "minductor.course.figures.wrapper_and_memory": "draw_lifetimes",
    "minductor.course.figures.your_own_backend": "draw_ways_in",
    "minductor.course.files": "examples_directory",
    "minductor.course.listing": "show",
    "minductor.course.pictures": "BLUE GREY ORANGE draw_bars draw_graph draw_grids",
    "minductor.course.timing": "milliseconds",
    "minductor.course.traffic": "bytes_moved",
    "minductor.debug.divergence.kernels": "check_loops",
    "minductor.extend": """
        KernelCode.calling LoopNest.of Pointwise.create Reduction.create View.create ops.SCALAR_OPS
        ops.cost ops.load
    """,
    "minductor.frontend": "decompositions passes rules",
    "minductor.frontend.graphs": "FxGraph FxGraph.of",
    "minductor.ir.bounds": "bounds",
    "minductor.ir.layout": "Buffer Layout Layout.dense",
    "minductor.ir.printer": "operator_names",
    "minductor.ir.program": "ComputedBuffer",
    "minductor.ir.simplify": """
        flatten simplify simplifying simplifying.reset simplifying.set unflatten
    """,
    "minductor.ir.symbols": "SizeVar SizeVar.create loop_vars",
    "minductor.ir.values": "in_order",
    "minductor.lowering": "views",
    "minductor.lowering.graph": "GraphLowering",
    "minductor.lowering.views": "flip",
    "minductor.runtime": "cache",
    "minductor.runtime.cache": "directory",
    "minductor.runtime.gpu.launcher": "triton_kernel",
    "minductor.runtime.intrinsics": "reduce_sum scratch",
    "minductor.runtime.launcher": "kernel pointer",
    "minductor.runtime.tensors": "conform empty_cpu",
    "minductor.runtime.vector_math": "exp",
    "minductor.scheduler": "legality",
    "minductor.scheduler.dependencies": "DependencyGraph",
    "minductor.scheduler.fusion": "can_fuse candidates",
    "minductor.scheduler.legality": "align check_same_elements",
    "minductor.scheduler.overwriting": "can_overwrite",
    # Chapter 12 uses today's examples if the learner's copy lacks any of their files.
    "cpp_target": "CppPrinter.function STORES",
    "hand_off": "describe",
    "toolchain": "NO_COMPILER find_compiler",
    # An instructor's nbgrader_config.py.
    "minductor.course.autograding": "ExecuteAndCheck.check_timeout configure",
}

# What the notebooks pass to `show`. Each must stay a function or a class that has source.
SHOWN = {
    "minductor": "backend",
    "minductor.codegen.cpu": "NumbaTarget.optimise",
    "minductor.codegen.cpu.emitter": "NumbaPrinter.steps",
    "minductor.codegen.gpu.blocks": "Style",
    "minductor.codegen.wrapper": "WrapperWriter.call_body",
    "minductor.compile_fx": "compile_graph",
    "minductor.debug.divergence.kernels": "check_loops",
    "minductor.extend": """
        FusionPolicy.worth_fusing Target TensorBox._element TensorBox.realize_if_costly
    """,
    "minductor.frontend.decompositions": "mean",
    "minductor.frontend.passes": "common_subexpressions remove_dead_code simplify",
    "minductor.frontend.rules": "plus_zero",
    "minductor.ir.bounds": "bounds",
    "minductor.lowering.graph": "GraphLowering.call",
    "minductor.lowering.views": "flip",
    "minductor.runtime.cache": "_environment key",
    "minductor.runtime.intrinsics": "reduce_sum",
    "minductor.runtime.vector_math": "exp",
    "minductor.scheduler.fusion": "can_fuse",
    "minductor.scheduler.legality": "check_same_elements",
    "minductor.scheduler.overwriting": "can_overwrite",
    "cpp_target": "CppPrinter.body CppPrinter.steps CppTarget",
    "hand_off": "Engine hand_off",
}

# All that the release's code generators could write into a module, not only what those in
# release_1/ use.
USED_BY_GENERATED_MODULES = {
    "minductor.runtime.faults": "BAD_INDEX OUT_OF_MEMORY ZERO_DIVISION",
    "minductor.runtime.gpu": "helpers",
    "minductor.runtime.gpu.helpers": """
        BAD_INDEX ZERO_DIVISION float_from_bits float_to_int floordiv maximum minimum mod
        round_to_bfloat16 round_to_float16 row_max row_min row_prod row_sum
    """,
    "minductor.runtime.gpu.launcher": "triton_kernel",
    "minductor.runtime.intrinsics": """
        allocate bitcast ceil copysign fabs flag float_to_int floor from_bfloat16 from_float16
        is_null load_if maximum minimum negate reduce_max reduce_min reduce_prod reduce_sum release
        rint scratch sqrt to_bfloat16 to_float16 trunc where wrapping_add wrapping_mul wrapping_sub
    """,
    "minductor.runtime.launcher": "kernel pointer scalar_kernel",
    "minductor.runtime.library_math": """
        acos acosh asin asinh atan atan2 atanh cosh erfc exp2 hypot lgamma log10 log2 nextafter
        power sinh tan
    """,
    "minductor.runtime.tensors": "conform empty_cpu example expect reinterpret",
    "minductor.runtime.vector_math": "cos erf exp expm1 fmod log log1p sin tanh",
}


def pairs(*tables):
    return {(module, name) for t in tables for module in t for name in t[module].split()}


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    """A folder with the released notebooks/, examples/ and exercises/."""
    folder = tmp_path_factory.mktemp("release_1")
    with tarfile.open(RELEASE / "course.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        archive.extractall(folder)
    return folder


@pytest.fixture
def find(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)

    def find(module, name):
        """As `from module import a` and then `a.b`, for the name "a.b"."""
        if module.startswith("minductor.runtime.gpu"):
            pytest.importorskip("triton")
        __import__(module, fromlist=[name.partition(".")[0]])
        return pkgutil.resolve_name(f"{module}:{name}")

    return find


# Names.


@pytest.mark.parametrize(
    ("module", "name"), sorted(pairs(USED_BY_THE_COURSE, USED_BY_GENERATED_MODULES))
)
def test_a_released_name_is_still_there(module, name, find):
    assert find(module, name) is not None


@pytest.mark.parametrize(("module", "name"), sorted(pairs(SHOWN)))
def test_what_a_notebook_shows_can_still_be_shown(module, name, find):
    assert Listing.of(find(module, name)).source


def test_the_released_files_are_all_there():
    assert (len(NOTEBOOKS), len(EXERCISES), len(GENERATED)) == (14, 41, 8)


def test_the_lists_have_all_that_the_released_files_import_and_show(course):
    sources = [path.read_text("utf-8") for path in [*course.rglob("*.py"), *GENERATED]]
    for path in NOTEBOOKS:
        cells = read(course / path).cells
        sources += [cell.source for cell in cells if cell.cell_type == "code"]
    imported, shown = set(), set()
    for node in (node for source in sources for node in ast.walk(ast.parse(source))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("minductor"):
            imported.update((node.module, alias.name) for alias in node.names)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "show":
            shown.add(ast.unparse(node.args[0]).rpartition(".")[2])
    assert imported - pairs(PUBLIC_NAMES, USED_BY_THE_COURSE, USED_BY_GENERATED_MODULES) == set()
    assert shown == {name.rpartition(".")[2] for _, name in pairs(SHOWN)}


def test_the_text_that_notebooks_read_is_still_there(find):
    assert len(inspect.getsource(find("minductor.scheduler", "legality"))) > 33  # chapter 10's data
    device = (EXAMPLES / "python_device.py").read_text("utf-8")
    assert device.index("OPERATORS = ") < device.index("def main")


# Attributes.


@pytest.fixture(scope="module")
def trace():
    inputs = torch.randn(5, 8), torch.randn(8, 20), torch.randn(20)
    return minductor.explain(released_programs.layer, *inputs)


def test_objects_keep_the_attributes_that_the_course_reads(trace, find):
    (graph,) = trace.graphs
    (kernel,) = graph.kernels
    stages = graph.stages
    call, *_, operation = stages["ir"].operations
    nest = minductor.extend.LoopNest.of(operation)
    blocked = find("minductor.codegen.gpu.blocks", "in_blocks")(kernel.plan, minductor.Options())
    profile = trace.profile(rounds=1)
    wanted = [
        (trace, "graphs profile result show why_not"),
        (trace.why_not("op0", "op1"), "rule"),
        (profile, "seconds"),
        (next(iter(profile)), "kind name seconds"),
        (graph, "decisions fallbacks inputs kernels kind stages"),
        (graph.decisions[0], "action"),
        (graph.fallbacks[0], "operator"),
        *[(stages[name], "graph") for name in ("captured", "decomposed", "simplified")],
        (stages["ir"], "operations"),
        (call, "name origins reads writes"),
        (operation, "body inner name origins outer reads store writes"),
        (operation.origins[0], "code node"),
        (operation.outer[0], "lower name size upper"),
        (operation.body, "stores values"),
        (operation.body.values[0], "args detail dtype index op operands"),
        (operation.store, "buffer index mask mode value"),
        (operation.store.buffer, "bytes_hint dtype layout name"),
        (operation.store.buffer.layout, "numel position size"),
        (nest, "accesses has_reduction loops members name reads writes"),
        (nest.members[0], "operation"),
        (nest.accesses[0], "buffer index is_write"),
        (stages["schedule"], "memory tasks"),
        (stages["schedule"].memory, "reuses"),
        *[(task, "origins reads writes") for task in stages["schedule"].tasks],
        (stages["code"], "load source"),
        (kernel, "asm name plan source"),
        (kernel.plan, "buffers host_scalars locals name origins outer sizes steps writes"),
        (blocked, "blocks style"),
        (blocked.style, "name"),
    ]
    missing = [
        f"{type(thing).__name__}.{name}"
        for thing, names in wanted
        for name in names.split()
        if not hasattr(thing, name)
    ]
    assert missing == []
    assert set(stages) >= {"captured", "aten", "decomposed", "simplified", "ir", "schedule", "code"}


def test_a_module_can_be_edited_and_its_allocations_watched_as_in_chapter_9(trace):
    (graph,) = trace.graphs
    module = graph.stages["code"]
    assert "\ndef call(" in module.source and "\nif __name__" in module.source
    call = dataclasses.replace(module, source=module.source + "\nedited = True").load()
    allocated = []

    def empty(size, stride, dtype):
        allocated.append(size)
        return torch.empty_strided(size, stride, dtype=dtype)

    call.__globals__["empty_cpu"] = empty
    torch.testing.assert_close(call(list(graph.inputs))[0], trace.result)
    assert allocated and call.__globals__["edited"]


# Generated modules.

each_target = pytest.mark.parametrize("prefix", ["numba", "triton"])


def load(name, run_name=None):
    if name.startswith("triton"):
        pytest.importorskip("triton")
    return runpy.run_path(str(RELEASE / f"generated/{name}.py"), run_name=run_name)["call"]


@each_target
def test_a_module_with_static_sizes(prefix):
    inputs = [torch.randn(5, 8), torch.randn(8, 20), torch.randn(20)]
    expected = released_programs.layer(*inputs)
    torch.testing.assert_close(load(f"{prefix}_static")(inputs), (expected,))


@each_target
def test_a_module_with_dynamic_sizes_and_an_index_check(prefix):
    call = load(f"{prefix}_dynamic")
    for rows, columns, count in (10, 6, 3), (7, 40, 300):  # the second is shared among threads
        table, ids = torch.randn(rows, columns), torch.randint(-rows, rows, (count,))
        (actual,) = call([rows, columns, table, count, ids])
        torch.testing.assert_close(actual, released_programs.lookup(table, ids))
    ids[1] = rows
    with pytest.raises(IndexError):
        call([rows, columns, table, count, ids])


@each_target
def test_a_module_with_many_dtypes_and_functions(prefix):
    inputs = [torch.randn(4, 6), torch.randint(-9, 9, (4, 6), dtype=torch.int32)]
    expected = released_programs.assorted(*inputs)
    torch.testing.assert_close(load(f"{prefix}_assorted")(inputs), expected)


def test_a_forward_module_and_its_backward_module():
    inputs = [torch.randn(size, requires_grad=True) for size in ((5, 8), (8, 20), (20,))]
    expected, tangent = released_programs.layer(*inputs), torch.randn(20, 5)
    result, *saved = load("numba_forward")([x.detach() for x in inputs])
    gradients = load("numba_backward")([*saved, tangent])
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs, tangent))


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.stem)
def test_a_module_runs_as_a_script(path, capsys):
    load(path.stem, run_name="__main__")
    assert capsys.readouterr().out.startswith("tensor(")


# The course.


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_released_notebook_runs(path, course):
    # It runs beside the released examples, as a learner's copy does.
    assert has_picture(run(read(course / path), course / "notebooks"))


@pytest.mark.slow
@pytest.mark.parametrize("path", EXERCISES, ids=id_of)
def test_a_released_solution_passes(path, course):
    verdict = verdict_on_solution(course / path)
    assert verdict.status == "passed", repr(verdict)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cpp_target", "hand_off", "python_device"])
def test_a_released_example_runs(name, course, find):
    if find("toolchain", "find_compiler")() is None:
        pytest.skip("there is no C++ compiler")
    done = run_script(name, course / "examples")  # each compares its results with eager
    assert done.returncode == 0 and done.stdout, done.stderr
