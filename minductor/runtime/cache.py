"""Keeps compiled kernels on disk, so that a second process need not compile them again.

An *entry* is one file. Its name is a hash of all that decides a kernel's machine code, and it holds
a checksum and then that code. It is written as a *draft* under another name, and then renamed.

The cache is disposable and may fail in any way: a missing, damaged or unwritable entry only costs
a compile. We will run what an entry holds, so only the user's own are read. When the cache outgrows
its limit it is *trimmed*: the entries that have gone unused for longest are deleted.

Whole graphs, and the times that autotuning takes, are kept here too, as entries like any other.
Inductor's counterpart is `codecache.py`.
"""

import contextlib
import functools
import hashlib
import logging
import os
import re
import stat
import sys
import tempfile
import time
from pathlib import Path

import llvmlite
import numba

from . import jit, library_math

log = logging.getLogger(__name__)

DIGEST_SIZE = hashlib.sha256().digest_size
KEY_LENGTH = 40  # hexadecimal digits: 160 bits, too many for two kernels ever to share

MAX_BYTES = 128 * 1024 * 1024
TRIMS_PER_FILL = 16  # a trim lists every file, so a process trims each time it adds 1/16 of that
DISK_BLOCK = 4096  # no file takes less room than this, and most kernels take no more
STALE_SECONDS = 3600  # the writer of a draft this old has been killed

ENTRY_NAME = re.compile("[0-9a-f]" * KEY_LENGTH)
DRAFT_NAME = re.compile(r"tmp[a-z0-9_]{8}\.draft")  # as `tempfile.mkstemp` makes them

# For each directory: how many more bytes this process may write before it trims there again.
_allowance: dict[Path, int] = {}


def directory() -> Path:
    """The folder of entries, which is `~/.cache/minductor/kernels` unless a variable moves it."""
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
    """The name of the entry for the kernel that is described."""
    return hashlib.sha256(_environment() + description.encode()).hexdigest()[:KEY_LENGTH]


def _is_private(status: os.stat_result) -> bool:
    """Whether a file is this user's, and nobody else may write to it."""
    if not hasattr(os, "geteuid"):
        return True  # Windows protects the home directory by other means
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def read(name: str) -> bytes | None:
    """The machine code that is stored under this name, or None."""
    path = directory() / name
    code = _code_in(path)
    if code is not None:
        # Many disks do not keep access times up to date, so record this use ourselves.
        with contextlib.suppress(OSError):
            os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
    return code


def _code_in(path: Path) -> bytes | None:
    """The machine code in a file, if that is an undamaged entry of this user's."""
    try:
        with open(path, "rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, code = file.read(DIGEST_SIZE), file.read()
    except OSError:
        return None
    return code if checksum == _checksum(path.name, code) else None


def write(name: str, code: bytes) -> None:
    """Store an entry by renaming a finished file, so that no reader sees half of one."""
    draft = None
    try:
        directory().mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=directory(), suffix=".draft")
        with open(descriptor, "wb") as file:
            file.write(_checksum(name, code) + code)
        os.replace(draft, directory() / name)
    except OSError as error:
        log.info("not cached: %s", error)
        if draft is not None:
            _delete(draft)
    # A full disk is a reason to trim too, so this does not depend on whether the write worked.
    _trim_if_due(directory(), _room_for(DIGEST_SIZE + len(code)))


def _room_for(size: int) -> int:
    return max(size, DISK_BLOCK)


def _trim_if_due(folder: Path, written: int) -> None:
    """Trim at a process's first write, and again whenever it has used up its allowance."""
    _allowance[folder] = _allowance.get(folder, 0) - written
    if _allowance[folder] < 0:
        _allowance[folder] = MAX_BYTES // TRIMS_PER_FILL
        try:
            _trim(folder)
        except OSError as error:
            log.info("cache not trimmed: %s", error)


def _trim(folder: Path) -> None:
    """Delete stale drafts, and keep only the most recently used entries that fit in the limit.

    This needs no lock. If another process wanted an entry that has just gone, it compiles it again.
    """
    entries = []
    for name, status in _private_files(folder):
        if ENTRY_NAME.fullmatch(name):
            entries.append((status.st_atime_ns, name, status.st_size))
        elif DRAFT_NAME.fullmatch(name) and time.time() - status.st_mtime > STALE_SECONDS:
            _delete(folder / name)

    total = 0
    for _, name, size in sorted(entries, reverse=True):  # the most recently used first
        total += _room_for(size)
        # Other programs name files by hashes too. Only the checksum proves that this one is ours.
        if total > MAX_BYTES and _code_in(folder / name) is not None:
            _delete(folder / name)


def _private_files(folder: Path) -> list[tuple[str, os.stat_result]]:
    """The user's own plain files, without links or directories."""
    files = []
    for name in os.listdir(folder):
        try:
            status = os.lstat(os.path.join(folder, name))
        except OSError:  # another process has deleted or renamed it
            continue
        if stat.S_ISREG(status.st_mode) and _is_private(status):
            files.append((name, status))
    return files


def _delete(path: str | Path) -> None:
    with contextlib.suppress(OSError):
        os.remove(path)
