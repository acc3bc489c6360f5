"""The notebooks run, are committed clean, and name only things that exist."""

import copy
import importlib
import inspect
import operator
import re
import textwrap
from pathlib import Path

import nbformat
import pytest
import torch
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook
from project.test_manual import headings

import minductor
from minductor.compile_fx import compile_graph
from minductor.course import listing
from minductor.course.files import CLONE, course_files
from minductor.course.sources import SERIES
from minductor.course.traffic import bytes_moved
from minductor.errors import blame
from minductor.ir.tensors import Pointwise, TensorBox
from minductor.ir.values import LoopBody
from minductor.progress import in_notebook

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
STEPS = [path for path in NOTEBOOKS if path.stem.startswith(SERIES)]
CHAPTERS = [path for path in NOTEBOOKS if path not in STEPS]

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
each_chapter = pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)


def read(path):
    return nbformat.read(path, as_version=4)


def test_there_are_notebooks():
    assert (len(CHAPTERS), len(STEPS)) == (16, 6)


def run(notebook, directory):
    """Run every cell in a new kernel, and return their outputs. A cell that raises is an error."""
    # With nowhere to look for installed kernels, Jupyter starts one in this interpreter.
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(notebook, km=kernel, timeout=600)
    client.execute(cwd=str(directory), cleanup_kc=True)
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def has_picture(outputs):
    kinds = [kind for output in outputs for kind in output.get("data", {})]
    return any(kind.startswith("image/") for kind in kinds)


def description_of(cell):
    """The text that the book gives in place of a cell's picture."""
    return cell.metadata.get("mystnb", {}).get("image", {}).get("alt")


# test_series.py runs every step once it is solved, so one blank step will do for the quick tests.
LATER_STEPS = [pytest.param(path, marks=pytest.mark.slow) for path in STEPS[1:]]


@pytest.mark.parametrize("path", [*CHAPTERS, STEPS[0], *LATER_STEPS], ids=lambda path: path.stem)
@pytest.mark.parametrize("times", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_runs_from_top_to_bottom_however_often_a_cell_is_run(path, times, tmp_path):
    notebook = read(path)
    notebook.cells = [copy.deepcopy(cell) for cell in notebook.cells for _ in range(times)]
    pictures = [output for output in run(notebook, tmp_path) if has_picture([output])]
    assert len(pictures) >= times * (2 if path in CHAPTERS else 1)  # one is the pipeline
    for cell in notebook.cells:
        drawn = [output for output in cell.get("outputs", []) if has_picture([output])]
        assert len(drawn) <= 1, f"the pictures of {cell.id} would share one description"
        assert not drawn or description_of(cell), (
            f"{cell.id} needs mystnb.image.alt in its metadata"
        )


def test_only_a_running_kernel_counts_as_a_notebook(tmp_path):
    importlib.import_module("ipykernel")
    assert not in_notebook()
    cell = new_code_cell("from minductor.progress import in_notebook\nin_notebook()")
    outputs = run(new_notebook(cells=[cell]), tmp_path)
    assert [output.data["text/plain"] for output in outputs if "data" in output] == ["True"]


@each_notebook
def test_is_committed_without_outputs(path):
    notebook = read(path)
    nbformat.validate(notebook)
    for cell in notebook.cells:
        assert not cell.get("outputs") and cell.get("execution_count") is None, cell.source


def prose_of(path):
    return "\n\n".join(cell.source for cell in read(path).cells if cell.cell_type == "markdown")


def section(path, heading):
    return prose_of(path).partition(f"## {heading}\n")[2].partition("\n## ")[0]


def names_in(text):
    return re.findall(r"`([^`]+)`", text)


def unresolved(names):
    """The names that do not exist. Nothing is skipped for being of an unknown form.

    A name is a path in torch or minductor, a setting of `TORCH_LOGS`, or else a symbol of the
    Python file that was named most recently.
    """
    missing, module = [], None
    for name in names:
        if name.startswith(("torch/", "minductor/")):
            package = importlib.import_module(name.partition("/")[0])
            found = (Path(package.__file__).parents[1] / name).exists()
            dotted = name.removesuffix(".py").replace("/", ".")
            module = dotted if found and name.endswith(".py") else None
        elif name.startswith("TORCH_LOGS="):
            logs = set(name.removeprefix("TORCH_LOGS=").split(","))
            found = logs <= set(inspect.signature(torch._logging.set_logs).parameters)
        else:
            found = module is not None and has_symbol(module, name)
        if not found:
            missing.append(name)
    return missing


def has_symbol(module, name):
    namespace = importlib.import_module(module)
    try:
        operator.attrgetter(name)(namespace)
    except AttributeError:
        return False
    return True


@each_chapter
def test_real_inductor_section_names_things_that_exist(path):
    names = names_in(section(path, "In real Inductor"))
    assert any(name.startswith("torch/_inductor/") for name in names)
    assert unresolved(names) == []


@pytest.mark.parametrize("path", STEPS, ids=lambda path: path.stem)
def test_a_step_names_parts_of_minductor_that_exist(path):
    names = names_in(section(path, "In minductor"))
    assert names and unresolved(names) == []


@each_chapter
def test_a_chapter_shows_its_place_in_the_pipeline_and_has_readings(path):
    assert any("draw_pipeline(" in cell.source for cell in read(path).cells)
    assert section(path, "Further reading").count("](http") >= 2


def links_of(path):
    """The file and the anchor of each relative link. The file is empty for one within the page."""
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", without_code(prose_of(path)))


def without_code(text):
    return re.sub(r"```.*?```|`.*?`", "", text, flags=re.DOTALL)


@each_notebook
def test_its_links_lead_somewhere_in_the_learners_copy(path):
    copied = {CLONE / name for name in course_files()}
    for name, anchor in links_of(path):
        target = (path.parent / name).resolve() if name else path
        assert target in copied and (not anchor or anchor in headings(target)), (name, anchor)


@each_chapter
def test_a_chapter_links_to_a_section_of_the_manual(path):
    assert any(name.startswith("../book/") and anchor for name, anchor in links_of(path))


@each_notebook
def test_a_mention_of_a_chapter_is_a_link_to_it(path):
    cells = [cell for cell in read(path).cells if "minductor" not in cell.metadata]  # no exercises
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    for number, name in re.findall(r"\[[Cc]hapter\s(\d+)\]\(([^)#]*)", prose):
        assert name == CHAPTERS[int(number)].name
    unlinked = re.sub(r"\[[^]]*\]\(", "", without_code(prose))
    assert re.findall(r"[Cc]hapters?\s\d+\b(?! of )", unlinked) == []  # "of" another book


@pytest.mark.parametrize(
    "names",
    [
        ["torch/_inductor/no_such_file.py"],
        ["torch/_inductor/ir.py", "Pointwise", "NoSuchClass"],
        ["torch/_inductor/ir.py", "Pointwise.create", "Pointwise.no_such_method"],
        ["torch/_inductor/ir.py", "torch/_inductor/config.py", "Pointwise"],
        ["torch/_inductor/ir.py", "torch/_inductor/codegen/", "Pointwise"],
        ["minductor/ir/tensors.py", "TensorBox", "StorageBox"],
        ["TORCH_LOGS=fusion", "TORCH_LOGS=fusion,no_such_log"],
        ["Pointwise"],
    ],
    ids=lambda names: names[-1],
)
def test_a_wrong_name_is_caught(names):
    assert unresolved(names) == names[-1:]


@pytest.fixture
def displayed(monkeypatch):
    shown = []
    monkeypatch.setattr(listing, "display", shown.append)
    return shown


@pytest.mark.parametrize(
    ("symbol", "name", "start"),
    [
        (compile_graph, "compile_fx.compile_graph", "def compile_graph("),
        (TensorBox, "ir.tensors.TensorBox", "class TensorBox:"),
        (TensorBox.load, "ir.tensors.TensorBox.load", "def load("),
        (TensorBox.root, "ir.tensors.TensorBox.root", "@property\ndef root("),
        (Pointwise.create, "ir.tensors.Pointwise.create", "@staticmethod\ndef create("),
        (LoopBody.values, "ir.values.LoopBody.values", "@functools.cached_property\ndef values("),
        (blame, "errors.blame", "@contextlib.contextmanager\ndef blame("),
    ],
    ids=["function", "class", "method", "property", "static", "cached", "decorated"],
)
def test_show_displays_the_definition(displayed, symbol, name, start):
    listing.show(symbol)
    (shown,) = displayed
    assert shown.source.startswith(start)
    assert repr(shown) == f"# minductor.{name}\n{shown.source}"
    assert shown._repr_markdown_() == f"```python\n{shown!r}```"


def test_show_displays_the_whole_of_a_method_and_no_more(displayed):
    listing.show(TensorBox.load)
    text = Path(inspect.getfile(TensorBox)).read_text()
    assert f"\n\n{textwrap.indent(displayed[0].source, '    ')}\n    def " in text


def test_backticks_in_the_source_do_not_end_a_listing():
    markdown = listing.Listing("f", 'fence = "```"\n')._repr_markdown_()
    assert markdown.startswith("````python\n") and markdown.endswith("\n````")


@pytest.mark.parametrize("symbol", ["TensorBox.load", 3, None, minductor])
def test_show_rejects_what_is_not_a_definition(symbol):
    with pytest.raises(TypeError, match="a function, a class or a method"):
        listing.show(symbol)


@pytest.mark.parametrize(("optimised", "tensors"), [(True, 2), (False, 4)])
def test_bytes_moved_counts_each_buffer_once_for_each_kernel(optimised, tensors):
    x = torch.ones(8, 16)
    options = {"target": "interpreter", "inlining": optimised, "fusion": optimised}
    (graph,) = minductor.explain(lambda x: (x * x).sin(), x, options=options).graphs
    assert bytes_moved(graph) == tensors * x.nbytes
