"""The exercises' checks, in one module for each chapter. They hold no solutions.

An exercise's id is `<module>/<function>`, such as `tour/fewer_bytes`.
"""

import importlib
import pkgutil

from ..checking import Check


def chapters() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def checks_of(chapter: str) -> dict[str, Check]:
    module = importlib.import_module(f"{__name__}.{chapter}")
    return {f"{chapter}/{name}": c for name, c in vars(module).items() if isinstance(c, Check)}


def find(exercise: str) -> Check:
    if not isinstance(exercise, str):
        raise TypeError(f"the exercise's id comes first, not {type(exercise).__name__}")
    chapter = exercise.partition("/")[0]
    known = checks_of(chapter) if chapter in chapters() else {}
    if exercise not in known:
        choices = f"exercises are {list(known)}" if known else f"chapters are {chapters()}"
        raise ValueError(f"there is no exercise {exercise!r}; the {choices}")
    return known[exercise]
