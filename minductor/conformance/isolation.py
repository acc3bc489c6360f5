"""Runs cases in another process, so that a target which crashes or hangs takes only that with it.

The child is sent the target, and sends back each plan that it turns to and each result. So when
it falls silent, the parent knows which kernel was to blame.
"""

import contextlib
import faulthandler
import io
import linecache
import marshal
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import types
from collections.abc import Iterator, Sequence
from typing import IO, Any

import torch

from ..codegen.target import Target
from .report import Result
from .running import Case
from .suite import run_cases, select

STARTUP_SECONDS = 300  # for importing torch from a cold disk; not counted against a case
LAST_WORDS = 12  # lines

# The child keeps its real output for replies before it imports anything that might print.
BOOTSTRAP = f"""
import faulthandler, os
replies = open(os.dup(1), "wb")
os.dup2(2, 1)
faulthandler.enable()
faulthandler.dump_traceback_later({STARTUP_SECONDS}, exit=True)
from {__name__} import serve
serve(replies)
"""


def run_isolated(
    target: Target, cases: Sequence[Case], device: str, fail_fast: bool, seconds: float
) -> list[Result]:
    """The results, up to and including the case that ended the process if one did."""
    request = (_packed(target), [case.name for case in cases], device, fail_fast, seconds)
    results: list[Result] = []
    plan = None
    # Files, not pipes: a process that the target started could hold a pipe open for ever.
    with tempfile.TemporaryFile() as replies, tempfile.TemporaryFile() as printed:
        code = _run_child(pickle.dumps(request), replies, printed)
        for reply in _read_all(replies):
            if isinstance(reply, Result):
                results.append(reply)
            plan = reply if isinstance(reply, str) else ""
        printed.seek(max(0, printed.seek(0, os.SEEK_END) - 100_000))
        output = printed.read().decode(errors="replace")
    if plan is None:
        raise RuntimeError(f"the target could not be loaded in another process:\n{output[-3000:]}")
    if len(results) < len(cases) and not (fail_fast and results and results[-1].status == "failed"):
        results.append(_post_mortem(cases[len(results)], code, seconds, output, plan))
    return results


def _run_child(request: bytes, replies: IO[bytes], printed: IO[bytes]) -> int:
    child = subprocess.Popen(
        [sys.executable, "-P", "-u", "-c", BOOTSTRAP],
        stdin=subprocess.PIPE,
        stdout=replies,
        stderr=printed,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
    )
    try:
        child.communicate(request)
    finally:  # which includes the author interrupting the cell
        with contextlib.suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(child.pid, signal.SIGKILL)  # with any compiler that it has started
            child.kill()
    return child.wait()


def _read_all(replies: IO[bytes]) -> Iterator[Result | str]:
    replies.seek(0)
    with contextlib.suppress(EOFError, pickle.UnpicklingError):  # it may have died part-way
        while True:
            yield pickle.load(replies)


def _post_mortem(case: Case, code: int, seconds: float, output: str, plan: str) -> Result:
    """`output` ends with the stack that Python dumped, innermost call first, if it had time."""
    start = max(output.rfind("Timeout ("), output.rfind("Fatal Python error"))
    if output.startswith("Timeout (", max(start, 0)):
        reason = f"it was stopped after {seconds:g} seconds"
    else:
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        reason = f"it crashed the process ({cause})"
    before, stack = (output, "") if start < 0 else (output[:start], output[start:])
    main_thread = stack.rpartition("(most recent call first)")[2]  # it is listed last
    frames = [line for line in main_thread.splitlines() if line.startswith('  File "')]
    evidence = [*before.splitlines()[-LAST_WORDS:], *(frame.strip() for frame in frames[:3])]
    details = filter(None, [case.describe(), "\n".join(evidence), plan])
    return Result(case.name, "failed", reason, "\n\n".join(details))


def serve(replies: IO[bytes]) -> None:
    """The child's whole life."""
    packed, names, device, fail_fast, seconds = pickle.load(sys.stdin.buffer)
    target, cases = _unpacked(*packed), select(names)

    def send(reply: Result | str) -> None:
        pickle.dump(reply, replies)
        replies.flush()

    # This timer needs no help from Python, so it also ends a loop in compiled code.
    send("")
    faulthandler.dump_traceback_later(seconds, exit=True)
    for result in run_cases(target, cases, torch.device(device), fail_fast, send):
        send(result)
        faulthandler.dump_traceback_later(seconds, exit=True)
    os._exit(0)  # without waiting for any thread that the target has left


def _packed(target: Target) -> tuple[bytes, dict[str, list[str]]]:
    """The target, and the text of the notebook cells that its code came from."""
    try:
        import cloudpickle
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "isolate=True needs cloudpickle: pip install cloudpickle"
        ) from None
    sources = {}
    seen: set[str] = set()
    copied_modules = contextlib.ExitStack()

    def copy_if_out_of_reach(name: str) -> None:
        """cloudpickle sends only a name for what is in a module, and the child imports that."""
        if name in seen or name in cloudpickle.list_registry_pickle_by_value():
            return
        seen.add(name)
        if name != "__main__" and name in sys.modules and not _can_be_imported(name):
            cloudpickle.register_pickle_by_value(sys.modules[name])
            copied_modules.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])

    class Packer(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> bytes | str | None:
            if value is torch.ops:  # cloudpickle goes after it if code has the two names
                return "torch.ops"
            if isinstance(value, type | types.FunctionType):
                copy_if_out_of_reach(value.__module__)
            elif isinstance(value, types.ModuleType):
                copy_if_out_of_reach(value.__name__)
            if not isinstance(value, types.CodeType):
                return None
            sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.dumps(value)  # cloudpickle would drop its file name

    try:
        with copied_modules:
            Packer(file := io.BytesIO()).dump(target)
    except Exception as error:
        raise TypeError(
            f"the target cannot be copied to another process ({error}). Check a new instance, or "
            "pass isolate=False."
        ) from error
    return file.getvalue(), sources


def _can_be_imported(module: str) -> bool:
    """Whether a new process would find it by name. It would not find one loaded from a path."""
    package = module.partition(".")[0]
    # `importlib.util.find_spec` would answer from `sys.modules`, without searching.
    return any(finder.find_spec(package, None) for finder in sys.meta_path)


def _unpacked(pickled: bytes, sources: dict[str, list[str]]) -> Target:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, saved: bytes | str) -> Any:
            return marshal.loads(saved) if isinstance(saved, bytes) else torch.ops

    for name, lines in sources.items():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    return Unpacker(io.BytesIO(pickled)).load()
