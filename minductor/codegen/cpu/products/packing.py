"""This rewrite copies, or *packs*, each block of an operand into the order in which it is read.

A tile of 64 columns reads 64 neighbours from row k of `b`, and then 64 from row k + 1, far away.
If `b` is stored by columns, as the weight of a `Linear` is, they are not even neighbours. Packed,
all that a tile reads is one run of memory:

                                            for tile, k and column:
                                                packed[tile, k, column] = b[k, 64*tile + column]
    for row, tile, k and column:      ->    for row, tile, k and column:
        ... b[k, 64*tile + column]              ... packed[tile, k, column]

The copy is repaid by all the rows that use it. It is also where a prologue, such as a cast, is
computed, and where a short last tile is filled up. The copy lasts for one call, so a change to a
weight always takes effect. The left operand is read one element at a time, and can often stay
where it is.

Inductor packs weights as it compiles, in `codegen/cpp_gemm_template.py`, and so has to freeze them.
"""

from dataclasses import replace

from sympy import Expr, Integer

from ....ir import ops
from ....ir.layout import Buffer, Layout
from ....ir.simplify import simplify
from ....ir.symbols import ZERO, LoopVar, Min, ceil_div, loop_var
from ....ir.values import Store, Value
from ....scheduler.plan import Loop, Step
from .blocking import BlockedProduct, body, loop, plain_multiply, run_epilogue, tiles_of
from .matrices import runs_along


def pack_right(product: BlockedProduct) -> BlockedProduct:
    tiling, matrices = product.tiling, product.matrices
    # Packed once for many blocks of rows, it has to hold every run of the depth.
    runs = product.depth.across if tiling.packs_once else ()
    if tiling.packs_all_columns:
        runs = (*product.columns.across, *runs)
    tiles = tiling.block_columns // tiling.tile_columns
    tile_size = [tiling.block_depth, tiling.tile_columns]
    packed = product.new_local("packed_right", *[run.size for run in runs], tiles, *tile_size)

    def place(k: Expr, tile: Expr, column: Expr) -> Expr:
        if tiling.along_depth:  # vectors run along k, so that goes last
            return (
                packed.layout.position([*runs, tile, ZERO, ZERO]) + tiling.block_depth * column + k
            )
        return packed.layout.position([*runs, tile, k, column])

    product = replace(product, locals=(*product.locals, packed))
    tile, tile_count = tiles_of(product.columns, tiling.tile_columns)
    k, column = product.depth.within, loop_var("column", Integer(tiling.tile_columns))
    if tiling.along_depth:
        copy = Store(packed, place(k, tile, column), _or_last_column(product, k, tile, column))
        steps = loop(column, column.size, loop(k, product.depth.length, [body(copy)]))
        steps = loop(tile, tile_count, steps)
    elif runs_along(matrices.right, matrices.k, matrices.column):
        product, steps = _pack_transposed(product, packed, place(ZERO, tile, ZERO))
    else:
        copy = Store(packed, place(k, tile, column), _or_zero(product, k, tile, column))
        steps = loop(tile, tile_count, loop(column, column.size, [body(copy)]))
        steps = loop(k, product.depth.length, steps)

    if tiling.packs_once:
        product = replace(product, pack_once=product.tagged(Loop.over(runs, steps)))
    else:
        product = replace(product, pack=product.pack + steps)
    product = replace(product, right=lambda *at: ops.load(packed, place(*at)))
    return replace(product, multiply=plain_multiply(product))


# The sums of the columns past the end are never used. But whatever happened to be in memory might
# be a number so small that the processor slows down for it, so those columns are filled in.


def _or_zero(product: BlockedProduct, k: Expr, tile: Expr, column: Expr) -> Value:
    """An element of the right operand, or 0 if its column is past the end."""
    element = product.right(k, tile, column)
    if product.has_whole_tiles:
        return element
    position = product.columns.start + product.tiling.tile_columns * tile + column
    return ops.masked(ops.nonnegative(product.matrices.column.size - 1 - position), element, 0)


def _or_last_column(product: BlockedProduct, k: Expr, tile: Expr, column: Expr) -> Value:
    """An element of the right operand, or that of the last column if its own is past the end."""
    if product.has_whole_tiles:
        return product.right(k, tile, column)
    column = Min(product.tiling.tile_columns * tile + column, product.columns.length - 1)
    return product.right(k, ZERO, column)


def _pack_transposed(
    product: BlockedProduct, packed: Buffer, start_of_tile: Expr
) -> tuple[BlockedProduct, tuple[Step, ...]]:
    """Pack an operand that is stored by columns, in two moves that both use whole vectors.

    With vectors of 8, copy 8 columns to `strip` as they lie, and transpose that in 8 x 8 squares.
    """
    tiling, side = product.tiling, product.tiling.lanes
    strip = product.new_local("strip", side, tiling.block_depth)
    tile, tile_count = tiles_of(product.columns, tiling.tile_columns)
    vector = loop_var("vector", Integer(tiling.tile_columns // side))
    k, column = product.depth.within, loop_var("column", Integer(side))

    element = _or_last_column(product, k, tile, side * vector + column)
    copy = Store(strip, strip.layout.position([column, k]), element)
    fill = loop(column, column.size, loop(k, product.depth.length, [body(copy)]))

    square = loop_var("square", Integer(tiling.block_depth // side))
    source = Layout(strip.layout.size, strip.layout.stride, side * square)
    corner = start_of_tile + tiling.tile_columns * side * square + side * vector
    target = Layout(source.size, (Integer(1), Integer(tiling.tile_columns)), corner)
    lanes, transpose = _transpose_square(strip, source, packed, target, side)
    squares = loop(square, ceil_div(product.depth.length, side), transpose)

    steps = loop(tile, tile_count, loop(vector, vector.size, fill + squares))
    return replace(product, locals=(*product.locals, strip), lanes=product.lanes | lanes), steps


def _transpose_square(
    source: Buffer, from_layout: Layout, target: Buffer, to_layout: Layout, side: int
) -> tuple[set[LoopVar], tuple[Step, ...]]:
    """Return two loops, and the steps that copy a square with them from one layout to the other."""
    loops = [loop_var("lane_down", Integer(side)), loop_var("lane_across", Integer(side))]
    element = ops.load(source, from_layout.position(loops))
    return set(loops), Loop.over(loops, (body(Store(target, to_layout.position(loops), element)),))


def pack_left(product: BlockedProduct) -> BlockedProduct:
    """Copy a block of the left operand in the order in which it lies, and compute its prologue."""
    tiling, matrices = product.tiling, product.matrices
    by_rows = runs_along(matrices.left, matrices.k, matrices.row)
    size = [Integer(tiling.block_rows), Integer(tiling.block_depth)]
    layout = Layout.dense(size, order=[0, 1] if by_rows else [1, 0])
    packed = replace(product.new_local("packed_left"), layout=layout)

    row, k = product.rows.within, product.depth.within
    copy = body(Store(packed, layout.position([row, k]), product.left(row, k)))
    slow, fast = (product.rows, product.depth) if by_rows else (product.depth, product.rows)
    steps = loop(slow.within, slow.length, loop(fast.within, fast.length, [copy]))
    product = replace(
        product,
        left=lambda row, k: ops.load(packed, layout.position([row, k])),
        pack=product.pack + steps,
        locals=(*product.locals, packed),
    )
    return replace(product, multiply=plain_multiply(product))


def transpose_sums(product: BlockedProduct) -> BlockedProduct:
    """Turn a block of sums round, for an epilogue that runs down its columns."""
    side, sums = product.tiling.lanes, product.sums
    by_columns = Layout.dense(sums.layout.size, order=[1, 0])
    turned = replace(sums, name=f"{sums.name}_by_columns", layout=by_columns)
    down, squares_down = tiles_of(product.rows, side)
    across, squares_across = tiles_of(product.columns, side)

    def square_of(layout: Layout) -> Layout:
        return replace(layout, offset=simplify(layout.position([side * down, side * across])))

    source, target = square_of(sums.layout), square_of(by_columns)
    lanes, transpose = _transpose_square(sums, source, turned, target, side)
    squares = loop(across, squares_across, loop(down, squares_down, transpose))
    return replace(
        product,
        finish=squares + run_epilogue(product, turned),
        locals=(*product.locals, turned),
        lanes=product.lanes | lanes,
    )
