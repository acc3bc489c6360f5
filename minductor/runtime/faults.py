"""Names what can go wrong inside a kernel, and turns it into an exception afterwards.

An exception cannot leave a vectorised loop on another thread. So a kernel replaces a bad value by a
harmless one, sets a bit in its result, and carries on. Each bit is a *fault*, and a result of 3
means both a bad index and a division by zero. Inductor's C++ kernels throw instead, from checks
that `codegen/cpp.py` writes.
"""

from typing import NoReturn

BAD_INDEX = 1
ZERO_DIVISION = 2
OUT_OF_MEMORY = 4

# The faults that a check in a kernel's formula can report, as generated code spells them.
FAULT_NAMES = {BAD_INDEX: "BAD_INDEX", ZERO_DIVISION: "ZERO_DIVISION"}


class RuntimeIndexError(IndexError, RuntimeError):
    """A bad index. Eager raises the first class for some operators, and the second for others."""


def raise_fault(faults: int, kernel: str) -> NoReturn:
    """Raise the exception for the faults that the kernel of this name has reported."""
    if faults & BAD_INDEX:
        raise RuntimeIndexError(f"index out of range in kernel {kernel}")
    if faults & ZERO_DIVISION:
        raise RuntimeError(f"ZeroDivisionError: integer division by zero in kernel {kernel}")
    raise MemoryError(f"no memory for the scratch space of kernel {kernel}")
