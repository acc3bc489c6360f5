"""The live explorer, in a JupyterLab of the test's own on the loopback address."""

import time

import pytest
from lab_server import PATIENCE, serving

from widgets.test_explorer_page import browser, cells, expect, line, lit  # noqa: F401

pytest.importorskip("jupyterlab")
nbformat = pytest.importorskip("nbformat")

CELL = """\
import torch, minductor

def lookup(table, ids):
    rows = table[ids]
    return rows.sqrt() + 1

table, ids = torch.arange(40_000.0).reshape(200, 200), torch.arange(200).flip(0)
minductor.explain(lookup, table, ids, options={"target": "interpreter"})
"""
SECOND_CELL = 'minductor.explain(torch.cos, torch.ones(3), options={"target": "interpreter"})'
# Measuring this explorer calls `during`.
OPAQUE_CELL = """\
import os, pathlib, signal, time, torch, minductor
from minductor.extend import make_fallback

def opaque(x):
    during()
    return x.sin()

def hang():
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a server interrupts a kernel before it ends it
    pathlib.Path("measuring").touch()
    time.sleep(3600)

def interrupt():
    raise KeyboardInterrupt

during = lambda: None
options = {{"target": "interpreter", "lowerings": {{torch.ops.aten.sin: make_fallback(opaque)}}}}
display(minductor.explain(torch.sin, torch.ones(3), options=options))
during = {during}
"""
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
LOST = "is out of reach, so run its cell again"


@pytest.fixture
def page(browser):  # noqa: F811
    page = browser.new_page(viewport={"width": 1300, "height": 1600})
    page.set_default_timeout(PATIENCE * 1000)
    yield page
    page.close()


@pytest.fixture
def address(tmp_path):
    with serving(tmp_path) as address:
        yield address


def write(path, *sources):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(s) for s in sources])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, path)


def load(page, url):
    page.goto(url)
    page.wait_for_function(f"{KERNEL}?.status === 'idle'")


def command(page, name):
    page.evaluate("async name => void await jupyterapp.commands.execute(name)", name)


def run(page, folder, address, *sources):
    """Make a notebook of these cells, and run it."""
    write(folder / "explore.ipynb", *sources)
    load(page, address.format("lab/tree/explore.ipynb"))
    command(page, "notebook:run-all-cells")


def measure(explorer):
    """Press Measure, and return the line on which the explorer says how that went."""
    explorer.locator("[data-view=profile]").click()
    explorer.get_by_role("button", name="Measure").click()
    return explorer.locator(".status")


def assert_lost(explorer):
    """It still shows and answers clicks, and both of its buttons say what to do."""
    explorer.locator("[data-view=stages]").click()
    line(explorer, "left", "rows.sqrt()").click()
    assert any("sqrt(" in text for text in lit(explorer, "right"))
    expect(measure(explorer)).to_contain_text(LOST)
    explorer.locator("[data-view=index]").click()
    explorer.get_by_role("button", name="Compute them").click()
    expect(explorer.locator(".status")).to_contain_text(LOST)


def test_the_live_explorer(page, address, tmp_path):
    """One long visit, since a server and a kernel are slow to start."""
    run(page, tmp_path, address, CELL, SECOND_CELL)
    first, second = (page.locator(".explorer").nth(k) for k in range(2))
    use(first, page)
    expect(measure(second)).to_contain_text("best of several runs")
    expect(second.locator(".timings")).to_contain_text("cos")

    command(page, "docmanager:save")
    load(page, address.format("lab/tree/explore.ipynb"))
    page.wait_for_function("window.minductorLinks?.size === 2")
    expect(measure(second)).to_contain_text("best of several runs")

    page.evaluate(f"{KERNEL}.restart()")
    assert_lost(first)
    load(page, address.format("lab/tree/explore.ipynb"))
    assert_lost(first)
    expect(second).to_be_visible()


def use(explorer, page):
    line(explorer, "left", "rows.sqrt()").click()
    assert any("sqrt(" in text for text in lit(explorer, "right"))

    # Were Lab to get these keys, it would leave this cell and add two more.
    count = page.locator(".jp-Cell").count()
    for key in ("ArrowUp", "a", "a"):
        page.keyboard.press(key)
    assert lit(explorer, "left") == ["rows = table[ids]"]
    assert page.locator(".jp-Cell").count() == count

    explorer.locator("[data-view=index]").click()
    assert cells(explorer, "reads", "in_table") == []
    explorer.get_by_role("button", name="Compute them").click()
    expect(explorer.locator(".store .value")).to_have_text(f"{(198 * 200 + 2) ** 0.5 + 1:.6g}")
    page.keyboard.press("ArrowDown")
    expect(explorer.locator(".reads [data-buffer=in_table] .current")).to_have_attribute(
        "title", "in_table[197, 2] = 39402"
    )

    measure(explorer)
    expect(explorer.locator(".timings tbody td").last).to_contain_text("B/s")

    expect(explorer).to_have_attribute("data-theme", "light")
    page.evaluate(
        "void jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})"
    )
    expect(explorer).to_have_attribute("data-theme", "dark")


@pytest.mark.slow
def test_a_host_that_displays_the_widget_has_the_buttons_too(page, address, tmp_path):
    run(page, tmp_path, address, "import os; del os.environ['JPY_SESSION_NAME']", CELL)
    explorer = page.locator(".explorer")
    use(explorer, page)
    expect(page.locator(".jp-RenderedHTML .explorer")).to_have_count(0)
    page.evaluate(f"{KERNEL}.restart()")
    expect(measure(explorer)).to_contain_text(LOST)


ENDINGS = {
    "restart": f"{KERNEL}.restart()",
    "shut down": "jupyterapp.shell.currentWidget.sessionContext.shutdown()",
    "restart from another window": f"{KERNEL}.clone().restart()",
}


@pytest.mark.slow
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_request_ends_with_its_kernel(page, address, tmp_path, ending):
    run(page, tmp_path, address, OPAQUE_CELL.format(during="hang"))
    status = measure(page.locator(".explorer"))
    deadline = time.monotonic() + PATIENCE
    while not (tmp_path / "measuring").exists():
        assert time.monotonic() < deadline
        page.wait_for_timeout(100)
    page.evaluate(ENDINGS[ending])
    expect(status).to_contain_text(LOST)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("during", "message"), [("lambda: os._exit(1)", LOST), ("interrupt", "was interrupted")]
)
def test_a_request_that_kills_or_interrupts_its_kernel(page, address, tmp_path, during, message):
    run(page, tmp_path, address, OPAQUE_CELL.format(during=during))
    expect(measure(page.locator(".explorer"))).to_contain_text(message)


@pytest.mark.slow
def test_a_saved_notebook_on_a_new_server_and_on_another_machine(page, tmp_path):
    with serving(tmp_path) as address:
        run(page, tmp_path, address, CELL)
        command(page, "docmanager:save")
    with serving(tmp_path) as address:
        load(page, address.format("lab/tree/explore.ipynb"))
        assert_lost(page.locator(".explorer"))

    elsewhere = tmp_path / "elsewhere"  # which has another secret, so it trusts no output
    elsewhere.mkdir()
    (elsewhere / "explore.ipynb").write_bytes((tmp_path / "explore.ipynb").read_bytes())
    with serving(elsewhere) as address:
        load(page, address.format("lab/tree/explore.ipynb"))
        output = page.locator(".jp-OutputArea-output")
        expect(output).to_contain_text("run the cell again")
        assert len(output.inner_text()) < 200
        command(page, "notebook:run-all-cells")
        expect(measure(page.locator(".explorer"))).to_contain_text("best of several runs")
