"""Reaches into Dynamo, the part of `torch.compile` that captures graphs from Python bytecode.

Dynamo keeps each compiled version of a function, called a *variant*, on its code object.
"""

import types
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch._dynamo
from torch import fx
from torch._C._dynamo import eval_frame
from torch._dynamo import exc, symbolic_convert

# Dynamo's settings. `with dynamo_config.patch(name=value):` changes one for a while.
dynamo_config = torch._dynamo.config
# Forget every variant of every function.
reset_dynamo = torch._dynamo.reset
# Forget the variants of one code object.
reset_code = eval_frame.reset_code

# What Dynamo raises when a backend does. The backend's error is its `inner_exception`.
BackendCompilerFailed = exc.BackendCompilerFailed
# What Dynamo raises, under `fullgraph=True`, for code that it cannot capture.
Unsupported = exc.Unsupported
# The same, where Dynamo thinks that the program is at fault.
UserError = exc.UserError

# What `torch.compile` makes of an `nn.Module`.
OptimizedModule = torch._dynamo.OptimizedModule
# The function that was given to `torch.compile`, from the one that it returned.
innermost_fn = torch._dynamo.eval_frame.innermost_fn


def original_module(compiled: OptimizedModule) -> torch.nn.Module:
    """The module that was given to `torch.compile`."""
    return compiled._orig_mod


def code_being_compiled() -> types.CodeType:
    """The code object of the function that Dynamo is capturing. Call this from a backend."""
    return symbolic_convert.InstructionTranslator.current_tx().output.root_tx.f_code


def variants_of(code: types.CodeType) -> list[Any]:
    """The variants that Dynamo keeps for a code object."""
    return eval_frame._debug_get_cache_entry_list(code)


def copy_input_sources(module: fx.GraphModule, copy: fx.GraphModule) -> None:
    """Give a copy of Dynamo's graph the notes that say which of its inputs are parameters."""
    copy._param_name_to_source = module._param_name_to_source
    old_inputs = module.graph.find_nodes(op="placeholder")
    new_inputs = copy.graph.find_nodes(op="placeholder")
    for old, new in zip(old_inputs, new_inputs, strict=True):
        new._dynamo_source = old._dynamo_source


def watching_replacements(
    module: fx.GraphModule, hook: Callable[[fx.Node, str, fx.Node], None]
) -> AbstractContextManager[None]:
    """Within the block, FX calls `hook(old, new_name, user)` as it gives `user` a new operand."""
    return module._set_replace_hook(hook)
