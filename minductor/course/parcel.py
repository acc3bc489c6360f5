"""An answer in, bytes out, and back again in another process.

Code that was typed into a notebook travels by value, with the text of its cells.
"""

import base64
import functools
import io
import json
import linecache
import marshal
import operator
import os
import pickle
import pkgutil
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from torch._ops import OpOverload, OpOverloadPacket, _OpNamespace
from torch.utils._pytree import tree_leaves

BLANK_MESSAGE = "your code here"
BLANK = f'raise NotImplementedError("{BLANK_MESSAGE}")'

COMPILERS = ("minductor", "torch._decomp", "torch._inductor")
LIBRARY_FILES = tuple(
    str(path) + os.sep for path in (Path(__file__).parents[1], Path(torch.__file__).parent)
)
OPERATORS = (OpOverload, OpOverloadPacket)


@dataclass(frozen=True)
class Parcel:
    pickled: bytes
    sources: dict[str, list[str]]  # the lines of each cell, by the file name that its code has
    copied: set[tuple[str, int]]  # the file and line of each library function that came by value
    blanks: list[str]  # what the learner has still to fill in
    directory: str  # with `path`, where the learner's own files and modules are
    path: list[str]

    def to_json(self) -> str:
        """For a grader, who cannot safely unpickle what a student's kernel wrote."""
        pickled = base64.b64encode(self.pickled).decode()
        return json.dumps({**vars(self), "pickled": pickled, "copied": list(self.copied)})

    @staticmethod
    def from_json(text: str) -> "Parcel":
        fields = json.loads(text)
        fields["pickled"] = base64.b64decode(fields["pickled"])
        fields["copied"] = set(map(tuple, fields["copied"]))
        return Parcel(**fields)


def pack(answer: Any) -> Parcel:
    file = io.BytesIO()
    packer = _Packer(file)
    packer.dump(answer)
    places = {(code.co_filename, code.co_firstlineno) for code in packer.codes}
    copied = {place for place in places if place[0].startswith(LIBRARY_FILES)}
    blanks = [
        f"`{BLANK}` in {code.co_qualname}"
        for code in packer.codes
        if any(type(constant) is str and constant == BLANK_MESSAGE for constant in code.co_consts)
    ]
    if any(leaf is ... for leaf in tree_leaves(answer)):
        blanks.append("each `...`")
    sources = {name: linecache.getlines(name) for name, _ in places - copied}
    blanks, path = list(dict.fromkeys(blanks)), list(map(os.path.abspath, sys.path))
    return Parcel(file.getvalue(), sources, copied, blanks, os.getcwd(), path)


def unpack(parcel: Parcel) -> Any:
    for name, lines in parcel.sources.items():  # for tracebacks, and for `inspect.getsource`
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    return _Unpacker(io.BytesIO(parcel.pickled)).load()


class _Packer(cloudpickle.Pickler):
    """Sends torch's operators and the compilers' own objects by name. A copy would not do."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.codes: list[types.CodeType] = []
        self.addresses = {id(value): address for value, address in _compilers_objects()}
        for name, module in list(sys.modules.items()):
            if type(module) not in (types.ModuleType, types.NoneType):  # such as `torch.ops`
                self.addresses[id(module)] = (f"{name}:",)

    def persistent_id(self, value: Any) -> tuple[Any, ...] | bytes | None:
        kind = type(value)
        if kind is types.CodeType:
            self.codes += _with_nested(value)
            return marshal.dumps(value)  # cloudpickle would drop its file name
        if issubclass(kind, _OpNamespace):
            return (f"torch:ops.{value.name}",)
        if issubclass(kind, OPERATORS):
            return (f"torch:ops.{value}",)
        return self.addresses.get(id(value))


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, address: tuple[Any, ...] | bytes) -> Any:
        if isinstance(address, bytes):
            return marshal.loads(address)
        name, *keys = address
        return functools.reduce(operator.getitem, keys, pkgutil.resolve_name(name))


def _compilers_objects() -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Their globals, and what their tables hold for each operator, each with its address."""
    for module_name, module in list(sys.modules.items()):
        if module is None or not module_name.startswith(COMPILERS):
            continue
        for name, value in list(vars(module).items()):
            if name.startswith("__"):
                continue
            if type(value) is dict:
                for key, entry in value.items():
                    if issubclass(type(key), OPERATORS) and _is_theirs(entry):
                        yield entry, (f"{module_name}:{name}", key)
            if _is_theirs(value):
                yield value, (f"{module_name}:{name}",)


def _is_theirs(value: Any) -> bool:
    """Not plain data, and not something that the learner has registered or patched in."""
    kind = type(value)
    if issubclass(kind, int | float | str | bytes | tuple | types.ModuleType | None):
        return False
    return (value if kind in (types.FunctionType, type) else kind).__module__ != "__main__"


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)
