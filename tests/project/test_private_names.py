"""PyTorch's private names are gathered in torch_internals/, and each of them still exists."""

import ast
import dataclasses
import functools
import pkgutil
import re
from pathlib import Path

import pytest
import torch

import minductor
from minductor.torch_internals import aot, dynamo, operators, tensors

ROOT = Path(minductor.__file__).parent
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in ROOT.rglob("*.py")
}
GATHERED = sorted(file for file in SOURCES if file.startswith("torch_internals/"))

# These are about Inductor's own internals, and are not imported with the package.
MAY_USE_ANY = (
    "comparison/inductor_probe.py",
    "course/checks/real_inductor.py",
    "course/figures/real_inductor.py",
)
MAY_USE_SOME = {
    # A variable that is read on every call, where a function to fetch it would cost time.
    "frontend/input_checks.py": {"torch.autograd.forward_ad._current_level"},
    # Triton's, not PyTorch's.
    "runtime/gpu/interpreter.py": {"_init_args_hst", "_restore_args_dev"},
}
# PyTorch's manual tells programs to call this, in spite of its name.
DOCUMENTED = {"torch._check"}
# The methods of a named tuple, and those by which Jupyter displays an object.
NOT_TORCHS = re.compile(r"_(asdict|fields|make|replace|repr_\w+_|ipython_\w+_)")
# `aten._softmax` is an operator like any other.
OPERATOR = re.compile(r"(aten|prims|torch\.ops\.\w+)\.\w+")


def is_private(name):
    return any(part.startswith("_") and not part.endswith("__") for part in name.split("."))


def imports_in(tree):
    """Each import as (the name that it binds, what that stands for, all that it imports)."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                yield alias.asname or package, alias.name if alias.asname else package, alias.name
        elif isinstance(node, ast.ImportFrom):
            module = "minductor" if node.level else node.module
            for alias in node.names:
                name = f"{module}.{alias.name}"
                yield alias.asname or alias.name, name, name


def attributes_in(tree):
    """Each `owner.name`, `getattr(owner, "name")` or `patch.object(owner, "name")`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield ast.unparse(node.value), node.attr
        elif isinstance(node, ast.Call) and len(node.args) > 1:
            owner, name = node.args[:2]
            by_name = ast.unparse(node.func).endswith(("attr", "patch.object"))
            if by_name and isinstance(name, ast.Constant) and isinstance(name.value, str):
                yield ast.unparse(owner), name.value


@functools.cache
def our_attributes():
    """The names of the members of the package's own classes."""
    names = set()
    for source in SOURCES.values():
        tree = ast.parse(source)
        names.update(name for owner, name in attributes_in(tree) if owner == "self")
        for node in ast.walk(tree):
            for member in node.body if isinstance(node, ast.ClassDef) else ():
                if isinstance(member, ast.FunctionDef):
                    names.add(member.name)
                elif isinstance(member, ast.AnnAssign):
                    names.add(member.target.id)
    return names


def private_names(source):
    """The private names that a source file takes from torch, or may be taking from its objects.

    The class of `x` in `x._name` is not known, so any such name counts unless it is one of ours.
    """
    tree = ast.parse(source)
    found, meanings = set(), {}
    for bound, meaning, imported in imports_in(tree):
        meanings[bound] = meaning
        if imported.partition(".")[0] == "torch" and is_private(imported):
            found.add(imported)
    for owner, name in attributes_in(tree):
        if not is_private(name) or OPERATOR.fullmatch(f"{owner}.{name}"):
            continue
        first, dot, rest = owner.partition(".")
        package = meanings.get(first, "minductor").partition(".")[0]
        if package == "torch":
            found.add(f"{meanings[first]}{dot}{rest}.{name}")
        elif package == "minductor" and name not in our_attributes():
            found.add(name)
    return {name for name in found - DOCUMENTED if not NOT_TORCHS.fullmatch(name)}


def stray_private_names():
    stray = {}
    for file, source in SOURCES.items():
        names = private_names(source) - MAY_USE_SOME.get(file, set())
        if names and file not in GATHERED and file not in MAY_USE_ANY:
            stray[file] = sorted(names)
    return stray


def test_other_files_take_private_names_from_torch_internals():
    assert "ir/ops.py" in SOURCES
    assert stray_private_names() == {}


def test_no_exception_is_stale():
    assert set(MAY_USE_ANY) <= set(SOURCES)
    for file, names in MAY_USE_SOME.items():
        assert names <= private_names(SOURCES[file]), file


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import torch._dynamo", "torch._dynamo"),
        ("from torch import _C, fx", "torch._C"),
        ("from torch.utils._pytree import tree_map as t", "torch.utils._pytree.tree_map"),
        ("def f():\n    from torch._ops import OpOverload", "torch._ops.OpOverload"),
        ("import torch\ntorch._ops.OpOverload", "torch._ops"),
        ("import torch as t\nt.utils._pytree.tree_map", "torch.utils._pytree"),
        ("from torch import Tensor\nTensor._is_view", "torch.Tensor._is_view"),
        ("import torch\ngetattr(torch, '_C')", "torch._C"),
        ("node.target._schema", "_schema"),
        ("self.operator._schema", "_schema"),
        ("aten.add.Tensor._schema", "_schema"),
        ("x.untyped_storage()._cdata", "_cdata"),
        ("getattr(operator, '_schema', None)", "_schema"),
        ("compiled._boxed_call = True", "_boxed_call"),
        ("from ..torch_internals.dynamo import dynamo_config as c\nc._config", "_config"),
    ],
)
def test_a_private_name_would_be_noticed(source, name, monkeypatch):
    our_attributes()  # before the sources are replaced
    monkeypatch.setattr(
        f"{__name__}.SOURCES", {"ir/a.py": source, "comparison/inductor_probe.py": source}
    )
    assert stray_private_names() == {"ir/a.py": [name]}


@pytest.mark.parametrize(
    "source",
    [
        "aten._softmax.default",
        "import torch\ntorch.ops.aten._softmax",
        "import torch\ntorch._check(n > 0), torch.__version__",
        "import os\nos._exit(0)",
        "kernel._pack, row._replace(x=1)",
    ],
)
def test_what_is_not_torchs_private_name_is_let_through(source):
    assert private_names(source) == set()


# Importing a file of torch_internals/ checks the names that it binds. These are looked up later.
PRIVATE_NAMES = """
    torch:_check
    torch:Tensor._base
    torch:Tensor._version
    torch:UntypedStorage._cdata
    torch:ops.aten.add._qualified_op_name
    torch:ops.aten.add.Tensor._dispatch_cache
    torch:ops.aten.add.Tensor._schema
    torch:ops.aten.add.Tensor.py_kernels
    torch._C:DispatchKey.Autograd
    torch._C:_TorchDispatchModeKey.FAKE
    torch._C:_dispatch_has_kernel
    torch._C:_dispatch_has_kernel_for_dispatch_key
    torch._C:_dispatch_tls_local_include_set
    torch._C:_get_dispatch_mode
    torch._C._dynamo.eval_frame:_debug_get_cache_entry_list
    torch._dynamo.config:accumulated_recompile_limit
    torch._dynamo.config:recompile_limit
    torch._dynamo.symbolic_convert:InstructionTranslator.current_tx
    torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache._lookup
    torch._functorch._aot_autograd.schemas:OutputType.is_input
    torch._functorch._aot_autograd.schemas:OutputType.non_alias
    torch._functorch.config:bypass_autograd_cache_key
    torch._guards:TracingContext.get
    torch._guards:detect_fake_mode
    torch._higher_order_ops.auto_functionalize:get_mutable_args
    torch._higher_order_ops.auto_functionalize:get_mutable_args_from_schema
    torch._higher_order_ops.auto_functionalize:read_view_information_from_args
    torch._higher_order_ops.auto_functionalize:try_use_slice
    torch._tensor_str:printoptions
    torch.autograd.forward_ad:_current_level
    torch.autograd.profiler:_is_profiler_enabled
    torch.fx.experimental.proxy_tensor:_CURRENT_MAKE_FX_TRACER.__class__
    torch.fx:GraphModule._set_replace_hook
    torch.utils._sympy.functions:FloorDiv
    torch.utils._sympy.functions:Max
    torch.utils._sympy.functions:Min
    torch.utils._sympy.functions:Mod
    torch.utils._sympy.functions:PythonMod
    numba.core.compiler:compile_extra
    numba.core.compiler:Flags.noalias
"""
# Only an instance has these, so the last three tests use them.
USED_BELOW = "_opoverload _orig_mod _param_name_to_source _dynamo_source _boxed_call"
USED_BELOW += " _fx_graph_cache_key"  # without which test_graph_cache.py would find no graph


@pytest.mark.parametrize("name", PRIVATE_NAMES.split())
def test_a_private_name_is_still_there(name):
    assert pkgutil.resolve_name(name) is not None


@pytest.mark.parametrize("file", GATHERED)
def test_each_gathered_name_is_pinned(file):
    pkgutil.resolve_name("minductor." + file.removesuffix(".py").replace("/", "."))
    pinned = set(re.findall(r"\w+", PRIVATE_NAMES + USED_BELOW))
    for function in ast.walk(ast.parse(SOURCES[file])):
        if isinstance(function, ast.FunctionDef):
            used = {name for _, name in attributes_in(function) if is_private(name)}
            assert used <= pinned, function.name


@pytest.mark.parametrize(
    ("record", "names"),
    [
        ("ViewAndMutationMeta", "bw_donated_idxs grad_enabled_mutation input_info output_info"),
        ("InputAliasInfo", "mutates_data mutates_metadata mutation_inductor_storage_resize"),
        ("OutputAliasInfo", "base_idx dynamic_dims output_type view_meta_sequence"),
    ],
)
def test_aot_autograds_metadata_has_the_fields_that_we_use(record, names):
    fields = dataclasses.fields(getattr(aot.schemas, record))
    assert set(names.split()) <= {field.name for field in fields}


def test_what_tensors_and_operators_tell():
    x = torch.zeros(4)
    view, writes = x[1:], tensors.write_count(x)
    view.add_(1)
    assert tensors.view_base(view) is x and tensors.write_count(x) == writes + 1
    assert tensors.storage_id(view.untyped_storage()) == tensors.storage_id(x.untyped_storage())

    @torch.library.custom_op("private_names::fill", mutates_args=["x"])
    def fill(x: torch.Tensor, value: float) -> None:
        x.fill_(value)

    operator = operators.overload_of(fill)
    assert operator is torch.ops.private_names.fill.default and operators.is_mutable(operator)
    assert operators.arguments_by_name(operator, [1], {"value": 2}) == {"x": 1, "value": 2}


def test_what_dynamo_tells_a_backend():
    layer, seen = torch.nn.Linear(2, 2), []

    def backend(module, inputs):
        copy = torch.fx.GraphModule(module, torch.fx.Graph())
        copy.graph.graph_copy(module.graph, {})
        dynamo.copy_input_sources(module, copy)
        seen.append(dynamo.code_being_compiled())
        return module.forward

    def function(x):
        return layer(x)

    torch.compile(function, backend=backend)(torch.ones(2))
    assert seen == [function.__code__] and len(dynamo.variants_of(function.__code__)) == 1
    assert dynamo.original_module(torch.compile(layer, backend=backend)) is layer


def test_a_boxed_graph_is_given_one_list():
    given = []

    def compiler(module, inputs):
        def compiled(*args):
            given.extend(map(type, args))
            return module(*args[0])

        aot.mark_as_boxed(compiled)
        return compiled

    torch.compile(lambda x: x.sin(), backend=aot.aot_autograd(fw_compiler=compiler))(torch.ones(2))
    assert given == [list]
