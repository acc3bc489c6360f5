"""The explorer shows as fact only what is so: values, labels, sizes and bytes."""

import pytest
import torch
import torch.nn.functional as F
from contrast import faint_text

from minductor import first_call
from minductor.widgets.page import fragment, to_json
from widgets.test_explorer import data_of, explain
from widgets.test_explorer_page import browser, expect, stat, tab, visit  # noqa: F401

# ruff: noqa: F811


def last_result(trace, number=0):
    """The buffer that a graph's last loop nest writes, with the values that its page holds."""
    graph = data_of(trace)["graphs"][number]
    nest = graph["index"]["nests"][-1]
    buffer = graph["index"]["buffers"][nest["store"]["buffer"]]
    texts = graph["values"]["nests"][nest["name"]]["result"].split()
    assert graph["values"]["caveat"] == ""
    return torch.tensor([*map(float, texts)]).as_strided(buffer["size"], buffer["stride"])


def assert_shown(trace, expected, number=0):
    torch.testing.assert_close(last_result(trace, number), expected, rtol=2e-5, atol=1e-5)


def labels(trace, number=0):
    buffers = data_of(trace)["graphs"][number]["index"]["buffers"]
    return {name: buffer["role"] for name, buffer in buffers.items()}


# Values.

CHANGES = [
    lambda x: x.add_(100),
    lambda x: x.data.mul_(3),
    lambda x: x[1].zero_(),
    lambda x: x.copy_(x.flip(1)),  # the same numbers, in other places
    lambda x: x.numpy().fill(7),
    lambda x: x.set_(torch.ones(9)),
]


def test_values_are_those_of_the_call_whatever_happens_to_an_input():
    x = torch.randn(2, 4)
    trace, expected = explain(torch.sin, x), x.sin()
    for change in CHANGES:
        change(x)
        assert_shown(trace, expected)


def test_values_outlast_an_inference_tensor_and_its_memory():
    with torch.inference_mode():
        x = torch.randn(2, 4)
        trace, expected = explain(torch.sin, x), x.sin()
        x.add_(1)
    assert_shown(trace, expected)
    x.untyped_storage().resize_(0)
    assert_shown(trace, expected)


def test_values_after_a_graph_break_and_in_a_graph_that_changes_its_input():
    def broken(x):
        h = x - 1
        torch._dynamo.graph_break()
        y = h * 2
        torch._dynamo.graph_break()
        h.add_(y)
        return h

    x = torch.randn(2, 4)
    trace = explain(broken, x)
    assert_shown(trace, (x - 1) * 2, number=1)
    assert_shown(trace, (x - 1) * 3, number=2)
    assert labels(trace, 2)["in_h"].startswith("input; changed in place")


def test_values_of_training_outlast_a_step_of_the_optimiser():
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Tanh())
    trace = explain(model, torch.randn(4, 3), backward=True)
    before = [graph["values"] for graph in data_of(trace)["graphs"]]
    trace.result.square().sum().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    model(torch.randn(4, 3))
    assert [graph["values"] for graph in data_of(trace)["graphs"]] == before
    counts = [nest["reads"] for nest in before[0]["nests"].values()]
    assert {text for reads in counts for name, text in reads.items() if "tracked" in name} == {"0"}


def test_random_values_are_those_that_the_call_drew():
    trace = explain(lambda x: F.dropout(x) + torch.rand_like(x), torch.ones(4, 8))
    assert_shown(trace, trace.result)


def test_a_profile_runs_on_the_indices_of_the_call():
    ids = torch.tensor([0, 2])
    trace = explain(lambda x, ids: x[ids] + 1, torch.ones(3), ids)
    ids.add_(100)
    assert len(trace.profile(rounds=1).rows) == 1


def test_a_large_input_is_not_copied_but_any_change_to_it_is_noticed(monkeypatch):
    monkeypatch.setattr(first_call, "MAX_COPIED_BYTES", 40)
    monkeypatch.setattr(first_call, "CHUNK_BYTES", 16)
    x, small = torch.randn(3, 4), torch.randn(4)
    trace, original = explain(lambda x, small: x + small, x, small), x.clone()
    expected = x + small
    small.zero_()
    assert_shown(trace, expected)
    assert x.untyped_storage().resizable()
    for change in CHANGES[:-1]:
        change(x)
        values = data_of(trace)["graphs"][0]["values"]
        assert "nests" not in values and values["missing"].startswith("in_x was too large to copy")
        x.copy_(original)
    assert_shown(trace, expected)


def test_an_input_that_cannot_be_watched_is_named():
    x = torch.ones(3, dtype=torch.cfloat).conj()
    values = data_of(explain(lambda x: x.real + 1, x))["graphs"][0]["values"]
    assert values["nests"] and values["caveat"].startswith("If in_x has changed")


def test_the_button_warns_of_an_input_that_changed_after_the_page_was_made(visit, monkeypatch):
    monkeypatch.setattr(first_call, "MAX_COPIED_BYTES", 0)
    x = torch.ones(3)
    explorer = explain(lambda x: x * 2, x).show("index", values=False)
    page = visit(fragment(to_json(data_of(explorer) | {"link": "key"})))
    page.expose_function("askPython", explorer._answer)  # in place of Jupyter's link
    page.evaluate("void minductorLinks.set('key', askPython)")
    assert not page.locator(".warning").is_visible()
    x.add_(1)
    page.get_by_role("button", name="Compute them").click()
    expect(page.locator(".store .value")).to_have_text("4")
    expect(page.locator(".warning")).to_contain_text("These are not the call's values: in_x")


# Labels.


def test_a_view_is_not_taken_for_its_buffer(visit):
    x = torch.randn(20, 3)
    page = visit(explain(lambda x: (x + 1).t(), x).show("index"))
    role = "output is a view of it, with size (3, 20) and strides (1, 3)"
    assert page.locator(".result .role").inner_text() == role
    assert page.locator(".result .hidden-rows").all_inner_texts() == ["⋮\t16 more rows"]
    page.locator("input[name=i0]").fill("9")
    assert page.locator(".alias").inner_text() == "is output[2, 9]"
    shown = float(page.locator(".store .value").inner_text())
    assert shown == pytest.approx((x + 1).t()[2, 9].item(), rel=1e-4)
    hidden = page.locator(".result .hidden-rows th + th").all_inner_texts()
    assert hidden == ["8 more rows", "8 more rows"]


def test_each_of_several_outputs_has_its_own_label(visit):
    def several(x):
        y, z = x + 1, x * 2
        return y, z[1:, 2], z.expand(2, 4, 5)

    trace = explain(several, torch.ones(4, 5))
    assert sorted(labels(trace).values()) == [
        "input",
        "output 0",
        "output 1 is a view of it, with size (3,) and strides (5,), from element 7; "
        "output 2 is a view of it, with size (2, 4, 5) and strides (0, 5, 1)",
    ]
    page = visit(trace.show("index"))
    page.get_by_label("Loop nest").select_option(
        label=next(
            text for text in page.locator(".toolbar option").all_inner_texts() if "mul" in text
        )
    )
    page.locator(".result [data-at='3,2']").click()
    assert page.locator(".alias").inner_text() == "is (output 1)[2], (output 2)[0, 3, 2]"
    page.locator(".result [data-at='0,2']").click()
    assert page.locator(".alias").inner_text() == "is (output 2)[0, 0, 2]"


def test_what_is_saved_and_what_is_a_gradient_is_not_called_an_output(visit):
    def layer(x, w):
        y = x.sum(1)
        return y.sin() * w, (x @ x.T).tanh().sum()

    x, w = torch.randn(4, 8, requires_grad=True), torch.randn(4, requires_grad=True)
    trace = explain(layer, x, w, backward=True)
    forward, backward = (list(labels(trace, number).values()) for number in (0, 1))
    assert sorted(label for label in forward if "output" in label) == ["output 0", "output 1"]
    assert "saved for the backward graph" in forward
    assert {"gradient of x", "gradient of w"} <= set(backward)

    page = visit(trace.show("index"))
    assert page.locator(".result .role").inner_text().startswith("output")
    saved = next(name for name, label in labels(trace).items() if label.startswith("saved"))
    page.get_by_role("tab", name="Memory").click()
    page.locator(f".buffer[data-name={saved}]").click()
    assert "(saved for the backward graph)" in page.locator(".status").inner_text()


# Sizes.


def test_a_size_that_depends_on_data_is_unknown_until_it_is_measured(visit, data_dependent_capture):
    def rows(x, w):
        return (x[x[:, 0] > 0] * 2) @ w

    x = torch.tensor([1.0, -1, 1, 1, -1])[:, None].repeat(1, 4).requires_grad_()
    trace = explain(rows, x, torch.ones(4, 6), backward=True)
    page = visit(trace.show("memory"))
    assert stat(page, "peak") == "≥ 5 B"  # the mask
    page.locator(".buffer.unsized").last.click()
    assert "float32[u0, 6], size depends on data" in page.locator(".status").inner_text()
    page.get_by_role("tab", name="Fusion").click()
    assert stat(page, "bytes").startswith("≥ ") and stat(page, "bytes").endswith(" B")
    page.get_by_role("tab", name="Index").click()
    assert "u0 depends on data" in page.locator(".warning").inner_text()
    assert "float32[u0, 4]" in page.locator(".result figcaption").inner_text()
    page.get_by_role("tab", name="Profile").click()
    assert page.locator("tbody tr").last.locator("td").nth(2).inner_text() == "≥ 96 B"

    profile = trace.profile(rounds=1)
    products = [(row.bytes, row.flops) for row in profile if row.flops]
    assert products == [(4 * (3 * 4 + 4 * 6 + 3 * 6), 2 * 3 * 4 * 6)] * 2
    assert ">=" not in str(profile)
    page = visit(trace.show("profile"))
    assert page.locator("tbody tr").last.locator("td").nth(2).inner_text() == "216 B"


CUT_OFF = """figures => figures.filter(figure => {
    const text = document.createRange();
    text.selectNodeContents(figure.lastChild);
    const box = (figure.closest("td") ?? figure).getBoundingClientRect();
    return text.getBoundingClientRect().right > Math.min(box.right, innerWidth) + 0.5;
}).map(figure => figure.textContent)"""


@pytest.fixture(scope="module")
def busy():
    def several(x):
        return (x @ x).softmax(1), x.sin(), x.sum(0), x @ x.T

    return explain(several, torch.ones(25, 25))


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_the_text_of_each_view_stands_out(visit, busy, theme):
    page = visit(busy.show("profile"))
    page.evaluate(f"document.documentElement.dataset.theme = '{theme}'")
    expect(page.locator(".explorer")).to_have_attribute("data-theme", theme)
    clicks = {"Fusion": ".fuse", "Index": ".result td", "Memory": ".buffer", "Profile": "tbody tr"}
    for view, part in clicks.items():
        page.get_by_role("tab", name=view).click()
        assert not faint_text(page), view
        page.locator(part).first.click()
        assert not faint_text(page), view


def test_no_figure_is_cut_off_on_a_phone(visit, busy):
    page = visit(busy.show("profile"))
    size = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    try:
        expect(page.get_by_role("button", name="Arithmetic")).to_be_in_viewport(ratio=1)
        for view in ("Profile", "Memory"):
            page.get_by_role("tab", name=view).click()
            assert page.locator(".meter").count() > 3
            assert page.locator(".meter").evaluate_all(CUT_OFF) == []
    finally:
        page.set_viewport_size(size)


def test_a_tensor_that_only_aten_can_read_is_not_counted_as_one_byte(visit):
    trace = explain(lambda x: torch.fft.rfft(x).abs(), torch.ones(16))
    profile = trace.profile(rounds=1)
    assert profile.rows[0].bytes == 64 and ">= 64" in str(profile)
    assert stat(visit(trace.show("memory")), "peak").startswith("≥")
