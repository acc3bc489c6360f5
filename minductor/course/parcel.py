"""An answer in, bytes out, and back again in another process.

Code that was typed into a notebook travels by value, with the text of its cells.
"""

import io
import linecache
import marshal
import pickle
import pkgutil
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cloudpickle
from torch._ops import OpOverload, OpOverloadPacket, _OpNamespace
from torch.utils._pytree import tree_leaves

BLANK_MESSAGE = "your code here"
BLANK = f'raise NotImplementedError("{BLANK_MESSAGE}")'


@dataclass(frozen=True)
class Parcel:
    pickled: bytes
    sources: dict[str, list[str]]  # the lines of each cell, by the file name that its code has
    blanks: list[str]  # what the learner has still to fill in


def pack(answer: Any) -> Parcel:
    file = io.BytesIO()
    packer = _Packer(file)
    packer.dump(answer)
    files = {code.co_filename for code in packer.codes}
    blanks = [
        f"`{BLANK}` in {code.co_qualname}"
        for code in packer.codes
        if any(type(constant) is str and constant == BLANK_MESSAGE for constant in code.co_consts)
    ]
    if any(leaf is ... for leaf in tree_leaves(answer)):
        blanks.append("each `...`")
    sources = {name: linecache.getlines(name) for name in files}
    return Parcel(file.getvalue(), sources, list(dict.fromkeys(blanks)))


def unpack(parcel: Parcel) -> Any:
    for name, lines in parcel.sources.items():  # for tracebacks, and for `inspect.getsource`
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    return _Unpacker(io.BytesIO(parcel.pickled)).load()


class _Packer(cloudpickle.Pickler):
    """Sends torch's operators and minductor's globals by name, since a copy would not do."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.codes: list[types.CodeType] = []
        self.names = {
            id(value): f"{module_name}:{name}"
            for module_name, module in list(sys.modules.items())
            if module_name.partition(".")[0] == "minductor" and module is not None
            for name, value in vars(module).items()
            if not name.startswith("__") and not isinstance(value, int | float | str | tuple | None)
        }

    def persistent_id(self, value: Any) -> str | bytes | None:
        kind = type(value)
        if kind is types.CodeType:
            self.codes += _with_nested(value)
            return marshal.dumps(value)  # cloudpickle would drop its file name
        if issubclass(kind, _OpNamespace):
            return f"torch:ops.{value.name}"
        if issubclass(kind, OpOverload | OpOverloadPacket):
            return f"torch:ops.{value}"
        return self.names.get(id(value))


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, key: str | bytes) -> Any:
        return pkgutil.resolve_name(key) if isinstance(key, str) else marshal.loads(key)


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)
