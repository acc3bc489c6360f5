"""C++ source in, a loaded library out. All three examples build their C++ with this."""

import ctypes
import functools
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

FLAGS = [
    *("-std=c++14", "-O2", "-shared", "-fPIC"),
    "-fwrapv",  # integers wrap around, as they do in eager
    "-ffp-contract=off",  # and a product is rounded before it is added to
]
if os.name == "nt":
    FLAGS.append("-static")  # Python on Windows would not find the compiler's own libraries

TRIAL = '#include <cstdint>\nextern "C" int32_t trial() { return 1; }\n'

NO_COMPILER = "This needs a C++ compiler. Install g++ or clang++, or name one in the variable CXX."


def find_compiler() -> list[str] | None:
    """The command that runs the system's C++ compiler, if it has one that works."""
    chosen = os.environ.get("CXX", "").strip()
    if not chosen:
        commands = [["c++"], ["g++"], ["clang++"]]
    elif shutil.which(chosen):  # a path, which may hold spaces and backslashes
        commands = [[chosen]]
    else:  # a command with arguments, such as "ccache g++"
        commands = [shlex.split(chosen)]
    for name, *arguments in commands:
        if path := shutil.which(name):
            command = [os.path.abspath(path), *arguments]
            if _works(*command):
                return command
    return None


@functools.cache
def _works(*compiler: str) -> bool:
    """Whether it can build a function that we can call.

    Being there is not enough. A new Mac has a `c++` that only offers to install the real one, and
    Microsoft's `cl` takes other flags.
    """
    try:
        return _build_with(compiler, TRIAL).trial() == 1
    except (RuntimeError, OSError, AttributeError):  # it was not built, loaded or exported
        return False


@functools.cache
def build(source: str) -> ctypes.CDLL:
    """Compile `source` and load it into this process. Its `extern "C"` functions can be called."""
    compiler = find_compiler()
    if compiler is None:
        raise RuntimeError(NO_COMPILER)
    return _build_with(compiler, source)


def _build_with(compiler: Sequence[str], source: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        Path(directory, "source.cpp").write_text(source, "utf-8")
        command = [*compiler, *FLAGS, "source.cpp", "-o", "library.so"]
        done = subprocess.run(command, cwd=directory, capture_output=True, errors="replace")
        if done.returncode != 0:
            raise RuntimeError(f"{shlex.join(command)} failed:\n{done.stderr}")
        return ctypes.CDLL(str(Path(directory, "library.so")))
