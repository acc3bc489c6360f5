"""This module holds the rule by which the CPU target chooses between its own products and ATen's.

ATen calls MKL for products and oneDNN for convolution. Both are tuned by hand, and on a large
product of float32 there is little left to win. Generated code wins where they have to copy or
convert an operand first, where one side of a matrix is short, and where it can fuse the work on
either side. On a kind of processor that nobody has measured, the rule leaves them nearly all.

The rule reads only sizes, and never a clock. Inductor's counterparts are the `use_*_template`
functions in `utils.py`.
"""

import torch

from ....ir.dtypes import HALVES
from ....lowering.choices import Choice, Workload
from ....scheduler.attention import MAX_HEAD_WIDTH
from ..processor import Processor

# Below this many multiplications, a call takes ATen microseconds, and a compile takes a second.
MIN_WORK = 1 << 19
ROWS_OF_WORK = 8  # a product with fewer rows takes about as long, since it waits for memory
MIN_SIDE = 16  # a result that is shorter both ways cannot fill a vector
SMALL_MATRIX_SIDE = 64  # a square of float32 is then 16 KiB, and stays in the first-level cache
SHORT_SIDE = 32  # up to this, a product gains too little from MKL's own packing to repay it
SHORT_SIDE_IN_A_BATCH = 128
SHORT_SIDE_IN_BFLOAT16 = 16
MAX_KEYS = 2048  # longer rows of scores, for a block of queries, do not stay in the cache
MAX_CAUSAL_KEYS = 512  # ATen takes keys in blocks of this many, and skips those that are hidden
MAX_CHANNELS = 256  # on the narrower side of a 1 x 1 convolution
MAX_DEPTHWISE_WINDOW = 9
MIN_DEPTHWISE_ROW = 28  # pixels. A shorter row spends its time at its edges


def is_too_small(workload: Workload) -> bool:
    sides = workload.rows, workload.columns
    work = workload.batch * workload.depth
    for side in sides:
        work *= max(side, ROWS_OF_WORK)
    return work < MIN_WORK or max(sides) < MIN_SIDE or 0 in sides


def choose_on_cpu(workload: Workload, processor: Processor) -> Choice:
    sides = workload.rows, workload.columns
    if is_too_small(workload):
        return Choice(False, "it is too small to repay its compile")
    if workload.converts_an_operand and min(sides) <= SHORT_SIDE_IN_A_BATCH:
        return Choice(True, "ATen would need a converted copy of an operand")
    if not (processor.is_x86 and processor.has_fma):
        return Choice(False, "generated contractions have not been measured on this processor")
    if workload.dtype in HALVES:
        if _has_faster_instructions(workload, processor):
            return Choice(False, "this processor has instructions for 16-bit products")
        if workload.kind == "product":
            return Choice(True, "ATen is slow at such a 16-bit product on this processor")
    match workload.kind:
        case "product":
            return _choose_product(workload, processor)
        case "attention":
            return _choose_attention(workload)
        case "convolution":
            return _choose_convolution(workload)
        case "depthwise":
            return _choose_depthwise(workload)


def _has_faster_instructions(workload: Workload, processor: Processor) -> bool:
    """Whether ATen can multiply these 16-bit floats as they are, where we would widen them."""
    if processor.has_matrix_unit:
        return True
    if not (processor.multiplies_bfloat16 and workload.dtype == torch.bfloat16):
        return False
    # They gain little in an attention, and nothing where the time goes on waiting for memory.
    is_thin = min(workload.rows, workload.columns) <= SHORT_SIDE_IN_BFLOAT16
    return workload.kind != "attention" and not is_thin


def _choose_product(workload: Workload, processor: Processor) -> Choice:
    shortest, middle, _ = sorted([workload.rows, workload.columns, workload.depth])
    if workload.batch == 1 and middle <= SMALL_MATRIX_SIDE:
        return Choice(False, "one operand is so small that MKL needs no blocks for it")
    if not processor.suits_mkl:
        return Choice(True, "MKL is not at its best on this processor")
    if shortest <= SHORT_SIDE:
        return Choice(True, f"it is thin, with a side of {shortest}")
    if workload.batch > 1 and shortest <= SHORT_SIDE_IN_A_BATCH:
        return Choice(True, f"it is a batch of thin products, with a side of {shortest}")
    return Choice(False, "on this processor, MKL does a large product at least as fast")


def _choose_attention(workload: Workload) -> Choice:
    if workload.depth > MAX_HEAD_WIDTH:
        return Choice(False, f"its heads are more than {MAX_HEAD_WIDTH} wide")
    if workload.columns > MAX_KEYS and workload.rows > ROWS_OF_WORK:
        return Choice(False, f"it has more than {MAX_KEYS} keys, and ATen takes them in blocks")
    if workload.is_causal and workload.columns > MAX_CAUSAL_KEYS:
        return Choice(False, "ATen skips the blocks of keys that a causal mask hides")
    return Choice(True, "its rows of scores stay in the cache")


def _choose_convolution(workload: Workload) -> Choice:
    # A network's layers mostly differ in size, so each would need a compile of its own.
    if min(workload.rows, workload.depth) > MAX_CHANNELS:
        return Choice(False, "with so many channels, it would gain too little to repay its compile")
    return Choice(True, "oneDNN would first copy its operands into other layouts")


def _choose_depthwise(workload: Workload) -> Choice:
    if workload.depth > MAX_DEPTHWISE_WINDOW or workload.dtype != torch.float32:
        return Choice(False, "oneDNN is faster for a large window, or for this dtype")
    if workload.row_of_pixels < MIN_DEPTHWISE_ROW:
        return Choice(False, "its rows of pixels are too short to fill vectors")
    return Choice(True, "oneDNN would first copy its operands into other layouts")
