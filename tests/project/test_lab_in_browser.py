"""What a learner sees in the JupyterLab that `lab.py` starts, in a copy from `minductor course`."""

import os
import shutil
import sys

import nbformat
import pytest
from lab_server import PATIENCE, serving
from nbformat.v4 import new_code_cell, new_markdown_cell
from widgets.test_explorer_page import browser, expect  # noqa: F401

from minductor.__main__ import main
from minductor.course.files import CLONE
from minductor.course.sources import sources_of

pytest.importorskip("jupyterlab")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="its environment is a shell script")


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    """The copy, with a `lab.py` whose environment is this one."""
    course = tmp_path_factory.mktemp("course")
    main(["course", str(course)])
    for name in ("lab.py", "pyproject.toml", "constraints.txt"):
        shutil.copy(CLONE / name, course)
    python = course / ".venv/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    (course / ".venv/course-installed").touch()
    return course


@pytest.fixture(scope="module")
def lab(browser, course, tmp_path_factory):  # noqa: F811
    """The page at the address that the server prints."""
    with serving(tmp_path_factory.mktemp("home"), [course / "lab.py"]) as address:
        page = browser.new_page(viewport={"width": 1300, "height": 900})
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(address.format(""))
        wait_for_kernel(page, "notebooks/00_tour.ipynb")
        yield page
        page.close()


def in_front(page):
    return page.locator(f"[id='{page.evaluate('jupyterapp.shell.currentWidget.id')}']")


def wait_for_file(page, path):
    current = "window.jupyterapp?.shell.currentWidget?.context?.path"
    page.wait_for_function(f"path => {current} === path", arg=path)


def wait_for_kernel(page, path):
    wait_for_file(page, path)
    kernel = "jupyterapp.shell.currentWidget.sessionContext.session?.kernel"
    page.wait_for_function(f"{kernel}?.status === 'idle'")


def command(page, name, **arguments):
    page.evaluate(
        "([name, args]) => void jupyterapp.commands.execute(name, args)", [name, arguments]
    )


def tour(course):
    return nbformat.read(course / "notebooks/00_tour.ipynb", as_version=4)


def open_notebook(page, course, name, cells):
    notebook = tour(course)
    notebook.cells = cells
    path = f"notebooks/{name}.ipynb"
    nbformat.write(notebook, course / path)
    command(page, "docmanager:open", path=path)
    wait_for_kernel(page, path)
    return course / path


def test_a_chapters_links_open_the_manual_the_examples_and_the_source(lab, course):
    paths = ["book/usage.md", "examples/toolchain.py", "minductor/compile_fx.py"]
    links = " ".join(f"[{path}](../{path})" for path in paths)
    open_notebook(lab, course, "links", [new_markdown_cell(links)])
    for path in paths:
        command(lab, "docmanager:open", path="notebooks/links.ipynb")
        lab.get_by_role("link", name=path).click()
        wait_for_file(lab, path)
        heading = (CLONE / path).read_text("utf-8").splitlines()[0].strip('#" ')
        expect(in_front(lab)).to_contain_text(heading)

    command(lab, "filebrowser:go-to-path", path="/")
    for name in ("minductor", "ir", "tensors.py"):
        lab.locator(".jp-DirListing-itemText").get_by_text(name, exact=True).dblclick()
    wait_for_file(lab, "minductor/ir/tensors.py")


LONG_COMPILE = """\
import pathlib, time
from minductor import progress

progress.PATIENCE = 0
print("before")
with progress.doing("lowering"):
    while not pathlib.Path("seen").exists():
        time.sleep(0.05)
print("after")
"""


def test_the_line_of_progress_leaves_nothing_to_see_and_clears_nothing_else(lab, course):
    path = open_notebook(lab, course, "progress", [new_code_cell(LONG_COMPILE)])
    command(lab, "notebook:run-all-cells")
    outputs = in_front(lab).locator(".jp-OutputArea-output")
    expect(outputs).to_contain_text(["before", "minductor: lowering ("])
    (path.parent / "seen").touch()
    expect(outputs).to_have_text(["before", "after"])

    lab.evaluate("jupyterapp.shell.currentWidget.context.save()")
    saved = nbformat.read(path, as_version=4).cells[0].outputs
    assert [output.get("text", output.get("data")) for output in saved] == [
        "before\n",
        {},
        "after\n",
    ]
    lab.evaluate("jupyterapp.shell.currentWidget.context.revert()")
    expect(outputs).to_have_text(["before", "after"])


@pytest.mark.slow
@pytest.mark.parametrize(("solved", "failures"), [(0, 2), (1, 1), (2, 0)])
def test_validate_reports_each_exercise_that_is_not_solved(lab, course, solved, failures):
    pytest.importorskip("nbgrader")
    cells = {cell.id: cell for cell in tour(course).cells if "minductor" in cell.metadata}
    for source in sources_of("tour")[:solved]:
        cells[f"{source.path.stem}-answer"].source = source.solution
    open_notebook(lab, course, f"validate_{solved}", list(cells.values()))
    in_front(lab).get_by_text("Validate", exact=True).click()
    dialog = lab.locator(".jp-Dialog")
    text = dialog.inner_text()
    dialog.locator(".jp-Dialog-button").click()
    assert text.count("Not attempted yet") == failures and "Traceback" not in text, text
    assert ("Success!" in text) == (failures == 0), text
