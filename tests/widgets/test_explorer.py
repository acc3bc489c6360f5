"""The explorer from Python's side: its interface, its file, and the data in that file."""

import importlib.util
import itertools
import json
import linecache
import re

import pytest
import torch
import torch.nn.functional as F
from support import LOW_THRESHOLDS, run_python

import minductor
from minductor.course.traffic import bytes_moved
from minductor.extend import make_fallback

pytest.importorskip("anywidget")
pytest.importorskip("pygraphviz")

aten = torch.ops.aten
SECRET = 0.123456


def explain(function, *args, backward=False, dynamic=False, **options):
    options = {"target": "interpreter", **options}
    return minductor.explain(function, *args, options=options, backward=backward, dynamic=dynamic)


def data_in(text):
    return json.loads(re.search('<script type="application/json">(.*?)</script>', text)[1])


def data_of(shown):
    return data_in(shown._repr_mimebundle_()["text/html"])


@pytest.fixture(scope="module")
def trace():
    return explain(lambda x: (x * 1.5).softmax(1), torch.full((2, 16), SECRET))


def test_a_trace_displays_as_text_and_as_html_that_stands_alone(trace):
    bundle = trace._repr_mimebundle_()
    assert bundle["text/plain"] == repr(trace)
    addresses = set(re.findall(r"(?:https?:)?//[\w.]+\.\w+/[^\s\"]*", bundle["text/html"]))
    assert addresses == {"http://www.w3.org/2000/svg"}  # a namespace, which nothing fetches
    assert minductor.Trace()._repr_mimebundle_() == {"text/plain": "nothing was compiled"}


def test_show_says_where_to_start(trace):
    start = data_of(trace.show("fusion", -1, left="ir", right="schedule"))["start"]
    assert start == {"view": "fusion", "graph": 0, "left": "ir", "right": "schedule"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"view": "kernels"}, "unknown view 'kernels'; the views are 'stages', 'fusion'"),
        ({"left": "fx"}, "unknown stage 'fx'; the stages are 'source', 'captured'"),
        ({"right": 3}, "unknown stage 3"),
        ({"graph": 1}, "from 0 to 0, not 1"),
    ],
)
def test_show_rejects_what_does_not_exist(trace, arguments, message):
    with pytest.raises(ValueError, match=message):
        trace.show(**arguments)


def test_importing_minductor_imports_none_of_the_extra():
    loaded = run_python("import sys, minductor; print(*sys.modules)").split()
    assert not {"anywidget", "ipywidgets", "pygraphviz", "minductor.widgets"} & set(loaded)


def test_without_the_extra_a_trace_is_text_and_the_error_names_it(trace, monkeypatch, tmp_path):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n: None if n == "anywidget" else find(n)
    )
    assert trace._repr_mimebundle_() == {"text/plain": repr(trace)}
    for call in (trace.show, lambda: trace.save(tmp_path / "f.html")):
        with pytest.raises(ImportError, match=r"needs anywidget: pip install 'minductor\[explorer"):
            call()


def test_a_saved_page_has_a_format_and_values_unless_they_are_left_out(trace, tmp_path):
    trace.save(tmp_path / "with.html")
    trace.save(str(tmp_path / "without.html"), values=False)
    with_values, without = ((tmp_path / f"{n}.html").read_text() for n in ("with", "without"))
    assert data_in(with_values)["format"] == 1
    assert str(SECRET) in with_values and str(SECRET) not in without
    assert __file__ not in with_values


def test_a_save_that_fails_leaves_the_old_file(trace, tmp_path, monkeypatch):
    path = tmp_path / "f.html"
    path.write_text("old")
    path.chmod(0o600)
    with monkeypatch.context() as patch:
        patch.setattr("minductor.widgets.page.document", lambda data: "half of it \ud800")
        with pytest.raises(UnicodeError):
            trace.save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match=r"nowhere.f\.html"):
        trace.save(tmp_path / "nowhere" / "f.html")
    trace.save(path)
    assert path.read_text().startswith("<!doctype") and path.stat().st_mode & 0o777 == 0o600


def test_an_opaque_callable_is_not_run_again_unasked():
    calls = []
    counted = make_fallback(lambda x: calls.append(1) or x.sin())
    trace = explain(lambda x: x.sin() + 1, torch.ones(3), lowerings={aten.sin: counted})
    data = data_of(trace.show("profile"))
    assert len(calls) == 1 and data["profile"] is None
    assert "another call of <lambda>" in data["graphs"][0]["values"]["missing"]
    trace.profile(rounds=2)
    assert len(calls) == 3 and len(data_of(trace)["profile"]) == 2


def test_only_the_profile_view_measures_by_itself():
    trace = explain(torch.sin, torch.ones(3))
    assert data_of(trace)["profile"] is None
    assert len(data_of(trace.show("profile"))["profile"]) == 1


def test_showing_changes_no_tensor_and_no_random_state():
    x = torch.ones(4)
    trace = explain(lambda x: x.add_(torch.rand(4)) * 2, x, target="numba")
    before = x.clone(), torch.get_rng_state()
    values = data_of(trace)["graphs"][0]["values"]
    assert values["nests"] and not values["caveat"]
    assert all(map(torch.equal, before, (x, torch.get_rng_state())))
    assert data_of(explain(torch.sin, x, target="numba"))["graphs"][0]["values"]["nests"]
    assert x.untyped_storage().resizable()


PROGRAMS = {
    "softmax": lambda x: F.gelu(x @ x.T @ x).softmax(1),
    "views": lambda x: F.pad((x + 1).T.reshape(8, 8).sin(), (1, 2)),
    "gather": lambda x: x[x[0].abs().long() % 4].sum(0),
    "cat": lambda x: torch.cat([x.exp(), x.amax(0, keepdim=True)]),
    "scatter": lambda x: x.index_add(0, (x[:, 0] > 0).long(), x * 2),
    "halves": lambda x: x.bfloat16() * 3,
    "infinities": lambda x: (x.relu() * x.sign()).log() / x.relu(),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_values_in_a_page_are_eagers(name):
    x = torch.randn(4, 16)
    graph = data_of(explain(PROGRAMS[name], x, dynamic=name == "cat"))["graphs"][0]
    last = graph["index"]["nests"][-1]
    buffer = graph["index"]["buffers"][last["store"]["buffer"]]
    shown = torch.tensor([*map(float, graph["values"]["nests"][last["name"]]["result"].split())])
    shown = shown.as_strided(buffer["size"], buffer["stride"])
    torch.testing.assert_close(
        shown, PROGRAMS[name](x).float(), equal_nan=True, rtol=2e-5, atol=1e-5
    )


def test_a_large_graph_has_indices_but_no_values():
    graph = data_of(explain(torch.sin, torch.ones(100, 100)))["graphs"][0]
    assert graph["index"]["nests"] and "a page holds 30,000" in graph["values"]["missing"]


def test_an_index_that_was_too_long_to_read_is_left_out():
    def shuffle(x):
        for _ in range(10):
            x = (x + 1).reshape(2, 2, 3, 2, 2).reshape(4, 3, 2, 2)
        return x

    nests = data_of(explain(shuffle, torch.ones(48)))["graphs"][0]["index"]["nests"]
    assert [step["before"] for nest in nests for step in nest["steps"] if "buffer" in step] == [
        None
    ]


def normalise(x, w):
    y = F.layer_norm(x @ w, (16,)).exp()
    return y / y.sum(0) + y.sum(1, keepdim=True), y.sum()


@pytest.mark.parametrize("options", [{}, LOW_THRESHOLDS, {"inlining": False}])
def test_the_players_bytes_run_from_unfused_to_fused(options):
    args = torch.randn(32, 8), torch.randn(8, 16)
    fused, apart = (explain(normalise, *args, fusion=on, **options) for on in (True, False))
    fusion = data_of(fused)["graphs"][0]["fusion"]
    assert fusion["bytes"] == bytes_moved(apart.graphs[0])
    assert fusion["decisions"][-1]["bytes"] == bytes_moved(fused.graphs[0]) < fusion["bytes"]


@pytest.mark.parametrize("buffer_reuse", [True, False])
def test_lifetimes_follow_the_generated_code(buffer_reuse):
    def layers(x, w):
        return ((x @ w).relu() @ w).tanh() @ w @ w

    trace = explain(layers, torch.ones(4, 8), torch.ones(8, 8), buffer_reuse=buffer_reuse)
    allocations, code = (
        data_of(trace)["graphs"][0]["memory"]["allocations"],
        str(trace.graphs[0].stages["code"]),
    )
    assert [turns[0]["name"] for turns in allocations] == re.findall(r"(\w+) = empty_cpu", code)
    handed_on = {(b["name"], a["name"]) for t in allocations for a, b in itertools.pairwise(t)}
    assert handed_on == set(re.findall(r"(\w+) = (\w+)  # reuse", code))
    assert bool(handed_on) == buffer_reuse


def test_a_graph_that_failed_to_compile_shows_how_far_it_got():
    compiled = torch.compile(
        torch.sin, backend=minductor, options={"lowerings": {aten.sin: lambda x: 1 / 0}}
    )
    with minductor.record() as trace, pytest.raises(Exception, match="lowering failed"):
        compiled(torch.ones(3))
    data = data_of(trace)
    assert list(data["graphs"][0]["stages"])[-1] == data["start"]["right"] == "simplified"


def test_a_graph_that_raised_shows_the_bad_index():
    compiled = torch.compile(
        lambda x, i: x[i] + 1, backend=minductor, options={"target": "interpreter"}
    )
    with minductor.record() as trace, pytest.raises(IndexError):
        compiled(torch.ones(3), torch.tensor([7]))
    steps = data_of(trace)["graphs"][0]["values"]["nests"]["op0"]["steps"]
    assert steps[0] == "7" and "False" in steps


def test_source_that_has_changed_since_is_not_shown(tmp_path):
    path, scope = tmp_path / "model.py", {}
    path.write_text("def f(x):\n    return x.sin()\n")
    exec(compile(path.read_text(), str(path), "exec"), scope)
    trace = explain(scope["f"], torch.ones(3))
    path.write_text("def f(x):\n    return x.cos() + 1\n")
    linecache.checkcache(str(path))
    texts = [
        "".join(token[1:] for token in line["tokens"]) for line in data_of(trace)["listings"][0]
    ]
    assert texts == ["model.py", "return x.sin()"]
