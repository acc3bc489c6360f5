"""Prints `check_inputs`, which stands in for Dynamo's guards when a module is used by itself.

    def check_inputs(in_s0, in_x):
        check_type('in_s0', in_s0, int)
        s0 = in_s0
        check_tensor('in_x', in_x, (s0, 4), (4, 1), torch.float32, 'cpu')
        check_sizes(s0 >= 2, 's0 >= 2', s0=s0)

`runtime/guards.py` has those functions. Inductor's is `codegen_input_size_asserts`, in
`codegen/wrapper.py`.
"""

from sympy import Expr

from ..ir.layout import Buffer, Opaque
from ..ir.lines import Line, indent
from ..ir.printer import shape_text, signature_lines
from ..ir.program import ExternKernel, HostScalar, buffers_in
from ..scheduler.memory import addressed_buffers
from .wrapper_ir import Wrapper, is_guarded
from .wrapper_printer import WrapperPrinter


def print_input_checks(wrapper: Wrapper, printer: WrapperPrinter) -> list[Line]:
    program = wrapper.schedule.program

    def check(function: str, *arguments: str) -> str:
        return f"{printer.runtime_name(function, 'guards')}({', '.join(arguments)})"

    # Numbers come first, since the tensors' sizes are worked out from them.
    types, numbers = [], []
    given_by = {source: symbol for symbol, source in program.bindings}
    for name, value in program.inputs.items():
        if isinstance(value, HostScalar):
            types.append(check("check_type", repr(name), name, "float", "int"))
        elif isinstance(value, Expr):
            types.append(check("check_type", repr(name), name, "int"))
        if isinstance(value, Expr | int | float) and name not in given_by:
            numbers.append(check("check_number", repr(name), name, printer.argument(value)))
    texts = [*types, *(f"{symbol} = {source}" for symbol, source in program.bindings), *numbers]

    for buffer in _checked_tensors(wrapper):
        size = shape_text(buffer.layout.size)
        stride = shape_text(buffer.layout.stride) if is_guarded(program, wrapper.kind) else "None"
        rest = size, stride, str(buffer.dtype), repr(str(buffer.device))
        texts.append(check("check_tensor", repr(buffer.name), buffer.name, *rest))
    for guard in program.guards:
        sizes = [f"{symbol}={symbol}" for symbol in guard.symbols]
        texts.append(check("check_sizes", guard.condition, repr(guard.condition), *sizes))
    written = {buffer for task in wrapper.schedule.tasks for buffer in task.writes}
    for buffer in buffers_in(program.inputs):
        if buffer in written:
            texts.append(check("check_apart", repr(buffer.name), "locals()"))

    signature = signature_lines("check_inputs", list(program.inputs))
    return [*signature, *indent(map(Line, texts or ["pass"]))]


def _checked_tensors(wrapper: Wrapper) -> list[Buffer]:
    """The inputs that kernels could read. ATen checks any other, such as a complex tensor."""
    program, tasks = wrapper.schedule.program, wrapper.schedule.tasks
    inputs = [buffer for buffer in buffers_in(program.inputs) if not isinstance(buffer, Opaque)]
    if wrapper.kind != "backward":
        return inputs
    # Tracing can be wrong about a tensor that one of ATen's operators saves for another.
    relied_on = addressed_buffers(tasks, program)
    for task in tasks:
        if isinstance(task, ExternKernel) and task.writes_out:
            relied_on.update(task.reads)
    return [buffer for buffer in inputs if buffer in relied_on]
