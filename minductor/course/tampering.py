"""Notices when an answer has changed the process that it ran in, such as by monkeypatching.

It looks at names, tables and settings, one level deep. That catches accidents, not attacks.
"""

import inspect
import sys
from typing import Any

import torch

LIBRARIES = (
    "builtins",
    "math",
    "operator",
    "sympy",
    "torch",
    "torch.nn.functional",
    "torch.testing",
)


class Snapshot:
    def __init__(self) -> None:
        self.settings = _settings()
        self.tables = [(name, table, dict(table)) for name, table in _tables().items()]

    def changes(self) -> list[str]:
        """The names of the things that are no longer as they were."""
        changed = [name for name, value in _settings().items() if value != self.settings[name]]
        for name, table, before in self.tables:
            changed += [f"{name}.{k}" for k, v in before.items() if table.get(k, self) is not v]
        return changed


def _settings() -> dict[str, Any]:
    return {
        "default dtype": torch.get_default_dtype(),
        "gradient mode": torch.is_grad_enabled(),
    }


def _tables() -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for name, module in list(sys.modules.items()):
        if name in LIBRARIES or name.partition(".")[0] == "minductor":
            tables[name] = vars(module)
            for key, value in vars(module).items():
                if name not in LIBRARIES and inspect.isclass(value) and value.__module__ == name:
                    tables[f"{name}.{key}"] = vars(value)
    return tables
