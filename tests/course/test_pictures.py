"""The parts of a picture keep clear of each other, as measured on what Matplotlib draws."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest

from minductor.course.figures.attention_and_scans import draw_rounds
from minductor.course.pictures import BLUE, draw_graph, draw_grids

CLEAR = 2  # pixels. Any nearer, and a line seems to touch the box

GRAPHS = {
    "chain with a short cut": {"a": [], "b": ["a"], "c": ["b"], "d": ["a", "c"]},
    "short cuts past a fork": {
        "x": [],
        "bias": [],
        "add": ["x", "bias"],
        "gelu": ["add"],
        "max": ["gelu"],
        "gt": ["max"],
        "truediv": ["gelu"],
        "where": ["gt", "truediv", "gelu"],
    },
    "long labels": {
        "a label that is longer than most": [],
        "b": ["a label that is longer than most"],
    },
    "one node": {"a": []},
}


@pytest.fixture
def drawn(monkeypatch):
    """A function that draws a picture, and gives its figure in place of showing it."""
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: None)

    def draw(function, *args):
        function(*args)
        figure = plt.gcf()
        figure.draw_without_rendering()
        return figure

    yield draw
    plt.close("all")


def assert_boxes_are_whole_and_clear(figure):
    (ax,) = figure.axes
    boxed = [text for text in ax.texts if text.get_bbox_patch()]
    boxes = {text: text.get_bbox_patch().get_window_extent() for text in boxed}
    assert boxes
    for text, box in boxes.items():
        assert figure.bbox.count_contains(box.corners()) == 4, text
    for arrow in [text for text in ax.texts if hasattr(text, "arrow_patch")]:
        path = arrow.arrow_patch.get_path().cleaned(curves=False)
        line = path.to_polygons(closed_only=False)[0]
        steps = [np.linspace(start, end, 50) for start, end in itertools.pairwise(line)]
        for text, box in boxes.items():
            if text.get_position() not in (arrow.xy, arrow.xyann):  # it is not one of the ends
                assert box.padded(CLEAR).count_contains(np.concatenate(steps)) == 0, text


@pytest.mark.parametrize("sources", GRAPHS.values(), ids=GRAPHS)
def test_a_graphs_arrows_go_round_its_nodes(drawn, sources):
    labels = {node: node for node in sources}
    figure = drawn(draw_graph, sources, labels, dict.fromkeys(sources, BLUE))
    assert_boxes_are_whole_and_clear(figure)


def test_a_scans_arrows_cross_no_box(drawn):
    assert_boxes_are_whole_and_clear(drawn(draw_rounds, 8))


def test_two_grids_cannot_be_taken_for_one(drawn):
    grid = np.arange(16).reshape(4, 4)
    left, right = (ax.bbox for ax in drawn(draw_grids, {"a": grid, "b": grid}).axes)
    square = left.width / 4
    assert right.x0 - left.x1 > square / 2
