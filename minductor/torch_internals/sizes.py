"""Names the sympy classes in which PyTorch writes the symbolic sizes of a traced tensor."""

from torch.utils._sympy import functions, printers

# PyTorch's own `FloorDiv`, `Mod`, `PythonMod`, `Min` and `Max`, which it uses in place of sympy's.
size_functions = functions
# Prints an expression that uses them as Python source.
PythonPrinter = printers.PythonPrinter
