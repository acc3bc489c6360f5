"""The disk cache saves compiles, and no damage to it can change an answer."""

import errno
import logging
import os
import signal
import stat
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import check, run_python

from minductor.runtime import cache, jit, launcher

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs signals, file modes or links")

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


def backdate(path, seconds):
    then = time.time() - seconds
    os.utime(path, (then, then))


@pytest.mark.slow
def test_processes_at_once_and_then_one_that_compiles_nothing(directory):
    with ThreadPoolExecutor(2) as pool:
        counts = list(pool.map(lambda _: int(run_python(PROGRAM)), range(2)))
    assert sum(counts) >= 2
    assert int(run_python(PROGRAM, PYTHONHASHSEED="123")) == 0


@pytest.mark.slow
@posix_only
def test_a_killed_writer(directory):
    killed_before_renaming = (
        "import os, signal\nos.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)"
    )
    source = textwrap.dedent(PROGRAM).replace(
        "compiles, to", f"{killed_before_renaming}\ncompiles, to"
    )
    assert subprocess.run([sys.executable, "-c", source]).returncode == -signal.SIGKILL
    (draft,) = directory.iterdir()
    assert draft.suffix == ".draft"
    backdate(draft, 2 * cache.STALE_SECONDS)
    assert int(run_python(PROGRAM)) == 2
    assert not draft.exists()


@posix_only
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


def test_identical_kernels_compile_once(directory, caplog, monkeypatch):
    monkeypatch.setattr(launcher, "_addresses", {})

    def layers(x, w):
        for _ in range(5):
            x = (x @ w).sin() * 0.123
        return x

    with caplog.at_level(logging.DEBUG, logger=launcher.__name__):
        check(layers, torch.randn(3, 3), torch.randn(3, 3), left_to_aten={"mm"})
    assert sum(record.name == launcher.__name__ for record in caplog.records) == 1


CODE = b"machine code"


@pytest.fixture
def room_for_four(directory, monkeypatch):
    """A full cache. The names of its entries, from the oldest to the newest."""
    monkeypatch.setattr(cache, "MAX_BYTES", 4 * cache.DISK_BLOCK)
    names = [cache.key(f"old {k}") for k in range(4)]
    for age, name in zip((400, 300, 200, 100), names, strict=True):
        cache.write(name, CODE)
        backdate(directory / name, age)
    return names


def test_the_least_recently_used_entry_goes_first(directory, room_for_four):
    oldest, second, *others = room_for_four
    written = (directory / oldest).stat().st_mtime_ns
    assert cache.read(oldest) == CODE
    cache.write(cache.key("new"), CODE)
    assert set(os.listdir(directory)) == {oldest, *others, cache.key("new")}
    assert cache.read(second) is None
    assert (directory / oldest).stat().st_mtime_ns == written  # a use is not a change


def test_a_large_entry_displaces_several(directory, room_for_four):
    cache.write(cache.key("large"), bytes(5 * cache.DISK_BLOCK // 2))
    assert set(os.listdir(directory)) == {room_for_four[-1], cache.key("large")}


def test_an_evicted_kernel_is_compiled_again(directory, compiles, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 0)
    assert (compiles(), compiles()) == (1, 1)
    assert os.listdir(directory) == []


def test_only_stale_drafts_are_deleted(directory, room_for_four):
    stale, in_progress = directory / "tmpabcd_123.draft", directory / "tmpabcd_456.draft"
    for draft in (stale, in_progress):
        draft.touch(mode=0o600)
    backdate(stale, 2 * cache.STALE_SECONDS)
    cache.write(cache.key("new"), CODE)
    assert list(directory.glob("*.draft")) == [in_progress]


@posix_only
def test_files_that_are_not_ours_are_never_deleted(directory, room_for_four, monkeypatch):
    foreign = [directory / name for name in ("notes.txt", "chapter.draft", "a" * 40)]
    for path in foreign:
        path.touch(mode=0o600)
        path.write_text("somebody's work, which is longer than a checksum")
    folder, link = directory / ("b" * 40), directory / room_for_four[0]
    folder.mkdir(mode=0o700)
    elsewhere = link.rename(directory.parent / link.name)
    link.symlink_to(elsewhere)
    for path in (*foreign, folder):
        backdate(path, 2 * cache.STALE_SECONDS)

    monkeypatch.setattr(cache, "MAX_BYTES", 0)
    cache.write(cache.key("new"), CODE)
    assert set(directory.iterdir()) == {*foreign, folder, link}
    assert elsewhere.exists()


def test_the_directory_is_seldom_scanned(directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 320 * cache.DISK_BLOCK)
    scans, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: scans.append(path) or listdir(path))
    for k in range(500):
        cache.write(cache.key(str(k)), CODE)
    assert 1 <= scans.count(directory) <= 25
    assert 320 <= len(listdir(directory)) <= 340


@pytest.mark.parametrize("function", ["listdir", "lstat", "remove", "utime"])
def test_a_failure_to_trim_loses_nothing(function, directory, room_for_four, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    with monkeypatch.context() as patch:
        patch.setattr(os, function, fail)
        cache.write(cache.key("new"), CODE)
        code = cache.read(cache.key("new"))
    assert code == CODE


@pytest.mark.slow
def test_processes_that_trim_at_once(directory):
    program = """
        from minductor.runtime import cache
        cache.MAX_BYTES = 8 * cache.DISK_BLOCK
        for k in range(2000):
            name, code = cache.key(str(k % 30)), bytes([k % 30]) * 100
            assert cache.read(name) in (None, code)
            cache.write(name, code)
    """
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_python, [program] * 2))
    assert 1 <= len(os.listdir(directory)) <= 8
