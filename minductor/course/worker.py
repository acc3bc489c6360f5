"""The process that answers run in. Requests come on its input, and verdicts go to its output."""

import contextlib
import faulthandler
import importlib
import itertools
import json
import os
import pickle
import queue
import random
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import torch

from . import checks
from .authorship import attempt
from .checking import WrongAnswer
from .parcel import Parcel, unpack
from .tampering import Snapshot

LONGEST_FEEDBACK = 6000
CHECKER = ("minductor.course.", "torch.testing.")


def main() -> None:
    # Private copies, so that an answer can read, close or replace the usual ones.
    incoming, outgoing = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    faulthandler.enable(outgoing)
    with contextlib.suppress(OSError):  # if memory runs out, Linux is to end this process first
        Path("/proc/self/oom_score_adj").write_text("1000")
    warnings.filterwarnings("ignore", "Triton kernels run on CPU tensors")
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()

    def reply(token: str, **fields: Any) -> None:
        outgoing.write(f"\n{token}{json.dumps(fields)}\n".encode())
        outgoing.flush()

    last_check = time.time()
    while True:
        token, exercise, parcel, seconds = requests.get()
        os.chdir(parcel.directory)
        sys.path += [entry for entry in parcel.path if entry not in sys.path]
        _forget_edited_modules(since=last_check)
        last_check = time.time()
        checks.find(exercise)
        random.seed(0)
        torch.manual_seed(0)
        torch._dynamo.reset()
        before = Snapshot()
        reply(token, started=True)
        # This timer needs no help from Python, so it also ends a loop in compiled code.
        faulthandler.dump_traceback_later(seconds, exit=True, file=outgoing)
        status, feedback = _judge(exercise, parcel)
        faulthandler.cancel_dump_traceback_later()
        changed = before.changes()
        if patched := [name for name in changed if name.startswith(CHECKER)]:
            status, feedback = "failed", f"The answer changed `{patched[0]}`, which checks it."
        reusable = not changed and not _is_still_running(parcel)
        reply(token, status=status, feedback=feedback[:LONGEST_FEEDBACK], reusable=reusable)


def _listen(incoming: IO[bytes], requests: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            requests.put(pickle.load(incoming))
    finally:  # the notebook has gone
        if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(0)


def _forget_edited_modules(since: float) -> None:
    """A learner may keep helpers in a file of their own, and edit it between checks."""
    importlib.invalidate_caches()
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        if name.partition(".")[0] in ("minductor", "__main__") or file.startswith(sys.prefix):
            continue
        if os.path.isfile(file) and os.path.getmtime(file) > since:
            del sys.modules[name]


def _is_still_running(parcel: Parcel) -> bool:
    """Whether the answer has left a thread behind."""
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return any(f.f_code.co_filename in parcel.sources for stack in stacks for f, _ in stack)


def _judge(exercise: str, parcel: Parcel) -> tuple[str, str]:
    run = checks.find(exercise).run
    try:
        answer = unpack(parcel)
        with attempt(answer, parcel):
            return "passed", run(answer) or ""
    except BaseException as error:  # `exit()` too
        return "failed", _explained(error, parcel)


def _explained(error: BaseException, parcel: Parcel) -> str:
    """The feedback for an exception, with the learner's lines and none of the compiler's."""
    chain = list(itertools.islice(_causes(error), 20))
    for cause in chain:
        if isinstance(cause, WrongAnswer):
            return str(cause)
    notes = getattr(error, "__notes__", [])
    for cause in chain:
        stack = traceback.extract_tb(cause.__traceback__)
        if frames := [frame for frame in stack if frame.filename in parcel.sources]:
            places = [f"line {f.lineno}, in {f.name}:\n    {f.line}" for f in frames[-5:]]
            return "\n".join(["The answer raised an exception.", *places, _named(cause), *notes])
    cause = getattr(error, "inner_exception", error)  # without Dynamo's wrapping
    return "\n".join(["Using the answer led to an exception.", _named(cause), *notes])


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__


def _named(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:1500]


if __name__ == "__main__":
    main()
