"""Finds the lines of the user's program that led to the compiled graph that is about to run.

Dynamo usually captures a function together with those that it calls. If one of them holds a graph
break, Python makes that call itself, and the function is compiled on its own. Its graphs then say
nothing of who called it, so we look at Python's own stack while they run:

    def f(x):                 the stack, as the graph for `y + 1` runs
        return helper(x)      f                         is making a call
    def helper(y):
        print(y)              helper                    has stopped at a break
        return y + 1          the rest of helper        runs the graph

Dynamo makes "the rest of helper" a function of its own, which it calls a *resume function*.
"""

import inspect
import itertools
import linecache
from types import FrameType
from typing import NamedTuple

import torch
from torch._dynamo import eval_frame
from torch._dynamo.resume_execution import TORCH_DYNAMO_RESUME_IN_PREFIX
from torch._dynamo.utils import orig_code_map


class Caller(NamedTuple):
    """A line that is waiting for a graph: in a call that it makes, or else at a graph break."""

    file: str
    line: int
    code: str
    is_call: bool


def is_torchs(file: str) -> bool:
    return file.startswith(tuple(torch.__path__))


def callers() -> list[Caller]:
    """List the lines between `torch.compile` and the function whose graph this is called from."""
    found = []
    for frame, callee in itertools.pairwise(_compiled_stack()):
        file, line = frame.f_code.co_filename, frame.f_lineno
        if line is not None and not is_torchs(file):
            is_call = not callee.f_code.co_name.startswith(TORCH_DYNAMO_RESUME_IN_PREFIX)
            found.append(Caller(file, line, linecache.getline(file, line).strip(), is_call))
    return found


def _compiled_stack() -> list[FrameType]:
    """The running functions, from the first of `torch.compile` to the last that Dynamo rewrote."""
    stack = []
    frame = inspect.currentframe()
    while frame is not None and frame.f_code not in orig_code_map:
        frame = frame.f_back
    while frame is not None:
        stack.append(frame)
        frame = frame.f_back
    while stack and stack[-1].f_code.co_filename != eval_frame.__file__:
        stack.pop()
    return stack[::-1]
