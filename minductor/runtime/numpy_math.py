"""Applies one of C's math functions, given by name, to NumPy arrays.

Our interpreter of kernels computes with these, and so does Triton's when we run it. Inductor has
no interpreter, and so no counterpart.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # at a pole, or too large
        return math.inf


NOT_IN_NUMPY: dict[str, Callable[[float], float]] = {
    "erf": math.erf,
    "erfc": math.erfc,
    "lgamma": _lgamma,
}
RENAMED = {
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "atan2": "arctan2",
    "asinh": "arcsinh",
    "acosh": "arccosh",
    "atanh": "arctanh",
    "pow": "power",
}


def apply(name: str, *arrays: Any) -> Any:
    """Apply the function that C calls `name` to each element, as in `apply("atan2", y, x)`."""
    if name in NOT_IN_NUMPY:
        return np.vectorize(NOT_IN_NUMPY[name], otypes=[arrays[0].dtype])(*arrays)
    return getattr(np, RENAMED.get(name, name))(*arrays)
