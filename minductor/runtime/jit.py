"""Compiles a kernel from a Python function to machine code, and loads that into this process.

There are three steps:

    to_llvm      Numba infers types, and writes *LLVM IR*, a portable assembly language.
    to_object    LLVM optimises that, and makes an *object file* of machine code for this processor.
    load         LLVM links the object file into this process, and tells us the kernel's address.

Numba could do all three. We stop it after the first, for three reasons: every kernel gets the same
C signature, so one launcher serves them all; no time is spent on Python wrappers; and an object
file can be cached. Inductor runs a C++ compiler here instead, from `codecache.py`.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary

from . import shortcuts

lock = threading.RLock()  # LLVM's context and the engine below are shared by all threads

WORD = ir.IntType(64)
# The C signature of every kernel: int64 entry(int64 *arguments, int64 start, int64 stop).
ENTRY = ir.FunctionType(WORD, [WORD.as_pointer(), WORD, WORD])


@functools.cache
def host() -> tuple[str, str, str]:
    """This machine's platform, processor name and features, such as "+avx2,-avx512f,..."."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if triple.startswith(("arm64", "aarch64")):
        # Every such processor has ARM's vectors, but on macOS LLVM reports no features at all.
        features["neon"] = True
    return triple, llvm.get_host_cpu_name(), features.flatten()


def has_feature(name: str) -> bool:
    _triple, _processor, features = host()
    return f"+{name}" in features.split(",")


def _new_machine() -> llvm.TargetMachine:
    """LLVM's code generator for this processor."""
    triple, processor, features = host()
    if "+avx512f" in features:  # or else LLVM would use only half of each vector register
        features += ",-prefer-256-bit"
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(processor, features, opt=2, jit=True)


@functools.cache
def machine() -> llvm.TargetMachine:
    return _new_machine()


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    """LLVM's linker. It takes ownership of its machine, so it is given one of its own."""
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine())


class _Unoptimised(JITCodeLibrary):
    """Receives Numba's IR, and keeps it instead of compiling it."""

    def add_ir_module(self, module: ir.Module) -> None:
        self.module = module


@shortcuts.without_collecting_garbage()
def to_llvm(function: Callable[..., int], signature: Sequence[types.Type], entry: str) -> str:
    """Return LLVM IR for a kernel, with a C function named `entry` by which to call it."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.no_rewrites = True  # they concern arrays, which kernels do not use
    flags.error_model = "numpy"  # dividing by zero raises nothing
    flags.noalias = True  # no buffer overlaps one that is written, so loops vectorise unchecked
    context = shortcuts.target_context()
    library = _Unoptimised(context.codegen(), entry)
    result = compiler.compile_extra(
        context.typing_context, context, function, signature, types.int64, flags, {}, library
    )
    kernel = library.module.get_global(result.fndesc.mangled_name)
    kernel.linkage = "internal"
    kernel.attributes.add("noinline")  # LLVM trusts `noalias` most on real parameters

    # The entry reads each argument from one block of 8-byte words, and calls the kernel.
    wrapper = ir.Function(library.module, ENTRY, entry)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    block, start, stop = wrapper.args
    arguments = [start, stop]
    for position, kind in enumerate(signature[len(arguments) :]):
        slot = builder.gep(block, [WORD(position)])  # the address of `block[position]`
        typed_slot = builder.bitcast(slot, context.get_value_type(kind).as_pointer())
        arguments.append(builder.load(typed_slot))
    _, faults = context.call_conv.call_function(builder, kernel, types.int64, signature, arguments)
    builder.ret(faults)
    return str(library.module)


def optimise(source: str, vectorize: bool = True) -> llvm.ModuleRef:
    """Run LLVM's optimiser, which includes its loop vectoriser, and return the module."""
    with lock:
        module = llvm.parse_assembly(source)
        module.triple, _, _ = host()
        module.data_layout = str(machine().target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization = tuning.loop_interleaving = vectorize
        # LLVM would write out a short loop in full before it vectorises, and so leave it scalar.
        # We switch that off, and add a pass that unrolls afterwards.
        tuning.loop_unrolling = False
        passes = llvm.create_pass_builder(machine(), tuning)
        manager = passes.getModulePassManager()
        manager.add_loop_unroll_pass()
        manager.add_simplify_cfg_pass()
        manager.run(module, passes)
        return module


def to_object(source: str, vectorize: bool = True) -> bytes:
    """Optimise LLVM IR, and return the contents of an object file for this processor."""
    with lock:
        module = optimise(source, vectorize)
        _engine()  # which makes this process's own symbols findable
        undefined = [function.name for function in module.functions if function.is_declaration]
        for name in undefined:
            # Left to the linker, a missing symbol would abort the process. LLVM reserves the
            # prefix "llvm." for functions that it implements itself.
            if not name.startswith("llvm.") and not llvm.address_of_symbol(name):
                raise TypeError(f"a kernel can call inline functions and C's, but not {name}")
        return machine().emit_object(module)


def provide(symbol: str, function: Any) -> None:
    """Let code that is loaded from now on call a `ctypes` function by this name."""
    llvm.add_symbol(symbol, ctypes.cast(function, ctypes.c_void_p).value)


def load(code: bytes, symbol: str) -> int:
    """Link an object file into this process, and return the address of `symbol` in it."""
    with lock:
        _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
        _engine().finalize_object()
        return _engine().get_function_address(symbol)


def address_of(symbol: str) -> int:
    """The address of another symbol, in an object file that has been loaded."""
    with lock:
        return _engine().get_function_address(symbol)
