"""Tells whether the compiler in this process is still the one that its source files describe.

A cached graph is filed under a hash of those files. But a learner can change the compiler without
changing a file, by replacing a function or an entry of a table. So we note what each stage's module
holds as soon as it has been imported, and compare before each use of the cache.

A module that the user imported first may have been changed before we saw it, and counts as changed.
Inductor hashes its files too, and does not look for such changes.
"""

import contextlib
import hashlib
import operator
import sys
import types
from collections.abc import Iterator
from pathlib import Path

# The parts of the package that decide what code is generated.
STAGES = "torch_internals options ir frontend lowering scheduler codegen compile_fx"


def _hash_of_source() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        with contextlib.suppress(OSError):  # an editor's lock on a file is a link to nowhere
            digest.update(path.read_bytes())
    return digest.hexdigest()


SOURCE_HASH = _hash_of_source()

# For each module of a stage, by name: all the objects that it held once it had been imported.
_originals: dict[str, list[object]] = {}


@contextlib.contextmanager
def importing_stages() -> Iterator[None]:
    """Note the contents of the modules that are first imported within this block."""
    earlier = _imported_stages()
    yield
    new = _imported_stages() - earlier
    # If a file has been edited since this process began, the hash does not describe these modules.
    if new and _hash_of_source() == SOURCE_HASH:
        _originals.update({name: _contents(name) for name in new})


def changed_module() -> str | None:
    """The name of a stage's module that may not be as its file says, if there is one."""
    for name in sorted(_imported_stages()):
        then, now = _originals.get(name, []), _contents(name)
        if len(then) != len(now) or not all(map(operator.is_, then, now)):
            return name
    return None


def _imported_stages() -> set[str]:
    ours = [name for name in list(sys.modules) if name.startswith("minductor.")]
    return {name for name in ours if name.split(".")[1] in STAGES.split()}


def _contents(module_name: str) -> list[object]:
    """A module, and every object that can be reached from it through tables and our own classes."""
    module = sys.modules[module_name]
    found: dict[int, object] = {}
    contents = [module, *_attributes(module)]
    for value in contents:  # which grows as we go
        if id(value) not in found:
            found[id(value)] = value
            contents += _parts(value, module_name)
    return contents


def _parts(value: object, module_name: str) -> list[object]:
    if isinstance(value, dict):
        return [*value.keys(), *value.values()]
    if isinstance(value, list | tuple | set):
        return list(value)
    if isinstance(value, types.FunctionType):
        return [value.__code__, value.__defaults__]
    if isinstance(value, type):  # a class is looked into once, in the module that defines it
        return _attributes(value) if value.__module__ == module_name else []
    is_ours = type(value).__module__.startswith("minductor.")
    return _attributes(value) if is_ours else []


def _attributes(owner: object) -> list[object]:
    """Leave out what Python adds as it runs: submodules, and notes such as `__slotnames__`."""
    attributes = []
    for name, value in getattr(owner, "__dict__", {}).items():
        is_note = name.startswith("__") and not callable(value)
        if not is_note and not isinstance(value, types.ModuleType):
            attributes.append(value)
    return attributes
