"""The explorer's listing of Python: what it opens on, and how it follows calls over breaks."""

import functools
import re

import pytest
import torch
from contrast import faint_text
from torch import nn

import minductor
from widgets.test_explorer import data_of, explain
from widgets.test_explorer_page import browser, expect, line, lit, operators, tab, visit  # noqa: F401

APART = "graph break: what this line calls is compiled on its own"
BRANCH = "graph break: a branch depends on a tensor's value"
X = torch.ones(3, 4)


class Pane:
    def __init__(self, function, **settings):
        self.data = data_of(explain(function, X, **settings))
        self.lines = self.data["listings"][0]
        self.texts = [text_of(one) for one in self.lines]

    def line(self, text):
        (found,) = [one for one in self.lines if text in text_of(one)]
        return found

    def note(self, text):
        return self.line(text).get("note")

    def became(self, text):
        """The captured calls, in every graph, that a click on this line would light."""
        chosen = {*self.line(text).get("nodes", ()), *self.line(text).get("within", ())}
        names = set()
        for graph in self.data["graphs"]:
            for one in self.data["listings"][graph["stages"]["captured"]]:
                (node,) = one["nodes"]
                if chosen & {node, *self.data["parents"][node]}:
                    names.add(re.search(r"(\w+)\(", text_of(one))[1])
        return names


def text_of(one):
    return "".join(token[1:] for token in one["tokens"])


class Doubles(nn.Module):
    def forward(self, x):
        return x * 2


def test_a_sequential_is_outlined_and_its_lines_can_be_clicked(visit):  # noqa: F811
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Tanh(), Doubles()), nn.Sigmoid())
    trace = explain(model, X, backward=True)
    assert [text_of(one) for one in data_of(trace)["listings"][0][2:]] == [
        "Sequential",
        "    (0): Linear",
        "        linear(...)",
        "    (1): Sequential",
        "        (0): Tanh",
        "            tanh(...)",
        "        (1): Doubles",
        "    (2): Sigmoid",
        "        sigmoid(...)",
        "test_python_pane.py: Doubles",
        "def forward(self, x):",
        "    return x * 2",
    ]
    page = visit(trace.show(right="aten"))
    line(page, "left", "(1): Sequential").click()
    assert set(operators(lit(page, "right"))) - {"detach"} == {"tanh", "mul", "tanh_backward"}
    page.locator("[data-graph='1']").click()
    line(page, "right", "aten.sigmoid_backward").click()
    assert lit(page, "left") == ["sigmoid(...)"]


def without_source():
    scope = {}
    exec("def f(x):\n    return x.sin().sum()", scope)
    return scope["f"]


@pytest.mark.parametrize(
    ("function", "text", "calls"),
    [
        (nn.Linear(4, 4), "Linear", {"linear"}),
        (nn.TransformerEncoderLayer(4, 2, 8, 0.0), "(norm2): LayerNorm", {"layer_norm"}),
        (torch.sin, "sin(...)", {"sin"}),
        (functools.partial(torch.softmax, dim=0), "softmax(...)", {"softmax"}),
        (without_source(), "sum(...)", {"sum"}),
    ],
)
def test_other_code_with_no_lines_is_outlined(function, text, calls):
    with torch.no_grad():
        assert Pane(function).became(text) == calls


def test_a_function_that_has_lines_has_no_outline():
    layer = nn.Linear(4, 4)

    def f(x):
        with torch.no_grad():
            return layer(x)[: x.shape[0] - 1]

    assert Pane(f, dynamic=True).texts[:2] == ["test_python_pane.py", "def f(x):"]


def any_arguments(function):
    @functools.wraps(function)
    def outer(*args, **kwargs):
        return function(*args, **kwargs)

    return outer


def one_argument(function):
    def inner(x):
        return function(x)

    return inner


def halving(function):
    def halved(x):
        return function(x) / 2

    return halved


def sine(x):
    return x.sin()


def only_calls(x):
    return sine(x)


@pytest.mark.parametrize(
    ("function", "order"),
    [
        (any_arguments(one_argument(only_calls)), "only_calls sine outer inner"),
        (halving(sine), "halved sine"),  # this one does some of the work
        (functools.partial(any_arguments(sine)), "sine outer"),
    ],
)
def test_decorators_come_after_what_they_wrap(function, order):
    assert re.findall(r"def (\w+)", "\n".join(Pane(function).texts)) == order.split()


def branches(y):
    y = y.cos()
    if y.sum() > 0:
        y = y.tanh()
    return y


def prints_first(y):
    print(end="")
    return y.relu()


def only_prints(y):
    print("", end="")


def middle(z):
    return branches(z)


def calls_helpers(x):
    a = x.exp()
    only_prints(a)
    b = branches(a)
    c = branches(b)
    d = middle(c)
    e = prints_first(d)
    return e.neg()


def test_each_call_to_a_helper_with_a_break_has_a_note_and_leads_to_its_graphs():
    pane = Pane(calls_helpers)
    assert pane.texts[1] == "def calls_helpers(x):"
    for call in ("b = branches(a)", "c = branches(b)", "d = middle(c)", "return branches(z)"):
        assert pane.note(call) == APART
        assert pane.became(call) - {"tanh"} == {"cos", "sum", "gt"}
    # The cosine of e is negative, so only the later calls take the branch.
    assert "tanh" in pane.became("c = branches(b)") - pane.became("b = branches(a)")
    assert pane.note("if y.sum()") == BRANCH
    assert pane.became("e = prints_first(d)") == {"relu"}
    assert pane.note('print(end="")') == "graph break"  # no graph ended there, to give a reason
    assert pane.note("only_prints(a)") == "graph break: inside this call"
    assert pane.note('print("", end="")').startswith("graph break: ")
    assert pane.became("only_prints(a)") == set() and pane.became("a = x.exp()") == {"exp"}
    assert pane.note("a = x.exp()") is None and pane.note("return e.neg()") is None


def test_a_caller_that_has_no_graph_of_its_own_is_shown():
    def loops(x):
        for _ in range(2):
            x = branches(x)
        return x

    pane = Pane(loops)
    assert pane.texts[1] == "def loops(x):" and "tanh" in pane.became("x = branches(x)")


class Breaks(nn.Module):
    def forward(self, x):
        x = x.sin()
        print(end="")
        return x.cos()


class HoldsBreaks(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), Breaks()

    def forward(self, x):
        x = self.first(x)
        return self.second(x)


def test_a_click_on_a_call_opens_the_graph_of_a_submodule_with_a_break(visit):  # noqa: F811
    page = visit(explain(HoldsBreaks(), X, backward=True).show(right="captured"))
    call = line(page, "left", "self.second(x)")
    assert APART in call.inner_text()
    call.click()
    assert page.locator("[aria-label=Graph]").input_value() == "1"
    assert lit(page, "right") == ["x: float32[3, 4] = l_x_.sin()"]
    line(page, "right", ".sin()").click()
    assert lit(page, "left") == ["x = x.sin()"]
    assert lit(page, "left", "near") == ["return self.second(x)"]


def colourful(x):
    y = torch.nn.functional.gelu(x * 2, approximate="tanh") if x is not None else x  # a comment
    return branches(y)


def test_the_stages_can_be_read_in_both_themes_and_on_a_phone(visit):  # noqa: F811
    page = visit(explain(colourful, X))
    size = page.viewport_size
    line(page, "left", "gelu").click()
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        for width in (390, size["width"]):
            page.set_viewport_size(size | {"width": width})
            expect(page.locator(".explorer")).to_have_attribute("data-theme", theme)
            assert faint_text(page) == []
            assert page.locator(".explorer").evaluate("e => e.scrollWidth <= e.clientWidth")


@pytest.mark.slow
def test_distilgpt2_opens_on_the_model():
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    with torch.no_grad():
        trace = minductor.explain(model, torch.arange(16)[None], kwargs={"use_cache": False})
    assert text_of(data_of(trace)["listings"][0][0]) == "modeling_gpt2.py: GPT2LMHeadModel"
