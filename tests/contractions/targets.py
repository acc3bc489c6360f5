"""Targets that run the CPU's rewrites for any processor, and with small blocks."""

from dataclasses import replace

from minductor.codegen.cpu import NumbaTarget
from minductor.codegen.cpu.processor import AVX2, AVX512, NEON
from minductor.codegen.interpreter import InterpreterTarget
from minductor.scheduler.plan import Loop

PROCESSORS = [AVX2, AVX512, NEON]


class Configured(NumbaTarget):
    """LLVM cuts up any vector to suit the host, so every processor's tiles can run here."""

    claims_contractions = True

    def __init__(self, **fields):
        self.fields = fields

    def _configure(self, plan, options):
        return replace(super()._configure(plan, options), **self.fields)


class Rewritten(InterpreterTarget):
    """Interprets what the CPU target made of each plan, and so checks every address in that."""

    claims_contractions = True

    def __init__(self, **fields):
        self.cpu = Configured(**fields)

    def emit(self, plan, options):
        made = self.cpu.optimise(plan, options)
        # With no outer loops there is one copy of each local, and a stray index falls outside it.
        serial = replace(made, outer=(), steps=Loop.over(made.outer, made.steps))
        return super().emit(serial, options)


def random_fields(random):
    """Blocks small enough that tiny products have several each way."""
    return {
        "processor": random.choice(PROCESSORS),
        "threads": random.choice([1, 2, 3, 4]),
        "block_rows": random.choice([5, 16, 256]),
        "block_columns": random.choice([8, 32, 128]),
        "block_depth": random.choice([2, 16, 256]),
    }


def make_target(name, random):
    if name == "numba":
        return Configured(**random_fields(random))
    if name == "rewritten":
        return Rewritten(**random_fields(random))
    return name
