"""Simplification, bounds and printing, against plain Python integers over whole ranges."""

import itertools

import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from minductor.ir.bounds import bounds, known_le
from minductor.ir.simplify import flatten, simplify, unflatten
from minductor.ir.symbols import (
    FloorDiv,
    Max,
    Min,
    ModularIndexing,
    SizeVar,
    index_text,
    loop_var,
    loop_vars,
)

S, T = SizeVar.create("s", 2, sympy.oo, 4), SizeVar.create("t", 0, sympy.oo, 3)
I, J, K = loop_var("i", sympy.Integer(6)), loop_var("j", sympy.Integer(4)), loop_var("k", S)  # noqa: E741

sizes = st.sampled_from([*map(sympy.Integer, (1, 2, 3, 4, 6, 8, 12, 24)), S, 2 * S, S + 1, S * S])
leaves = st.sampled_from([I, J, K, S, T]) | st.integers(-9, 9).map(sympy.Integer)
expressions = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.builds(
            lambda a, b, n, sign: sign * n * a + b, inner, inner, sizes, st.sampled_from([1, 1, -1])
        ),
        st.builds(FloorDiv, inner, sizes),
        st.builds(ModularIndexing, inner, sizes, sizes),
        st.builds(Min, inner, inner),
        st.builds(Max, inner, inner),
    ),
    max_leaves=8,
)


def every_value(expr):
    code = compile(index_text(sympy.sympify(expr)), "index", "eval")
    points = itertools.product((2, 3, 4, 7), (0, 1, 5), range(6), range(4))
    return [
        eval(code, {"s": s, "t": t, "i": i, "j": j, "k": k})
        for s, t, i, j in points
        for k in range(s)
    ]


@settings(max_examples=600)
@given(expressions)
def test_simplifying_keeps_every_value(expr):
    assert every_value(simplify(expr)) == every_value(expr)


@settings(max_examples=300)
@given(expressions)
def test_bounds_hold(expr):
    low, high = bounds(simplify(expr)) or (expr, expr)
    assert min(every_value(expr - low)) >= 0
    assert min(every_value(high - expr)) >= 0


@settings(max_examples=400)
@given(expressions, expressions)
def test_what_is_proved_is_true(a, b):
    assert not known_le(a, b) or min(every_value(b - a)) >= 0


@given(expressions)
def test_the_text_means_what_the_expression_does(expr):
    point = {S: 7, T: 5, I: 5, J: 3, K: 6}
    assert every_value(expr)[-1] == expr.xreplace({v: sympy.Integer(n) for v, n in point.items()})


def test_a_negative_dividend_keeps_its_sign():
    assert every_value(I + FloorDiv(-1, S))[0] == -1


def test_ranges_remove_divisions():
    assert simplify(FloorDiv(4 * I + J, 4)) == I
    assert simplify(ModularIndexing(S * I + K, 1, S)) == K
    assert simplify(Min(K, S)) == K
    assert known_le(K, S - 1)
    assert not known_le(K, 5)


def test_flattening_and_unflattening_cancel():
    size = [S, sympy.Integer(3), S + 1]
    index = loop_vars("i", size)
    assert unflatten(flatten(index, size), size) == list(index)
    position = loop_var("p", 3 * S * (S + 1))
    assert simplify(flatten(unflatten(position, size), size)) == position
