"""The machinery behind `check`: whatever an answer does, the notebook gets a useful verdict."""

import functools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import nbformat
import psutil
import pytest
import torch
from nbformat.v4 import new_markdown_cell, new_notebook
from sandbox.test_sandbox import has_ended

from course.test_exercises import run_cell
from minductor.course import checks, exercises, supervisor
from minductor.course.answers import BLANK, PackedAnswer
from minductor.course.authorship import attempt, forbid, forbid_operators, watched
from minductor.course.checking import WrongAnswer, compare, exercise, samples
from minductor.course.exercises import check
from minductor.course.files import CLONE
from minductor.course.sources import Source, sources_of, with_exercises
from minductor.course.verdict import Verdict
from minductor.lowering.registry import LOWERINGS
from minductor.sandbox.parcel import pack, unpack

aten = torch.ops.aten
EXERCISE = "tour/fewer_bytes"
INTERPRETED = {"target": "interpreter"}


def answer_that(*lines, then="raise ValueError('the end')"):
    body = "".join(f"    {line}\n" for line in (*lines, then))
    return run_cell(f"import os, sys, torch\ndef f(x, weight, bias):\n{body}")["f"]


def sandbox():
    return exercises._supervisor.sandbox


def test_the_sandbox_stays_warm_through_ordinary_faults():
    verdict = check(EXERCISE, answer_that("print('größe')", "os.write(2, b'low')", "[][0]"))
    first = sandbox()
    assert verdict.printed == "größe\nlow"
    assert verdict.feedback.splitlines() == [
        "The answer raised an exception.",
        "line 5, in f:",
        "    [][0]",
        "IndexError: list index out of range",
        "The input was (float32[1, 2], float32[2, 3], float32[3]).",
    ]
    faults = {"sys.exit(3)": "SystemExit", "input()": "EOFError", "f(x, x, x)": "RecursionError"}
    for line, error in faults.items():
        verdict = check(EXERCISE, answer_that(line))
        assert error in verdict.feedback and not verdict.printed
    verdict = check(EXERCISE, answer_that("print('first', 'x' * 10**7, 'y\\n' * 10**4, 'last')"))
    assert verdict.printed.startswith("first") and verdict.printed.endswith("last")
    assert len(verdict.printed) < 5000 and "the end" in verdict.feedback
    assert "not callable" in check(EXERCISE, 3).feedback
    if sys.platform == "linux":  # or each check has taken seconds longer than it should
        assert sandbox() is first is not None


def test_the_learners_own_module_is_found_and_followed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for text in ("before", "and after"):
        (tmp_path / "my_helpers.py").write_text(f"print({text!r})")
        assert check(EXERCISE, answer_that("import my_helpers")).printed == text


def test_the_working_folder_is_on_the_workers_path_only_if_minductor_is_in_it(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "path", [""])
    monkeypatch.chdir(tmp_path)
    assert supervisor._import_path() == ""
    monkeypatch.chdir(CLONE)
    assert supervisor._import_path() == os.getcwd()


def test_a_crash_is_located():
    answer = answer_that("print('so far')", "import ctypes", "ctypes.string_at(0)")
    verdict = check(EXERCISE, answer)
    assert "crashed" in verdict.feedback and "ctypes.string_at(0)" in verdict.feedback
    assert verdict.printed == "so far"
    assert sandbox().is_open  # the next has been started ahead of time


def test_an_endless_loop_is_stopped_even_in_c():
    packed = PackedAnswer.of(answer_that("sum(range(10**15))"))
    verdict = exercises._supervisor.judge(EXERCISE, packed, seconds=1)
    assert "endless loop" in verdict.feedback and "sum(range(10**15))" in verdict.feedback


def test_a_change_to_the_process_does_not_reach_the_next_check():
    changes = [
        "torch.Tensor.mean = None",
        "torch.sin = None",
        "TensorBox.load = None",
        "del LOWERINGS[torch.ops.aten.sin.default]",
        "os.environ['PATH'] = ''",
        "torch._dynamo.config.disable = True",
        "torch.set_default_dtype(torch.float64)",
    ]
    imports = [
        "from minductor.ir.tensors import TensorBox",
        "from minductor.lowering.registry import LOWERINGS",
    ]
    assert "the end" in check(EXERCISE, answer_that(*imports, *changes)).feedback
    unchanged = [
        "assert torch.sin(x).mean().dtype == torch.float32 and TensorBox.load",
        "assert LOWERINGS[torch.ops.aten.sin.default]",
        "assert os.environ['PATH'] and not torch._dynamo.config.disable",
    ]
    assert "the end" in check(EXERCISE, answer_that(*imports, *unchanged)).feedback


def test_an_answer_can_use_threads():
    lines = ["torch.set_num_threads(2)", "print(int(torch.ones(2**20).sum()))"]
    assert check(EXERCISE, answer_that(*lines)).printed == str(2**20)


@pytest.mark.parametrize(
    ("patch", "name"),
    [
        ("checks.tour.require = print", "minductor.course.checks.tour.require"),
        ("del checking.require_close", "minductor.course.checking.require_close"),
        ("checking.Check.missing = None", "minductor.course.checking.Check.missing"),
        ("checking.NEEDS['c++'] = None", "minductor.course.checking.NEEDS['c++']"),
        ("torch.testing.assert_close = print", "torch.testing.assert_close"),
    ],
)
def test_a_patch_to_the_checker_is_noticed(patch, name):
    answer = answer_that("from minductor.course import checking, checks", patch)
    verdict = check(EXERCISE, answer)
    assert not verdict and verdict.feedback == f"The answer changed `{name}`, which checks it."


def test_interrupting_a_check_stops_its_worker(tmp_path):
    interrupt = f"os.kill({os.getpid()}, {int(signal.SIGINT)})"
    answer = answer_that(
        f"open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))",
        interrupt,
        "while True: pass",
    )
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            check(EXERCISE, answer)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert has_ended(int((tmp_path / "pid").read_text()))


@pytest.mark.slow
@pytest.mark.parametrize("then", ["return", "time.sleep(600)"], ids=["idle", "checking"])
def test_the_sandbox_dies_with_its_parent(then, tmp_path):
    started = tmp_path / "started"
    script = f"""
import pathlib, threading, time
from minductor.course.exercises import check
def answer(*_):
    pathlib.Path({str(started)!r}).touch()
    {then}
threading.Thread(target=check, args=({EXERCISE!r}, answer)).start()
while not pathlib.Path({str(started)!r}).exists():
    time.sleep(0.1)
time.sleep(1)
print(flush=True)
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        orphans = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    _, alive = psutil.wait_procs(orphans, timeout=30)
    assert orphans and all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_what_needs_no_worker(monkeypatch):
    monkeypatch.setattr(exercises._supervisor, "sandbox", None)
    assert check(EXERCISE, {"kernels": ...}).status == "blank"
    assert "cannot be copied" in check(EXERCISE, threading.Lock()).feedback
    with pytest.raises(ValueError, match="tour/fewer_bytes"):
        check("tour/misspelt", 3)
    monkeypatch.setattr(checks.tour, "fewer_bytes", exercise(needs=["c++"])(print))
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    verdict = check(EXERCISE, 3)
    assert verdict.status == "unavailable" and "C++ compiler" in verdict.feedback
    monkeypatch.setenv("NBGRADER_EXECUTION", "validate")
    with pytest.raises(AssertionError, match="Cannot be checked here"):
        check(EXERCISE, 3)
    assert sandbox() is None


def test_an_answer_travels_with_the_variables_that_it_uses():
    cell = """
import dataclasses, torch
from minductor.lowering.registry import LOWERINGS
aten, scale = torch.ops.aten, torch.tensor(3.0)
@dataclasses.dataclass
class Scaler:
    op: object = aten.mul.Tensor
    def __call__(self, x):
        assert not torch._dynamo.config.disable and torch.backends.mkldnn
        return torch.ops.aten.neg(self.op(x, scale)), LOWERINGS
"""
    parcel, _ = pack(run_cell(cell)["Scaler"]())
    result, table = unpack(parcel)(torch.tensor(2.0))
    assert result == -6 and table is LOWERINGS


def test_an_answer_can_be_handed_over_as_json():
    packed = PackedAnswer.of([answer_that(then=BLANK), ...])
    assert len(packed.blanks) == 2 and PackedAnswer.from_json(packed.to_json()) == packed


def test_a_verdict_escapes_its_text():
    page = Verdict("failed", "`<b>`\n<script>", "<img>")._repr_html_()
    assert "<code>&lt;b&gt;</code>" in page and "<script" not in page and "<img" not in page


def lower_relu(code):
    imports = "import torch\nfrom minductor.lowering.registry import LOWERINGS, aten\n"
    packed = PackedAnswer.of(run_cell(imports + code)["f"])
    answer = unpack(packed.parcel)
    with attempt(answer, packed):
        forbid(LOWERINGS[aten.relu.default])
        compare(torch.relu, [samples((2,))], options=INTERPRETED)  # which the check may still use
        options = {**INTERPRETED, "lowerings": {aten.relu.default: watched(answer)}}
        compare(torch.relu, [samples((9,))], options=options)


@pytest.mark.parametrize(
    "code",
    [
        "f = LOWERINGS[aten.relu.default]",
        "theirs = LOWERINGS[aten.relu.default]\nf = lambda x: theirs(x)",
        "def f(x):\n    try: LOWERINGS[aten.relu.default](x)\n    except Exception: pass\n"
        "    return LOWERINGS[aten.maximum.default](x, 0)",
    ],
    ids=["itself", "renamed", "caught"],
)
def test_borrowing_is_caught(code):
    with pytest.raises(WrongAnswer, match="uses the existing"):
        lower_relu(code)


def test_a_neighbour_of_what_is_forbidden_is_allowed_and_all_is_put_back():
    tracer = sys.gettrace()
    lower_relu("f = lambda x: LOWERINGS[aten.maximum.default](x, 0)")
    assert sys.gettrace() is tracer


def product(factor, x):
    return x * factor


def scaling(factor):
    return lambda x: x * factor


@pytest.mark.parametrize("make", [scaling, lambda factor: functools.partial(product, factor)])
def test_functions_that_share_their_code_are_told_apart(make):
    double, triple = make(2), make(3)
    with attempt(None, PackedAnswer.of(None)):
        forbid(double)
        watched(triple)(1)
    with pytest.raises(WrongAnswer, match="existing"), attempt(None, PackedAnswer.of(None)):
        forbid(double)
        watched(double)(1)


def test_borrowing_in_another_thread_is_caught():
    double = scaling(2)
    with pytest.raises(WrongAnswer, match="existing"), attempt(None, PackedAnswer.of(None)):
        forbid(double)
        with ThreadPoolExecutor() as pool:
            pool.submit(watched(double), 1)


def test_borrowing_an_operator_is_caught():
    forbid_operators(lambda x: x.exp() / x.exp().sum(), samples((3,)), [aten._softmax])
    with pytest.raises(WrongAnswer, match="_softmax"):
        forbid_operators(lambda x: x.softmax(0), samples((3,)), [aten._softmax])


def test_an_answer_that_is_never_called_fails():
    packed = PackedAnswer.of(print)
    with pytest.raises(WrongAnswer, match="never called print"), attempt(print, packed):
        watched(print)


@pytest.mark.parametrize(
    ("function", "feedback"),
    [
        (lambda x: x * 2, r"result is wrong on \(float32\[2\]\)(?s:.*)expected(?s:.*)actual"),
        (lambda x: (x * 3).double(), "dtype"),
        (lambda x: x.detach() * 2 + x, "gradient is wrong"),
        (lambda x: None, "returned None"),
    ],
    ids=["smallest", "dtype", "gradient", "nothing"],
)
def test_compare_says_what_differs(function, feedback):
    cases = [samples((n,), requires_grad=True) for n in (50, 2)]
    with pytest.raises(WrongAnswer, match=feedback):
        compare(function, cases, reference=lambda x: x * 3, options=INTERPRETED, backward=True)


def test_compare_notices_a_changed_input():
    with pytest.raises(WrongAnswer, match="input, after the call"):
        compare(
            lambda x: x.mul_(3), [samples((2,))], reference=lambda x: x * 3, options=INTERPRETED
        )


def test_exercises_are_placed_once_and_stale_cells_are_replaced():
    sources = sources_of("tour")
    texts = [f"EXERCISE {sources[1].id}", "Last words.\n\n## In real Inductor\n\nMore."]
    notebook = with_exercises(new_notebook(cells=list(map(new_markdown_cell, texts))), sources)
    nbformat.validate(notebook)
    assert notebook.cells[:4] == sources[1].cells() and notebook.cells[6:10] == sources[0].cells()
    others = [cell.source for cell in notebook.cells if not cell.metadata]
    assert others == ["Last words.", "## Exercises", "## In real Inductor\n\nMore."]
    stale = with_exercises(notebook, sources)
    stale.cells[1].source = "edited"
    assert stale != notebook and with_exercises(stale, sources) == notebook


@pytest.mark.parametrize("damage", ["# END OF CELL", "# END SOLUTION", "LEVEL", "core"])
def test_a_damaged_source_is_refused(damage, tmp_path):
    path = tmp_path / "damaged.py"
    path.write_text(sources_of("tour")[1].path.read_text().replace(damage, "other"))
    with pytest.raises(ValueError, match="damaged"):
        Source.read(path)
