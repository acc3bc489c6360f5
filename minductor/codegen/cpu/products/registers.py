"""This rewrite keeps a tile of sums in registers while it takes a whole run of terms.

`sums[row, column] += a * b` makes three loads and a store for one multiplication. But with a *tile*
of 6 x 16 sums in variables of their own, each round loads 6 + 16 numbers, and multiplies 96 times:

    for row in range(96):                       for row_tile in range(16):
        for k in range(256):                        tile0[:] = tile1[:] = ... = tile5[:] = 0
            for column in range(16):                for k in range(256):
                sums[row, column] += (      ->          for lane in range(16):
                    a[row, k] * b[k, column])               tile0[lane] += a[..., k] * b[k, lane]
                                                            ... and likewise for tile1 to tile5
                                                    sums[6*row_tile, :] += tile0[:], and so on

A product with only a column or two cannot fill the lanes that way. Its lanes run along k instead:
each variable holds 8 parts of one sum, and they are added together at the end.

Either way a sum starts afresh for each run, which keeps a long one accurate. Inductor calls these
loops the micro-kernel, and has them in `codegen/cpp_micro_gemm.py`.
"""

from dataclasses import replace

from sympy import Expr, Integer

from ....ir import ops
from ....ir.layout import Buffer
from ....ir.simplify import exact_quotient, simplify
from ....ir.symbols import ZERO, FloorDiv, LoopVar, Min, loop_var
from ....ir.values import ReductionType, Store, Value
from ....scheduler.plan import Loop, Step
from .blocking import BlockedProduct, body, loop, tiles_of
from .prefetching import prefetch_before_tile, prefetch_in_each_round, prefetch_next_tile


def tile_in_registers(product: BlockedProduct, prefetches: bool) -> BlockedProduct:
    tiling = product.tiling
    row_tile, row_tiles = tiles_of(product.rows, tiling.tile_rows)
    column_tile, column_tiles = tiles_of(product.columns, tiling.tile_columns)
    lane = loop_var("lane", Integer(tiling.lanes if tiling.along_depth else tiling.tile_columns))
    one_tile = _along_depth if tiling.along_depth else _along_rows
    # A block that is one tile high, or one tile wide, needs no loop that way.
    down = ZERO if row_tile.size == 1 else row_tile
    across = ZERO if column_tile.size == 1 else column_tile
    variables, steps = one_tile(product, down, across, lane, prefetches)

    left_over: tuple[Step, ...] = ()
    if not (tiling.packs_right or product.has_whole_tiles):  # no vector may run off the end
        column_tiles = FloorDiv(product.columns.length, tiling.tile_columns)
        variables.append(product.new_local("total"))
        left_over = _columns_from(product, tiling.tile_columns * column_tiles, variables[-1])
    for var, count in ((column_tile, column_tiles), (row_tile, row_tiles)):
        if var.size != 1 or left_over:
            steps = (Loop(var, ZERO, simplify(count), steps),)
    return replace(
        product,
        multiply=steps + left_over,
        is_cleared=_how_to_store(product) is not None,
        locals=(*product.locals, *variables),
        lanes=product.lanes | {lane},
    )


def _columns_from(product: BlockedProduct, first: Expr, total: Buffer) -> tuple[Step, ...]:
    """Plain loops for a block's last columns, which fill no tile. `total` holds each sum."""
    row, k, column = product.rows.within, product.depth.within, product.columns.within
    term = product.left(row, k) * product.right(k, ZERO, column)
    one_sum = (
        body(Store(total, ZERO, ops.constant(0, total.dtype))),
        *loop(k, product.depth.length, [body(Store(total, ZERO, term, "sum"))]),
        body(product.store_sum(row, column, ops.load(total, ZERO), _how_to_store(product))),
    )
    columns = Loop(column, simplify(first), product.columns.length, one_sum)
    return loop(row, product.rows.length, [columns])


def _how_to_store(product: BlockedProduct) -> ReductionType | None:
    """A tile is added to the sums, unless it is the whole of them."""
    return "sum" if product.depth.across or product.tiling.along_depth else None


def _left(product: BlockedProduct, row: Expr, k: Expr) -> Value:
    """An element of the left operand. A short last tile repeats the last row, to no effect."""
    if exact_quotient(product.matrices.row.size, Integer(product.tiling.tile_rows)) is None:
        row = Min(row, product.rows.length - 1)
    return product.left(row, k)


def _along_rows(
    product: BlockedProduct,
    row_tile: Expr,
    column_tile: Expr,
    lane: LoopVar,
    prefetches: bool,
) -> tuple[list[Buffer], tuple[Step, ...]]:
    """Return the variables and the steps of a tile that has one long vector for each row."""
    tiling, k = product.tiling, product.depth.within
    variables, terms, results = [], [], []
    for number in range(tiling.tile_rows):
        variable = product.new_local(f"tile{number}", lane.size)
        row = tiling.tile_rows * row_tile + number
        term = _left(product, row, k) * product.right(k, column_tile, lane)
        column, total = lane.size * column_tile + lane, ops.load(variable, lane)
        variables.append(variable)
        terms.append(Store(variable, lane, term, "sum"))
        results.append(product.store_sum(row, column, total, _how_to_store(product)))

    hints = prefetch_in_each_round(product, row_tile, column_tile, k) if prefetches else ()
    rounds = loop(k, product.depth.length, hints + _in_lanes(lane, terms))
    before = prefetch_before_tile(product, row_tile, column_tile) if prefetches else ()
    return variables, before + _clear(variables, lane) + rounds + _in_lanes(lane, results)


def _along_depth(
    product: BlockedProduct,
    row_tile: Expr,
    column_tile: Expr,
    lane: LoopVar,
    prefetches: bool,
) -> tuple[list[Buffer], tuple[Step, ...]]:
    """Return the variables and the steps of a tile that has a vector for each sum."""
    tiling, k = product.tiling, product.depth.within
    vector = loop_var("k_vector", Integer(tiling.block_depth // tiling.lanes))
    variables, terms, results, last_terms = [], [], [], []
    for down in range(tiling.tile_rows):
        for across in range(tiling.tile_columns):
            variable = product.new_local(f"tile{down}{across}", lane.size)
            row, column = tiling.tile_rows * row_tile + down, Integer(across)
            term = _left(product, row, k) * product.right(k, column_tile, column)
            column += tiling.tile_columns * column_tile
            in_lane = ops.substitute(term, {k: lane.size * vector + lane})
            variables.append(variable)
            terms.append(Store(variable, lane, in_lane, "sum"))
            results.append(product.store_sum(row, column, ops.load(variable, lane), "sum"))
            last_terms.append(product.store_sum(row, column, term, "sum"))

    hints = prefetch_next_tile(product, row_tile, lane.size * vector) if prefetches else ()
    whole_vectors = simplify(FloorDiv(product.depth.length, lane.size))
    rounds = (Loop(vector, ZERO, whole_vectors, hints + _in_lanes(lane, terms)),)
    steps = _clear(variables, lane) + rounds + _in_lanes(lane, results)
    if exact_quotient(product.matrices.k.size, lane.size) is None:  # some terms are left over
        steps += (Loop(k, lane.size * whole_vectors, product.depth.length, (body(*last_terms),)),)
    return variables, steps


def _clear(variables: list[Buffer], lane: LoopVar) -> tuple[Step, ...]:
    return _in_lanes(lane, [Store(v, lane, ops.constant(0, v.dtype)) for v in variables])


def _in_lanes(lane: LoopVar, stores: list[Store]) -> tuple[Step, ...]:
    return Loop.over([lane], (body(*stores),))
