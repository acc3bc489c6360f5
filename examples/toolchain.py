"""C++ source in, a loaded library out. All three examples build their C++ with this."""

import ctypes
import functools
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

FLAGS = [
    *("-std=c++14", "-O2", "-shared", "-fPIC"),
    "-fwrapv",  # integers wrap around, as they do in eager
    "-ffp-contract=off",  # and a product is rounded before it is added to
]

NO_COMPILER = "This needs a C++ compiler. Install g++ or clang++, or name one in the variable CXX."


def find_compiler() -> list[str] | None:
    """The command that runs the system's C++ compiler, if it has one."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    commands = [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]
    return next((command for command in commands if shutil.which(command[0])), None)


@functools.cache
def build(source: str) -> ctypes.CDLL:
    """Compile `source` and load it into this process. Its `extern "C"` functions can be called."""
    compiler = find_compiler()
    if compiler is None:
        raise RuntimeError(NO_COMPILER)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        Path(directory, "source.cpp").write_text(source, "utf-8")
        command = [*compiler, *FLAGS, "source.cpp", "-o", "library.so"]
        done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"{shlex.join(command)} failed:\n{done.stderr}")
        return ctypes.CDLL(str(Path(directory, "library.so")))
