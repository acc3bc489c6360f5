"""C's math functions on NumPy arrays, by name. Both interpreters compute with these."""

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
    **{name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "atan2")},
    **{name: f"arc{name[1:]}" for name in ("asinh", "acosh", "atanh")},
    "pow": "power",
}


def apply(name: str, *arrays: Any) -> Any:
    if name in NOT_IN_NUMPY:
        return np.vectorize(NOT_IN_NUMPY[name], otypes=[arrays[0].dtype])(*arrays)
    return getattr(np, RENAMED.get(name, name))(*arrays)
