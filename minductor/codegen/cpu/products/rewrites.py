"""This module makes the rewrites of a product in turn, and records the plan after each."""

from collections.abc import Callable, Sequence

from ....ir.symbols import hint
from ....records import Tile
from ....scheduler.contractions import Contraction
from ....scheduler.nests import iterations
from ....scheduler.plan import KernelPlan
from ...rewriting import amount, applied, skipped
from ...target import PlanRewrite
from ..config import CpuConfig
from ..vectors import use_vectors
from .blocking import BlockedProduct, in_blocks
from .costs import ranked_tilings
from .matrices import Matrices
from .packing import pack_left, pack_right, transpose_sums
from .registers import tile_in_registers
from .tilings import Facts, Tiling, is_plain

BLOCKING, PACKING, REGISTER_TILING = "blocking", "packing", "register tiling"


def optimise_contraction(plan: KernelPlan, config: CpuConfig) -> list[PlanRewrite]:
    contraction = Contraction.of(plan)
    assert contraction is not None
    batch = hint(iterations(contraction.batch))
    matrices, tiling = best_tiling(contraction, batch, config, plan.tile)
    product = in_blocks(plan, matrices, tiling)
    return rewrite_products([product], lambda made: made[0].plan(plan, contraction.batch), config)


def best_tiling(
    contraction: Contraction, batch: int, config: CpuConfig, tile: Tile | None = None
) -> tuple[Matrices, Tiling]:
    """Choose the order of a contraction's operands, and a tiling: with `tile`, if any has it."""
    matrices = Matrices.of(contraction)
    ranked = all_tilings(matrices, batch, config)
    tiling = next((tiling for tiling in ranked if tiling.tile == tile), ranked[0])
    return (matrices.transposed() if tiling.is_transposed else matrices), tiling


def all_tilings(matrices: Matrices, batch: int, config: CpuConfig) -> list[Tiling]:
    """The tilings for both orders of a contraction's operands, the most promising first."""
    transposed = matrices.transposed()
    orders = Facts.of(matrices, False, batch, config), Facts.of(transposed, True, batch, config)
    return ranked_tilings(orders, config)


def rewrite_products(
    products: Sequence[BlockedProduct],
    as_plan: Callable[[Sequence[BlockedProduct]], KernelPlan],
    config: CpuConfig,
) -> list[PlanRewrite]:
    """Make the rewrites that follow blocking. `as_plan` puts the products into their kernel."""
    rewrites = [applied(BLOCKING, as_plan(products), *map(_describe_blocks, products))]
    if not config.packing:
        return [*rewrites, skipped(PACKING, rewrites[-1].plan, "it is switched off")]

    reasons: list[str] = []
    products = [_pack(product, config, reasons) for product in products]
    rewrites.append(applied(PACKING, as_plan(products), *reasons))
    if not config.register_tiling:
        return [*rewrites, skipped(REGISTER_TILING, rewrites[-1].plan, "it is switched off")]

    products = [tile_in_registers(product, config.prefetching) for product in products]
    reasons = [_describe_tile(product.tiling, config) for product in products]
    rewrites.append(applied(REGISTER_TILING, as_plan(products), *reasons))
    lanes = frozenset().union(*(product.lanes for product in products))
    return [*rewrites, use_vectors(rewrites[-1].plan, lanes, config)]


def _pack(product: BlockedProduct, config: CpuConfig, reasons: list[str]) -> BlockedProduct:
    """Pack what needs it, and add to `reasons` what was done."""
    tiling, matrices = product.tiling, product.matrices
    when = "once for many blocks of rows" if tiling.packs_once else "a block at a time"
    if tiling.packs_right:
        reasons.append(f"the right operand is packed {when}")
        product = pack_right(product)
    else:
        reasons.append("the right operand is read only once, and so is not packed")
    if tiling.along_depth or is_plain(matrices, config):
        reasons.append("the left one is read where it is")
    else:
        reasons.append("the left one is packed, since it has a prologue or is stored by columns")
        product = pack_left(product)
    if tiling.transposes_sums:
        reasons.append("the sums are transposed for the epilogue")
        product = transpose_sums(product)
    return product


def _describe_blocks(product: BlockedProduct) -> str:
    tiling = product.tiling
    text = (
        f"blocks of {tiling.block_rows} x {tiling.block_columns} results take "
        f"{tiling.block_depth} terms at a time"
    )
    return f"the operands swap places, and {text}" if tiling.is_transposed else text


def _describe_tile(tiling: Tiling, config: CpuConfig) -> str:
    used = tiling.tile_rows * tiling.tile_columns
    direction = "the depth"
    if not tiling.along_depth:
        used, direction = used // tiling.lanes, "its rows"
    return (
        f"a tile of {tiling.tile_rows} x {tiling.tile_columns} sums, with vectors along "
        f"{direction}, takes {used} of {amount(config.processor.registers, 'register')}"
    )
