"""Notices when an answer has changed the process that it ran in, such as by monkeypatching.

It looks at names, tables and settings, one level deep. That catches accidents, not attacks.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

LIBRARIES = "builtins math numpy operator sympy torch torch.nn.functional torch.testing"


class Snapshot:
    def __init__(self) -> None:
        self.settings = _settings()
        self.namespaces = [(name, live, _own(live)) for name, live in _namespaces()]
        self.tables = [
            (f"{name}.{key}", table, _contents(table))
            for name, _, namespace in self.namespaces
            for key, table in namespace.items()
            if name.startswith("minductor") and key.isupper() and type(table) in (dict, list, set)
        ]

    def changes(self) -> list[str]:
        """The names of the things that are no longer as they were."""
        now = _settings()
        changed = [name for name, value in self.settings.items() if now.get(name) != value]
        for name, live, before in self.namespaces:  # new names are let be: imports add them
            changed += [f"{name}.{k}" for k, v in before.items() if live.get(k, self) is not v]
        return changed + [name for name, table, old in self.tables if _contents(table) != old]


def _own(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Without the numbered globals that Dynamo adds beside a function, and later takes away."""
    return {k: v for k, v in namespace.items() if not (k.startswith("__") and k[-2:] != "__")}


def _contents(table: Any) -> list[int]:
    return [id(item) for item in (table.values() if isinstance(table, dict) else table)]


def _namespaces() -> Iterator[tuple[str, Mapping[str, Any]]]:
    yield "torch.Tensor", vars(torch.Tensor)
    for name in LIBRARIES.split():
        yield name, vars(sys.modules[name])
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "minductor":
            yield name, vars(module)
            for key, value in vars(module).items():
                if isinstance(value, type) and value.__module__ == name:
                    yield f"{name}.{key}", vars(value)


def _settings() -> dict[str, Any]:
    streams = (sys.stdout, sys.stderr)
    return {
        "default dtype": torch.get_default_dtype(),
        "gradient mode": (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        "autocast": torch.is_autocast_enabled("cpu"),
        "threads": torch.get_num_threads(),
        "modes": (torch._C._len_torch_dispatch_stack(), torch._C._len_torch_function_stack()),
        "names on Tensor": len(vars(torch.Tensor)),
        "Dynamo's settings": torch._dynamo.config.get_config_copy(),
        "output": [(id(stream), getattr(stream, "closed", None)) for stream in streams],
        "tracing": (sys.gettrace(), sys.getprofile()),
        **{f"${name}": value for name, value in os.environ.items()},
    }
