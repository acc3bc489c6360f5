"""The disk cache saves compiles, and no damage to it can change an answer."""

import errno
import logging
import os
import signal
import stat
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import check, run_python

from minductor.runtime import cache, jit, launcher

PROGRAM = """
    import torch
    from minductor.runtime import jit
    compiles, to_llvm = [], jit.to_llvm
    jit.to_llvm = lambda *args: compiles.append(1) or to_llvm(*args)
    f = lambda x: (x.softmax(0), x.t().exp().sum(0))
    x = torch.randn(9, 20)
    torch.testing.assert_close(torch.compile(f, backend="minductor")(x), f(x))
    print(len(compiles))
"""


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MINDUCTOR_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


@pytest.fixture
def compiles(monkeypatch, caplog):
    """Run one small function as a new process would, and count the kernels that it compiles."""

    def run():
        monkeypatch.setattr(launcher, "_addresses", {})
        caplog.clear()
        with caplog.at_level(logging.DEBUG, logger=launcher.__name__):
            check(lambda x: x * 3 + 2, torch.randn(11))
        return sum(record.name == launcher.__name__ for record in caplog.records)

    return run


def test_processes_at_once_and_then_one_that_compiles_nothing(directory):
    with ThreadPoolExecutor(2) as pool:
        counts = list(pool.map(lambda _: int(run_python(PROGRAM)), range(2)))
    assert sum(counts) >= 2
    assert int(run_python(PROGRAM, PYTHONHASHSEED="123")) == 0


@pytest.mark.slow
def test_a_killed_writer(directory):
    killed_before_renaming = (
        "import os, signal\nos.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)"
    )
    source = textwrap.dedent(PROGRAM).replace(
        "compiles, to", f"{killed_before_renaming}\ncompiles, to"
    )
    assert subprocess.run([sys.executable, "-c", source]).returncode == -signal.SIGKILL
    assert [path.suffix for path in directory.iterdir()] == [".draft"]
    assert int(run_python(PROGRAM)) == 2


def test_entries_are_private(directory, compiles):
    assert (compiles(), compiles()) == (1, 0)
    (entry,) = directory.iterdir()
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600
    entry.chmod(0o666)  # anybody could have changed it
    assert (compiles(), compiles()) == (1, 0)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:200] + b"\xff" * 9 + b[209:]]
)
def test_a_damaged_entry_is_replaced(damage, directory, compiles):
    compiles()
    (entry,) = directory.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (compiles(), compiles()) == (1, 0)


def test_a_directory_that_cannot_be_made(directory, compiles):
    directory.write_text("a file is in the way")
    assert (compiles(), compiles()) == (1, 1)


@pytest.mark.parametrize(("function", "code"), [("open", errno.EROFS), ("replace", errno.ENOSPC)])
def test_a_read_only_or_full_disk(function, code, directory, compiles, monkeypatch):
    real = getattr(os, function)

    def fail_in_cache(path, *args, **kwargs):
        if str(path).startswith(str(directory)):
            raise OSError(code, os.strerror(code))
        return real(path, *args, **kwargs)

    monkeypatch.setattr(os, function, fail_in_cache)
    assert (compiles(), compiles()) == (1, 1)
    assert list(directory.iterdir()) == []


def test_the_key_depends_on_versions_and_processor(monkeypatch):
    monkeypatch.setattr(cache, "_environment", cache._environment.__wrapped__)
    keys = {cache.key("a"), cache.key("b")}
    monkeypatch.setattr(cache.numba, "__version__", "0.0")
    keys.add(cache.key("a"))
    triple, processor, features = jit.host()
    monkeypatch.setattr(jit, "host", lambda: (triple, processor, features + ",+new"))
    assert len(keys | {cache.key("a")}) == 4


def test_identical_kernels_compile_once(directory, caplog):
    def layers(x, w):
        for _ in range(5):
            x = (x @ w).sin() * 0.123
        return x

    with caplog.at_level(logging.DEBUG, logger=launcher.__name__):
        check(layers, torch.randn(3, 3), torch.randn(3, 3), left_to_aten={"mm"})
    assert sum(record.name == launcher.__name__ for record in caplog.records) == 1
