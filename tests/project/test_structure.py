"""The package's own rules: its layers, its public names, and its line of progress."""

import ast
import graphlib
import importlib.util
import io
import pkgutil
import re
import sys
import threading
from pathlib import Path

import pytest
import torch

import minductor
from minductor import progress

ROOT = Path(minductor.__file__).parent

# Data flows down this list, so imports may only point up it.
LAYERS = """
    torch_internals records errors inductor_options options progress runtime ir frontend lowering
    scheduler codegen first_call graph_trace compile_fx caching extend debug widgets trace
    comparison __init__ sandbox conformance course __main__
"""


def imported_names(file, source):
    """The full dotted name of each thing that a file of the package imports."""
    package = ".".join(["minductor", *Path(file).parent.parts])
    if file == "options.py":  # its annotations name the classes that two options take
        source = re.sub(r"if TYPE_CHECKING:.*\n(    .*\n)+", "", source)
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and ast.unparse(node) == "torch._inductor":
            names.append("torch._inductor")  # `import torch` is enough to reach it
    return names


def forbidden_imports(file, source):
    """`file` is a path within the package, such as "ir/ops.py"."""
    layers = LAYERS.split()
    own = Path(file).parts[0].removesuffix(".py")
    allowed = layers[: layers.index(own) + 1]
    compares_with_inductor = own in ("comparison", "course") and "inductor" in file
    forbidden = []
    for name in imported_names(file, source):
        package, _, rest = name.partition(".")
        module = rest.partition(".")[0]
        if package == "torch" and module == "_inductor" and not compares_with_inductor:
            forbidden.append(name)
        # `minductor` itself, and names such as `minductor.explain`, come from `__init__.py`.
        layer = module if module in layers else "__init__"
        if package == "minductor" and layer not in allowed:
            forbidden.append(name)
    return forbidden


@pytest.fixture(scope="module")
def sources():
    """The text of each file of the package, by its path within the package."""
    texts = {p.relative_to(ROOT).as_posix(): p.read_text("utf-8") for p in ROOT.rglob("*.py")}
    assert "ir/ops.py" in texts
    return texts


def test_imports_point_up_the_pipeline(sources):
    for file, source in sources.items():
        assert forbidden_imports(file, source) == [], file


@pytest.mark.parametrize(
    ("file", "source", "name"),
    [
        ("ir/a.py", "from ..codegen.target import Target", "minductor.codegen.target.Target"),
        ("ir/a.py", "from .. import errors, codegen", "minductor.codegen"),
        ("ir/a.py", "import math, minductor.codegen as c", "minductor.codegen"),
        ("ir/a.py", "from minductor.codegen import cpu", "minductor.codegen.cpu"),
        ("ir/a.py", "from minductor import errors, codegen", "minductor.codegen"),
        ("ir/a.py", "from minductor import explain", "minductor.explain"),
        ("ir/a.py", "import minductor", "minductor"),
        ("ir/__init__.py", "def f():\n    from .. import lowering", "minductor.lowering"),
        ("runtime/gpu/a.py", "from ...ir import ops", "minductor.ir.ops"),
        ("errors.py", "from . import options", "minductor.options"),
        ("__init__.py", "from . import course", "minductor.course"),
        ("widgets/explorer.py", "from ..trace import Trace", "minductor.trace.Trace"),
        ("debug/profile.py", "from ..widgets import page", "minductor.widgets.page"),
        ("ir/a.py", "import torch._inductor", "torch._inductor"),
        ("ir/a.py", "from torch import fx, _inductor", "torch._inductor"),
        ("ir/a.py", "import torch\ntorch._inductor.config", "torch._inductor"),
        ("ir/inductor.py", "from torch._inductor.ir import Loops", "torch._inductor.ir.Loops"),
        ("debug/profile.py", "from torch._inductor import config", "torch._inductor.config"),
    ],
)
def test_a_forbidden_import_would_be_noticed(file, source, name):
    assert forbidden_imports(file, source) == [name]


def file_that_defines(name, sources):
    """For "minductor.ir.ops.add" or "minductor.ir.ops", that is "ir/ops.py"."""
    parts = name.split(".")[1:]
    while parts:
        path = "/".join(parts)
        for file in (f"{path}.py", f"{path}/__init__.py"):
            if file in sources:
                return file
        parts.pop()
    return "__init__.py"


def import_cycle(sources):
    """Files that import one another in a ring, or an empty set if none do."""
    imports = graphlib.TopologicalSorter()
    for file, source in sources.items():
        for name in imported_names(file, source):
            if name.partition(".")[0] == "minductor":
                imports.add(file, file_that_defines(name, sources))
    try:
        imports.prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def test_there_is_no_import_cycle(sources):
    assert import_cycle(sources) == set()


@pytest.mark.parametrize(
    "ring",
    [
        {"ir/a.py": "from . import b", "ir/b.py": "from .a import f"},
        {"ir/a.py": "from .b import g", "ir/b.py": "def g():\n    from .a import f"},
        {"ir/a.py": "from .b import G", "ir/b.py": "if TYPE_CHECKING:\n    from .a import F"},
        {"ir/__init__.py": "from .a import f", "ir/a.py": "from . import CONSTANT"},
        {
            "__init__.py": "from . import a",
            "a.py": "import minductor.b",
            "b.py": "import minductor",
        },
    ],
    ids=["at the top", "in a function", "for annotations", "through a package", "of three"],
)
def test_an_import_cycle_would_be_noticed(ring):
    assert import_cycle(ring) == set(ring)
    for file in ring:
        assert import_cycle(ring | {file: ""}) == set()


# Programs that use these must keep working. Add to them, and never take one away.
PUBLIC_NAMES = {
    "minductor": """
        CompileError OptionError Options Trace backend compare_with_inductor explain extend
        find_divergence get_graphs record
    """,
    "minductor.conformance": """
        GROUPS Report Result check_target missing_operators
    """,
    "minductor.extend": """
        BAD_INDEX Buffer Contraction Decline FloorDiv FusionPolicy Indirect Instruction KernelCode
        KernelPlan Loop LoopBody LoopNest Max MemoryDep Min ModularIndexing MultiOutputReduction
        PatternRewrite Pointwise Reduction Refusal Scan
        Store Target TensorBox Value View ZERO_DIVISION elementwise get_target index_text
        known_equal known_le loop_var make_fallback map_bodies map_loops map_values new_local ops
        raise_fault register_target result_type substitute
    """,
    "minductor.extend:ops": """
        acos acosh add and_ asin asinh atan atan2 atanh bitcast ceil check combine constant copysign
        cos cosh eq erf erfc exp exp2 expm1 fabs floor floordiv fmod ge gt hypot in_range index_expr
        indirect_indexing is_index le lgamma load log log10 log1p log2 lshift lt masked maximum
        minimum mod mul ne neg nextafter not_ or_ power rint rshift sin sinh sqrt sub tan tanh
        to_dtype truediv trunc where xor
    """,
}


@pytest.mark.parametrize("module", PUBLIC_NAMES)
def test_the_public_names(module):
    namespace = pkgutil.resolve_name(module)
    assert sorted(namespace.__all__) == PUBLIC_NAMES[module].split()
    assert all(hasattr(namespace, name) for name in namespace.__all__)


class Terminal(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal
        self.has_named_lowering = threading.Event()

    def write(self, text):
        if "lowering" in text:
            self.has_named_lowering.set()
        return super().write(text)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compile_shows_progress_on_a_terminal_alone(is_terminal, monkeypatch):
    stderr = Terminal(is_terminal)
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "PATIENCE", 0)

    def slow_lowering(x):
        stderr.has_named_lowering.wait(60 if is_terminal else 0.5)
        return x

    minductor.explain(
        torch.sin, torch.ones(2), options={"lowerings": {torch.ops.aten.sin: slow_lowering}}
    )
    assert ("\rminductor: lowering (" in stderr.getvalue()) == is_terminal
    assert stderr.getvalue().endswith(" \r") == is_terminal


def test_a_short_compile_is_quiet(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal(True))
    monkeypatch.setattr(progress, "PATIENCE", 600)
    minductor.explain(torch.sin, torch.ones(2))
    assert sys.stderr.getvalue() == ""
