"""Hosted notebooks: the explorer in an imitation of Colab, and the manual's set-up cell."""

import re
import shlex
import subprocess
import sys
import sysconfig
import tomllib
import types
from pathlib import Path

import pytest
import torch

import minductor

pytest.importorskip("anywidget")
pytest.importorskip("pygraphviz")

ROOT = Path(__file__).parents[2]
WIDGET = "application/vnd.jupyter.widget-view+json"
MANAGER = "manager.min.js"
PLACEHOLDER = "<the repository's URL>"


@pytest.fixture
def colab(monkeypatch):
    """What anywidget uses of Colab's module. Until the manager is enabled, it has no URL."""
    from anywidget._util import enable_custom_widget_manager_once

    from minductor.widgets import explorer

    widgets = types.SimpleNamespace(_installed_url=None)
    output = types.ModuleType("google.colab.output")
    output._widgets = widgets
    output.enable_custom_widget_manager = lambda: setattr(widgets, "_installed_url", MANAGER)
    monkeypatch.setitem(sys.modules, output.__name__, output)
    monkeypatch.setattr(explorer, "get_ipython", lambda: types.SimpleNamespace(kernel=None))
    enable_custom_widget_manager_once.cache_clear()


def test_colab_is_told_how_to_draw_the_explorer(colab):
    from IPython.core.formatters import DisplayFormatter

    trace = minductor.explain(torch.sin, torch.ones(3), options={"target": "interpreter"})
    for shown in (trace, trace.show("fusion")):
        forms, metadata = DisplayFormatter().format(shown)
        assert forms.keys() == {WIDGET, "text/html", "text/plain"}
        assert forms["text/plain"] == repr(trace)
        assert metadata == {WIDGET: {"colab": {"custom_widget_manager": {"url": MANAGER}}}}


def set_up_cell():
    section = (ROOT / "book/install.md").read_text("utf-8").partition("## Hosted notebooks")[2]
    return re.search(r"^%pip install .*", section, re.MULTILINE)[0]


def test_the_cell_installs_the_course_but_not_what_the_host_runs_on():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    wanted = {f"git+{PLACEHOLDER}"}
    for requirement in extras["explorer"] + extras["course"]:
        if not requirement.startswith(("minductor", "jupyterlab", "ipywidgets")):
            wanted.add(requirement)
    assert set(shlex.split(set_up_cell())) - {"%pip", "install", "--quiet"} == wanted


RUN_CELLS = """
import sys
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbformat import v4, write

notebook = v4.new_notebook(cells=[v4.new_code_cell(cell) for cell in sys.argv[1:]])
kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
NotebookClient(notebook, km=kernel, timeout=600).execute(cleanup_kc=True)
write(notebook, "done.ipynb")
"""
USE_THE_COURSE = """
import sys, ipywidgets, torch, minductor
from minductor.course.exercises import check
from minductor.course.files import examples_directory

assert ipywidgets.__version__.startswith("7.")
assert minductor.__file__.startswith(sys.prefix) and not torch.__file__.startswith(sys.prefix)
assert examples_directory().is_relative_to(sys.prefix)
assert (examples_directory() / "engine.cpp").is_file()
assert check("tour/predict_traffic", {"kernels": 2, "matrices": 8})
minductor.explain(torch.sin, torch.ones(3))
"""


@pytest.mark.slow
def test_the_cell_sets_up_a_host(tmp_path, monkeypatch):
    """The host has ipywidgets 7, and borrows this environment's other packages."""
    import nbformat

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([sys.executable, "-m", "venv", "--upgrade-deps", "host"], check=True)
    python = tmp_path / "host" / "bin" / "python"
    (packages,) = tmp_path.glob("host/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run([python, "-m", "pip", "install", "ipywidgets<8"], check=True)

    before = set(packages.glob("*.dist-info"))
    cell = set_up_cell().replace(PLACEHOLDER, ROOT.as_uri())
    subprocess.run([python, "-c", RUN_CELLS, cell, USE_THE_COURSE], check=True)
    added = set(packages.glob("*.dist-info")) - before
    assert [path.name.partition("-")[0] for path in added] == ["minductor"]
    shown = nbformat.read("done.ipynb", as_version=4).cells[-1].outputs[-1]
    assert {WIDGET, "text/html"} <= shown.data.keys()
