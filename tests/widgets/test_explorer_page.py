"""The saved explorer in headless Chromium: click, and see what lights up."""

import itertools
import re
import shutil

import pytest
import semantics_cases
import torch
import torch.nn.functional as F

import minductor
from minductor.extend import make_fallback

pytest.importorskip("anywidget")
pytest.importorskip("pygraphviz")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

PATIENCE = 60_000  # milliseconds
VIEWS = ("stages", "fusion", "index", "memory", "profile")
STAGES = ("captured", "aten", "decomposed", "simplified", "ir", "schedule", "optimised", "code")
INTERPRETED = {"target": "interpreter"}
WITHOUT_NOTES = """lines => lines.map(line => [...line.childNodes]
    .filter(part => part.className !== "note").map(part => part.textContent).join("").trimEnd())"""


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if path is None:
        pytest.skip("there is no Chromium on PATH")
    expect.set_options(timeout=PATIENCE)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def tab(browser):
    tab = browser.new_page(viewport={"width": 1100, "height": 800}, offline=True)
    tab.set_default_timeout(PATIENCE)
    tab.faults = []
    tab.on("pageerror", lambda error: tab.faults.append(error.stack))
    tab.on("request", lambda r: r.url.startswith("file:") or tab.faults.append(r.url))
    return tab


@pytest.fixture
def visit(tab, tmp_path):
    """Opens a trace, or some HTML. The test fails if a script does, or if anything is fetched."""

    def visit(shown):
        path = tmp_path / "page.html"
        path.write_text(shown) if isinstance(shown, str) else shown.save(path)
        tab.goto(path.as_uri())
        return tab

    tab.faults.clear()
    yield visit
    assert not tab.faults


def line(page, side, text):
    return page.locator(f"[data-side={side}] .line", has_text=text).first


def lit(page, side, light="lit"):
    texts = page.locator(f"[data-side={side}] .line.{light} .text").all_inner_texts()
    return [text.split("\n")[0].strip() for text in texts]


def lit_in(page, stage):
    page.get_by_label("Stage on the right").select_option(stage)
    return lit(page, "right")


def operators(texts):
    return [re.search(r"= (?:aten\.)?(\w+)", text)[1] for text in texts]


def stat(page, name):
    return page.locator(f"[data-stat={name}] b").inner_text()


def cells(page, part, buffer, kind="marked, .current"):
    grid = page.locator(f".{part} [data-buffer={buffer}]")
    return grid.locator(f".{kind}").evaluate_all("cells => cells.map(cell => cell.dataset.at)")


def attention(x, w, bias):
    h = x @ w.T
    h = torch.tanh(h + bias)
    h = h * 1
    return torch.softmax(h, dim=-1)


@pytest.fixture(scope="module")
def trace():
    torch.manual_seed(0)
    return minductor.explain(attention, torch.randn(4, 8), torch.randn(16, 8), torch.randn(16))


def test_a_line_of_python_lights_what_it_became(visit, trace):
    page = visit(trace)
    line(page, "left", "torch.tanh").click()
    for stage in STAGES[:4]:
        assert operators(lit_in(page, stage)) == ["add", "tanh"]
    for stage in STAGES[4:]:
        text = "\n".join(lit_in(page, stage))
        assert "tanh(" in text and "in_bias[" in text and "exp(" not in text and "mm" not in text
    kernel = trace.graphs[0].kernels[0].name
    assert any(text.startswith(f"def {kernel}") for text in lit(page, "right", "near"))
    assert page.locator(".status").inner_text() == f"Runs in {kernel}"
    expect(page.locator(".ribbons path")).to_have_attribute("d", re.compile("^M0"))


@pytest.mark.parametrize("target", ["Numba", "Triton"])
def test_a_line_of_a_kernel_lights_what_it_came_from(visit, trace, target):
    page = visit(trace)
    page.get_by_role("button", name=target).click()
    assert ("tl.store" in page.locator("[data-side=right] .listing").text_content()) == (
        target == "Triton"
    )
    line(page, "right", "exp(").click()
    assert lit(page, "left") == ["return torch.softmax(h, dim=-1)"]
    assert operators(lit_in(page, "aten")) == ["_softmax"]
    assert operators(lit_in(page, "decomposed")) == ["sub", "exp"]


def test_the_switch_changes_a_targets_rewrites_and_its_code_together(visit, trace):
    page = visit(trace.show(left="optimised", right="code"))
    left, right = (page.locator(f"[data-side={side}] .listing") for side in ("left", "right"))
    expect(left).to_contain_text("unrolling: ")
    page.locator("[data-side=left]").get_by_role("button", name="Triton").click()
    expect(left).to_contain_text("for x in range(")
    expect(left).not_to_contain_text("unrolling: ")
    expect(right).to_contain_text("tl.store")


def test_views_and_removed_nodes_are_accounted_for(visit, trace):
    page = visit(trace.show(left="decomposed"))
    line(page, "left", "aten.permute").click()
    assert lit(page, "right")[0].startswith("torch.mm(in_x, reinterpret(in_w")
    line(page, "left", "rewritten: x * 1").click()
    assert lit(page, "right") == [] and lit_in(page, "source") == ["h = h * 1"]


def helper(y):
    return y.sigmoid()


def broken(x):
    y = x.exp()
    if y.sum() > 0:
        y = helper(y)
    return y


def test_graph_breaks_and_backward_graphs(visit):
    x = torch.randn(16, requires_grad=True)
    trace = minductor.explain(broken, x, backward=True, options=INTERPRETED)
    assert [g.kind for g in trace.graphs] == ["forward", "forward", "backward", "backward"]
    page = visit(trace.show(right="decomposed"))
    assert "graph break" in line(page, "left", "if y.sum()").inner_text()
    line(page, "left", "y.sigmoid()").click()
    assert page.locator("[data-graph][aria-pressed=true]").inner_text() == "1 forward"
    assert page.locator(".holds").all_inner_texts() == ["1 forward", "2 backward"]
    page.locator("[data-graph='2']").click()
    line(page, "right", "aten.mul").click()
    assert lit(page, "left") == ["return y.sigmoid()"] and lit(page, "left", "near") == [
        "y = helper(y)"
    ]
    assert operators(lit_in(page, "aten")) == ["sigmoid_backward"]


def test_every_view_works_by_keyboard(visit, trace):
    page = visit(trace.show(right="captured"))

    def tab_to(selector):
        for _ in range(25):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus-visible").count():
                assert (
                    page.locator(f"{selector}:focus").evaluate(
                        "e => getComputedStyle(e).outlineStyle"
                    )
                    == "solid"
                )
                return
        raise AssertionError(f"Tab does not reach {selector}")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    def next_view():
        page.locator("[role=tab][aria-selected=true]").focus()
        press("ArrowRight")

    tab_to("[data-side=left] .listing")
    press("ArrowDown", "ArrowDown")
    assert operators(lit(page, "right")) == ["add", "tanh"]
    press("Escape")
    assert lit(page, "right") == []
    next_view()
    tab_to(".diagram")
    press("Enter", "ArrowDown", "Enter")
    assert "op0 and op1 are not fused" in page.locator(".status").inner_text()
    tab_to(".decisions")
    press("End")
    assert stat(page, "kernels") == "1"
    next_view()
    tab_to(".result")
    press("ArrowDown", "ArrowRight")
    assert page.locator(".result .current").get_attribute("data-at") == "2,3"
    next_view()
    tab_to(".lifetimes")
    press("ArrowDown", "ArrowRight")
    assert page.locator(".buffer.lit").get_attribute("data-name") == "buf0"
    next_view()
    tab_to(".timings")
    press("End")
    assert "is a generated kernel" in page.locator(".status").inner_text()


def tangle(x, w, other):
    y = x.exp()
    z = y / y.sum(1, keepdim=True)
    return z + z.T, y @ w, other.sin()


@pytest.fixture(scope="module")
def tangled():
    args = torch.randn(16, 16), torch.randn(16, 16), torch.randn(5)
    return minductor.explain(tangle, *args, options={**INTERPRETED, "inlining": False})


def test_the_player_steps_through_the_decisions(visit, tangled):
    graph, page = tangled.graphs[0], visit(tangled.show("fusion"))
    kernels = len(graph.stages["schedule"].unfused) - 1
    decisions = [d for d in graph.decisions if d.action in ("fuse", "refuse")]
    assert stat(page, "kernels") == str(kernels) and any(d.indices for d in decisions)
    for decision in decisions:
        page.get_by_label("Next decision").click()
        kernels -= decision.action == "fuse"
        marked = page.locator(".joined" if decision.action == "fuse" else ".refused")
        names = marked.evaluate_all("nodes => nodes.map(node => node.dataset.name)")
        assert set(names) == set("_".join(decision.subjects).split("_"))
        assert stat(page, "kernels") == str(kernels)
        assert decision.reason in page.locator(".status").inner_text()
        assert page.locator(".differ code").all_inner_texts() == list(decision.indices)
    assert kernels == len(graph.kernels) and page.locator(".halo").count() == 1
    page.get_by_role("button", name="Play").click()
    expect(page.locator(".decision").nth(1)).not_to_have_class(re.compile("future"))


def test_the_page_answers_why_not_as_python_does(visit, tangled):
    page, rules = visit(tangled.show("fusion")), set()
    names = [node.name for node in tangled.graphs[0].stages["schedule"].unfused]
    for a, b in itertools.combinations(names, 2):
        for name in (a, b):
            page.locator(f"[data-name={name}]").dispatch_event("click")
        verdict, status = tangled.why_not(a, b), page.locator(".status").text_content()
        assert f"{'' if verdict.fused else 'not '}fused: {verdict.rule}{verdict.reason}" in status
        rules.add(verdict.rule)
        page.locator(".diagram").press("Escape")
    assert rules == {"", "loops only", "same element", "candidates"}


def test_an_element_shows_its_reads_its_indices_and_its_values(visit):
    def shuffle(x, b):
        return F.pad((x + b).T.reshape(4, 6) * 2, (1, 0))

    x, b = torch.arange(24.0).reshape(3, 8), torch.arange(8.0) * 100
    page = visit(minductor.explain(shuffle, x, b, options=INTERPRETED).show("index"))
    page.locator(".result [data-at='2,5']").click()
    row, column = divmod(int(F.pad(x.T.reshape(4, 6), (1, 0))[2, 5]), 8)
    assert cells(page, "reads", "in_x") == [f"{row},{column}"] and cells(page, "reads", "in_b") == [
        f"{column}"
    ]
    values = [float(text) for text in page.locator(".value").all_inner_texts() if text != "True"]
    total = float(x[row, column] + b[column])
    assert (
        values[:4] == [x[row, column], b[column], total, 2 * total]
        and values[-1] == shuffle(x, b)[2, 5]
    )
    before, after = (
        page.locator(f".{kind} code").first.inner_text() for kind in ("before", "after")
    )
    for text in (before, after):
        expression, number = text.split(" = ")
        assert eval(expression, {"i0": 2, "i1": 5}) == int(number) == 8 * row + column
    assert len(before) > len(after)
    page.locator(".result [data-at='2,0']").click()
    assert (
        cells(page, "reads", "in_x") == [] and "masked off" in page.locator(".working").inner_text()
    )


def test_reads_are_followed_back_to_the_inputs(visit, trace):
    page = visit(trace.show("index"))
    page.locator(".result [data-at='3,5']").click()
    assert float(page.locator(".store .value").inner_text()) == pytest.approx(
        trace.result[3, 5].item(), rel=1e-4
    )
    assert cells(page, "sources", "buf0") == [f"3,{k}" for k in range(16)]
    assert len(cells(page, "sources", "in_bias")) == 16
    page.locator(".reads .current").last.click()
    assert "sum" in page.get_by_label("Loop nest").locator("option:checked").inner_text()
    page.locator("input[name=r0]").fill("7")
    assert page.locator(".reads .current").get_attribute("data-at") == "3,7"
    assert page.locator(".reads .marked").count() == 15
    page.get_by_role("button", name="Back").click()
    assert page.locator(".result .current").get_attribute("data-at") == "3,5"


def test_an_element_of_a_scan_reads_the_row_so_far(visit):
    x = torch.randn(3, 5)
    page = visit(minductor.explain(torch.cumsum, x, 1, options=INTERPRETED).show("index"))
    page.locator(".result [data-at='1,2']").click()
    assert cells(page, "reads", "in_args_0") == ["1,0", "1,1", "1,2"]
    values = [float(text) for text in page.locator(".value").all_inner_texts()]
    assert values[-3:] == pytest.approx([x[1, :3].sum().item()] * 3, rel=1e-4)


def test_an_index_from_data_is_known_only_with_values(visit):
    table, ids = torch.randn(6, 4), torch.tensor([3, -1, 0])
    trace = minductor.explain(lambda table, ids: table[ids] + 1, table, ids, options=INTERPRETED)
    assert cells(visit(trace.show("index")), "reads", "in_table") == ["5,2"]
    page = visit(trace.show("index", values=False))
    assert cells(page, "reads", "in_table") == [] and cells(page, "reads", "in_ids") == ["1"]
    assert "depends on data" in page.locator(".working").inner_text()


def test_a_large_tensor_still_shows_what_is_read(visit):
    trace = minductor.explain(lambda x: x.T.sum(0), torch.ones(300, 200), options=INTERPRETED)
    page = visit(trace.show("index"))
    page.locator(".loops input").first.fill("250")
    assert "200 elements in [250, 0:200]" in page.locator(".reads figcaption").inner_text()
    assert "Values are not shown" in page.locator(".status").inner_text()


def test_lifetimes_and_the_profile(visit):
    def layers(x, w):
        return (x @ w).relu() @ w @ w

    trace = minductor.explain(layers, torch.ones(10, 25), torch.ones(25, 25), options=INTERPRETED)
    page = visit(trace.show("memory"))
    assert [stat(page, name) for name in ("peak", "buffers", "allocations")] == ["2 kB", "4", "2"]
    page.locator(".buffer[data-name=buf1]").click()
    assert page.locator(".step.lit code").all_inner_texts() == ["fused_relu_0", "aten.mm.default"]
    assert "overwrites buf0. Its memory goes to buf3" in page.locator(".status").inner_text()
    page.get_by_role("button", name="Show in the stages").click()
    assert lit(page, "left") == ["return (x @ w).relu() @ w @ w"]
    page.get_by_role("tab", name="Profile").click()
    assert "Call trace.profile()" in page.locator(".status").inner_text()

    slowest_first = sorted(trace.profile(rounds=1), key=lambda row: -row.seconds)
    page = visit(trace.show("profile"))
    page.get_by_role("button", name="Time").click()
    steps = page.locator("tbody tr").evaluate_all("rows => rows.map(row => +row.dataset.step)")
    assert steps == [row.step for row in slowest_first] and stat(page, "bytes") == "15.5 kB"


def test_an_attention_has_a_speed_and_answers_why_not(visit):
    def attend(q, k, v):
        return ((q @ k.t()).softmax(-1) @ v).sum(-1)

    options = {**INTERPRETED, "contractions": "generated"}
    trace = minductor.explain(attend, *torch.randn(3, 20, 20), options=options)
    page = visit(trace.show("profile"))
    page.get_by_role("button", name="Arithmetic").click()
    speed, blank = page.locator("tbody td:last-child").all_inner_texts()
    assert speed.endswith("FLOP/s") and not blank

    page.get_by_role("tab", name="Fusion").click()
    first, *_, last = (node.name for node in trace.graphs[0].stages["schedule"].unfused)
    for name in (first, last):
        page.locator(f"[data-name={name}]").dispatch_event("click")
    verdict = trace.why_not(first, last)
    assert f"not fused: epilogue only{verdict.reason}" in page.locator(".status").text_content()


HOSTILE = "</script><img src=x onerror=window.broken=1><!--<script>{{script}}\u2028"


def test_text_from_the_program_is_never_markup(visit, tmp_path):
    def opaque(x):
        return x.sin()

    opaque.__name__ = HOSTILE
    path, scope = tmp_path / "<img src=x onerror=window.broken=1>.py", {}
    source = f"def f(d):\n    return d[{HOSTILE!r}].sin() + 1  # {HOSTILE[:-1]}\n"
    path.write_text(source)
    exec(compile(source, str(path), "exec"), scope)
    options = {**INTERPRETED, "lowerings": {torch.ops.aten.sin: make_fallback(opaque)}}
    trace = minductor.explain(scope["f"], {HOSTILE: torch.ones(3)}, options=options)
    trace.profile(rounds=1)
    # The fragment, because the saved page's security policy would hide a fault.
    page = visit(trace._repr_mimebundle_()["text/html"])
    assert line(page, "left", "sin()").locator(".text").text_content() == source.splitlines()[1]
    assert page.locator(".heading").inner_text() == path.name
    line(page, "left", "sin()").click()
    for stage in STAGES:
        assert lit_in(page, stage) and page.locator("img").count() == 0
    for view in VIEWS[1:]:
        page.locator(f"[data-view={view}]").click()
        assert page.locator("img").count() == 0
    assert HOSTILE in page.locator(".timings").text_content()
    assert page.evaluate("window.broken") is None


def test_explorers_share_a_page_and_follow_its_theme(visit, trace):
    fragments = [trace.show(view)._repr_mimebundle_()["text/html"] for view in ("stages", "fusion")]
    page = visit(f"<!doctype html><html data-theme='light'><body>{''.join(fragments)}")
    first, second = page.locator(".explorer").all()
    second.get_by_role("tab", name="Stages").click()
    line(second, "left", "tanh").click()
    assert lit(second, "right") and not lit(first, "right")

    def assert_paper(colour):
        for explorer in (first, second):
            expect(explorer).to_have_css("background-color", colour)

    light, dark = "rgb(255, 255, 255)", "rgb(21, 24, 29)"
    page.emulate_media(color_scheme="dark")
    assert_paper(light)
    page.evaluate("delete document.documentElement.dataset.theme")
    assert_paper(dark)
    page.emulate_media(color_scheme="light")
    assert_paper(light)
    page.evaluate("document.documentElement.dataset.theme = 'dark'")
    assert_paper(dark)


# JavaScript works out where a load reads, and NumPy what it gets. The cell there must hold that.
LOADS_THAT_DIFFER = """view => [...view.querySelectorAll(".load")].flatMap(load => {
    const [place, value] = [".here b", ".value"].map(part => load.querySelector(part)?.textContent);
    const cells = [...view.querySelectorAll(".reads td")].map(cell => cell.title);
    return cells.filter(text => text.startsWith(`${place} = `) && text !== `${place} = ${value}`);
})"""


def open_everything(page, graphs):
    """Every view of every graph, and every loop nest."""
    for graph in range(graphs):
        if graphs > 4:
            page.get_by_label("Graph", exact=True).select_option(str(graph))
        elif graphs > 1:
            page.locator(f"[data-graph='{graph}']").click()
        for view in VIEWS:
            page.locator(f"[data-view={view}]").dispatch_event("click")
            assert page.locator(f".view.{view}").count() == 1
            for nest in range(page.get_by_label("Loop nest").locator("option").count()):
                page.get_by_label("Loop nest").select_option(str(nest))
                assert not re.search("undefined|NaN", page.locator(".view").text_content())
                assert page.locator(".view").evaluate(LOADS_THAT_DIFFER) == []


def branch(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,)) + 1


UNUSUAL = {
    "no inputs": (lambda x: torch.arange(6) * 2, {}),
    "only a view": (lambda x: x.T, {}),
    "no elements": (lambda x: x[:0].sin(), {}),
    "one element": (lambda x: x[0, 0] + 1, {}),
    "a subgraph": (branch, {}),
    "only PyTorch's code": (torch.nn.Sequential(torch.nn.Linear(16, 2), torch.nn.GELU()), {}),
    "prims": (lambda x: x.softmax(1), {"operator_set": "prims"}),
    "no fusion": (lambda x: x.softmax(1), {"fusion": False}),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_graph_can_be_explored(visit, name):
    function, options = UNUSUAL[name]
    trace = minductor.explain(function, torch.randn(2, 16), options=INTERPRETED | options)
    page = visit(trace.show("profile"))
    open_everything(page, len(trace.graphs) + len(trace.graphs[0].subgraphs))
    if trace.graphs[0].subgraphs:
        page.locator("[data-graph='0']").click()
    page.locator("[data-view=stages]").click()
    for stage in STAGES:
        page.get_by_label("Stage on the right").select_option(stage)
        shown = page.locator("[data-side=right] .text").evaluate_all(WITHOUT_NOTES)
        assert shown == [text.rstrip() for text in str(trace.graphs[0].stages[stage]).splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n in vars(semantics_cases) if n.startswith("case_")])
def test_every_hard_case_can_be_explored(visit, name, data_dependent_capture):
    function, args, *rest = getattr(semantics_cases, name)()
    settings = rest[0] if rest else {}
    if settings.get("raises"):
        pytest.skip("it has no result")
    modes = {key: bool(settings.get(key)) for key in ("dynamic", "backward")}
    trace = minductor.explain(function, *args, options=INTERPRETED, **modes)
    steps = sum(len(graph.stages["schedule"].tasks) for graph in trace.graphs)
    assert len(trace.profile(rounds=1).rows) == steps
    open_everything(visit(trace), len(trace.graphs))


@pytest.mark.slow
def test_distilgpt2_can_be_explored(visit, tmp_path):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    with torch.no_grad():
        trace = minductor.explain(model, torch.arange(16)[None], kwargs={"use_cache": False})
    profile = trace.profile(rounds=1)
    # Only the product that gives the logits reads all of the table that the ids are looked up in.
    table = model.transformer.wte.weight
    assert [bool(row.flops) for row in profile if row.bytes >= table.nbytes] == [True]
    page = visit(trace)
    assert (tmp_path / "page.html").stat().st_size < 3_000_000
    line(page, "left", "torch.tanh").click()
    assert sum("tanh(" in text for text in lit(page, "right")) == model.config.n_layer
    expect(page.locator("[data-side=right] .lit").first).to_be_in_viewport()
    page.locator("[data-view=fusion]").click()
    page.get_by_label("After fusion").click()
    assert stat(page, "kernels") == str(len(trace.graphs[0].kernels))
    open_everything(page, len(trace.graphs))
