"""Chooses between ATen and generated code by timing both, which is called *autotuning*.

A rule can only estimate. With `mode="max-autotune"`, each way to compute a matrix product, a
convolution or an attention is compiled by itself, checked against ATen, and run a few times:

    timed aten.convolution.default(float32[1, 64, 28, 28], float32[96, 64, 1, 1]) for convolution
               353.8 us  ATen
      wins     214.4 us  generated code (6 x 64 tiles)
               228.7 us  generated code (8 x 32 tiles)

The times go into the kernel cache, so that a later process need not take them again. `trials.py`
makes the operands. Inductor's counterpart is `AlgorithmSelectorCache`, in `select_algorithm.py`.
"""

import functools
import hashlib
import importlib.util
import json
import statistics
import time
from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import blame
from ..frontend.capture import CompiledGraph
from ..frontend.graphs import FxGraph, origin
from ..ir.dtypes import HALVES
from ..ir.symbols import hint
from ..lowering.choices import Choice, Workload
from ..lowering.graph import lower
from ..options import Options
from ..progress import doing_only
from ..records import Tile, Timing, Way
from ..runtime import cache
from ..scheduler.attention import MAX_HEAD_WIDTH
from ..scheduler.contractions import Contraction
from ..scheduler.nests import iterations
from ..scheduler.schedule import Schedule, schedule
from .cpu import NumbaTarget
from .cpu.products.matrices import Matrices
from .cpu.products.rewrites import all_tilings
from .cpu.products.rule import is_too_small
from .gpu import TritonTarget
from .target import Target
from .trials import Trial, UnknownSize, outside_tracing
from .wrapper import generate

MAX_TILES = 3  # each costs a compile

# In a round, each way runs once. Rounds go on until they have taken this long, within the limits.
SECONDS_OF_ROUNDS = 0.5
MIN_ROUNDS, MAX_ROUNDS = 3, 100

# How far a result may be from ATen's, as a fraction of the largest element.
TOLERANCE, TOLERANCE_OF_HALVES = 1e-3, 5e-2

ATEN = Way(generates=False)


@dataclass(frozen=True)
class Contestant:
    way: Way
    run: CompiledGraph


def autotune(target: Target, options: Options, workload: Workload, timings: list[Timing]) -> Choice:
    """Choose the fastest way. `timings` holds those of this graph so far, and is added to."""
    if not _is_worth_timing(target, workload):
        return target._choose(workload)
    try:
        trial = Trial(workload.node)
    except UnknownSize:
        return target._choose(workload)

    # Extensions are for the user's own graph, and must not be called for a trial.
    options = replace(options, lowerings={}, fusion_policy=None, plan_passes=())
    key = _key(trial, options, workload.device)
    timing = next((earlier for earlier in timings if earlier.key == key), None)
    if timing is None:
        seconds = _recall(key)
        is_remembered = seconds is not None
        if seconds is None:
            with blame("autotuning", origin(workload.node)), outside_tracing():
                with doing_only(f"autotuning workload {len(timings) + 1}, a {workload.kind}"):
                    seconds = _measure(trial, target, options, workload)
                trial.forget_tensors()
            if seconds is None:
                return Choice(False, "ATen rejects its operands, so it cannot be timed")
            _remember(key, seconds)
        timing = Timing(str(trial), [], seconds, is_remembered, key)
        timings.append(timing)
    timing.nodes.append(workload.node.name)
    return Choice(timing.winner.generates, _reason(timing), timing.winner.tile)


def _is_worth_timing(target: Target, workload: Workload) -> bool:
    if is_too_small(workload):
        return False
    if workload.kind == "attention" and workload.depth > MAX_HEAD_WIDTH:
        return False  # it would not be one kernel, so all its scores would need memory
    # An interpreter's times mean nothing, and a user's target may not even run on this machine.
    if workload.device.type == "cuda":
        can_run = torch.cuda.is_available() and importlib.util.find_spec("triton") is not None
        return type(target) is TritonTarget and can_run
    return type(target) is NumbaTarget


def _reason(timing: Timing) -> str:
    """Say what won, and compare it with the best of the other side."""
    winner, seconds = timing.winner, timing.seconds
    others = [way for way in seconds if way.generates != winner.generates]
    if not others:
        return "its lowering declines it, so only ATen was timed"
    rival = min(others, key=seconds.__getitem__)
    speedup = seconds[rival] / seconds[winner]
    return f"when timed, {winner} was {speedup:.2f} times as fast as {rival}"


# Timing.


def _measure(
    trial: Trial, target: Target, options: Options, workload: Workload
) -> dict[Way, float] | None:
    """The typical time of each way. It is None for a call that eager would not make either."""
    inputs = trial.inputs()
    try:
        expected = trial.run_eagerly(next(inputs))
    except RuntimeError:  # the user will meet this error when the compiled function runs
        return None
    contestants = []
    for way in _ways(trial, target, options, workload):
        run = generate(_schedule(trial, way, target, options), target, "inference").load()
        (actual,) = run(next(inputs))  # a first call is slow, so it is not timed
        _check(way, actual, expected)
        contestants.append(Contestant(way, run))
    return _race(contestants, inputs, workload.device)


def _schedule(trial: Trial, way: Way, target: Target, options: Options) -> Schedule:
    """Compile a trial as far as its plans. ATen's way is too, so that both have a wrapper."""
    choice = Choice(way.generates, "it is being timed", way.tile)
    graph = FxGraph(trial.graph, torch.nn.Module())
    program = lower(graph, options, target.supports, choose=lambda workload: choice)
    return schedule(program, target.workers, [], lambda device: target._fuses_attention)


def _ways(trial: Trial, target: Target, options: Options, workload: Workload) -> list[Way]:
    generated = Way(generates=True)
    plans = _schedule(trial, generated, target, options)
    if any(fallback.origin.node == trial.call.name for fallback in plans.fallbacks):
        return [ATEN]
    if isinstance(target, NumbaTarget) and options.tiling and workload.kind != "attention":
        for plan in plans.kernels:
            if contraction := Contraction.of(plan):
                batch = hint(iterations(contraction.batch))
                config = target._configure(plan, options)
                tilings = all_tilings(Matrices.of(contraction), batch, config)
                tiles = _varied([tiling.tile for tiling in tilings])
                return [ATEN, *(Way(generates=True, tile=tile) for tile in tiles)]
    return [ATEN, generated]


def _varied(ranked: list[Tile]) -> list[Tile]:
    """Pick a few tiles that the estimate likes, and that are unlike enough to be worth a compile.

    A row more or less changes little. What the estimate is most likely to misjudge is the order of
    the operands and the direction of the vectors, so the best tile that differs there comes second.
    """
    best_of_kind: dict[tuple[bool, bool, int], Tile] = {}
    for tile in ranked:
        width = 0 if tile.along_depth else tile.columns  # along the depth, columns are like rows
        best_of_kind.setdefault((tile.is_transposed, tile.along_depth, width), tile)
    best, *rest = best_of_kind.values()
    for tile in rest:
        if (tile.is_transposed, tile.along_depth) != (best.is_transposed, best.along_depth):
            rest.remove(tile)
            return [best, tile, *rest][:MAX_TILES]
    return [best, *rest][:MAX_TILES]


def _check(way: Way, actual: Tensor, expected: Tensor) -> None:
    """Raise if a result is wrong. That is a bug in the compiler, which to drop it would hide."""
    tolerance = TOLERANCE_OF_HALVES if expected.dtype in HALVES else TOLERANCE
    largest = expected.nan_to_num(0, 0, 0).abs().max().item()
    if not torch.allclose(actual, expected, rtol=0, atol=tolerance * largest, equal_nan=True):
        error = (actual - expected).abs().max().item()
        raise AssertionError(f"{way} is {error:.3g} from eager's results, of up to {largest:.3g}")


def _race(
    contestants: list[Contestant], inputs: Iterator[list[Tensor]], device: torch.device
) -> dict[Way, float]:
    """Take turns, so that a busy spell slows all alike. A median ignores the odd slow call."""
    samples: dict[Way, list[float]] = {contestant.way: [] for contestant in contestants}
    for rounds in range(MAX_ROUNDS):
        if rounds >= MIN_ROUNDS and sum(map(sum, samples.values())) >= SECONDS_OF_ROUNDS:
            break
        first = rounds % len(contestants)  # so that none always opens a round
        for contestant in contestants[first:] + contestants[:first]:
            samples[contestant.way].append(time_one_call(contestant, next(inputs), device))
    return {way: statistics.median(seconds) for way, seconds in samples.items()}


def time_one_call(contestant: Contestant, inputs: list[Tensor], device: torch.device) -> float:
    """This is the only place that reads a clock."""
    _wait_for(device)
    start = time.perf_counter()
    contestant.run(inputs)
    _wait_for(device)
    return time.perf_counter() - start


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":  # a call returns as soon as its kernels are in the GPU's queue
        torch.cuda.synchronize(device)


# Remembering.


def _key(trial: Trial, options: Options, device: torch.device) -> str:
    """A hash of all that decides the times. The cache adds the processor and Numba's version."""
    work = str(trial.graph), trial.operands, torch.get_num_threads()
    settings = [getattr(options, x.name) for x in fields(options) if x.type in (bool, int)]
    return cache.key(repr(("timing", work, settings, _hash_of_compiler(), _libraries(device))))


def _libraries(device: torch.device) -> list[object]:
    """The versions of ATen and what it calls, and the switches by which a user changes them."""
    backends: Any = torch.backends
    facts: list[object] = [torch.__version__, torch.__config__.show()]
    if device.type == "cuda":
        facts += [torch.cuda.get_device_name(device), importlib.import_module("triton").__version__]
        facts += [backends.cudnn.enabled, backends.cudnn.benchmark]
        facts += [backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision]
    else:
        facts += [backends.mkldnn.enabled]
        facts += [backends.mkldnn.matmul.fp32_precision, backends.mkldnn.conv.fp32_precision]
    return facts


@functools.cache
def _hash_of_compiler() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for stage in ("ir", "lowering", "scheduler", "codegen", "runtime"):
        for path in sorted((package / stage).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _remember(key: str, seconds: dict[Way, float]) -> None:
    rows = [(*astuple(way), taken) for way, taken in seconds.items()]
    cache.write(key, json.dumps(rows).encode())


def _recall(key: str) -> dict[Way, float] | None:
    """The times under this key. The cache has a checksum, so they are as this code wrote them."""
    entry = cache.read(key)
    if entry is None:
        return None
    seconds = {}
    for generates, tile, taken in json.loads(entry):
        seconds[Way(generates, Tile(*tile) if tile else None)] = taken
    return seconds
