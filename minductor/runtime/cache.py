"""Compiled kernels on disk, so that a second process compiles nothing again.

The cache is disposable and may fail in any way: a missing, damaged or unwritable entry only costs
a compile. An entry is machine code that we will run, so only the user's own are read.
Inductor's counterpart is `codecache.py`.
"""

import contextlib
import functools
import hashlib
import logging
import os
import stat
import sys
import tempfile
from pathlib import Path

import llvmlite
import numba

from . import jit, library_math

log = logging.getLogger(__name__)

DIGEST_SIZE = hashlib.sha256().digest_size


def directory() -> Path:
    if chosen := os.environ.get("MINDUCTOR_CACHE_DIR"):
        return Path(chosen) / "kernels"
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base) / "minductor" / "kernels"


@functools.cache
def _environment() -> bytes:
    """All that decides the machine code, other than the kernel itself."""
    runtime = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    versions = sys.version, numba.__version__, llvmlite.__version__, library_math.vector_versions()
    return hashlib.sha256(repr((runtime, versions, jit.host())).encode()).digest()


def key(description: str) -> str:
    return hashlib.sha256(_environment() + description.encode()).hexdigest()[:40]


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):
        return True  # Windows protects the home directory by other means
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def read(name: str) -> bytes | None:
    try:
        with open(directory() / name, "rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, code = file.read(DIGEST_SIZE), file.read()
    except OSError:
        return None
    return code if checksum == _checksum(name, code) else None


def write(name: str, code: bytes) -> None:
    """Store an entry by renaming a finished file, so that no reader sees half of one."""
    draft = None
    try:
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=directory(), suffix=".draft")
        with open(descriptor, "wb") as file:
            file.write(_checksum(name, code) + code)
        os.replace(draft, directory() / name)
    except OSError as error:
        log.info("kernel not cached: %s", error)
        if draft is not None:
            with contextlib.suppress(OSError):
                os.remove(draft)
