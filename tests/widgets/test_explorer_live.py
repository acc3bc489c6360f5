"""The explorer as a widget, in a JupyterLab of the test's own on the loopback address."""

import json
import os
import secrets
import subprocess
import sys
import time

import pytest

from widgets.test_explorer_page import browser, cells, expect, line, lit  # noqa: F401

pytest.importorskip("jupyterlab")
nbformat = pytest.importorskip("nbformat")

PATIENCE = 300  # seconds

CELL = """\
import torch, minductor

def lookup(table, ids):
    rows = table[ids]
    return rows.sqrt() + 1

table, ids = torch.arange(40_000.0).reshape(200, 200), torch.arange(200).flip(0)
minductor.explain(lookup, table, ids, options={"target": "interpreter"})
"""


@pytest.fixture
def lab(browser, tmp_path):  # noqa: F811
    """A page that has the notebook open."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "explore.ipynb")
    folders = "JUPYTER_RUNTIME_DIR JUPYTER_CONFIG_DIR JUPYTER_DATA_DIR IPYTHONDIR"
    environment = {name: str(tmp_path / name) for name in folders.split()}
    environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    token = secrets.token_hex(16)
    flags = f"""
        --no-browser --allow-root --ip=127.0.0.1 --port=0 --IdentityProvider.token={token}
        --LabApp.expose_app_in_browser=True --LabApp.news_url=None
        --LabApp.extension_manager=readonly
        --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate
    """
    command = [sys.executable, "-m", "jupyterlab", *flags.split()]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment) as server:
        page = browser.new_page(viewport={"width": 1300, "height": 1100})
        try:
            page.set_default_timeout(PATIENCE * 1000)
            port = _port(server, tmp_path / "JUPYTER_RUNTIME_DIR")
            page.goto(f"http://127.0.0.1:{port}/lab/tree/explore.ipynb?token={token}")
            kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
            page.wait_for_function(f"{kernel}?.status === 'idle'")
            yield page
        finally:
            page.close()
            server.terminate()


def _port(server, runtime):
    for _ in range(PATIENCE * 10):
        assert server.poll() is None, "JupyterLab has stopped"
        for path in runtime.glob("jpserver-*.json"):
            if (text := path.read_text()).endswith("}"):
                return json.loads(text)["port"]
        time.sleep(0.1)
    raise AssertionError("JupyterLab did not start")


def test_the_live_explorer(lab):
    lab.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    lab.locator(".explorer").wait_for()
    line(lab, "left", "rows.sqrt()").click()
    assert any("sqrt(" in text for text in lit(lab, "right"))

    # Were Lab to get these keys, it would leave this cell and add two more.
    count = lab.locator(".jp-Cell").count()
    for key in ("ArrowUp", "a", "a"):
        lab.keyboard.press(key)
    assert lit(lab, "left") == ["rows = table[ids]"] and lab.locator(".jp-Cell").count() == count

    lab.locator("[data-view=index]").click()
    assert cells(lab, "reads", "in_table") == []
    lab.get_by_role("button", name="Compute them").click()
    expect(lab.locator(".store .value")).to_have_text(f"{(198 * 200 + 2) ** 0.5 + 1:.6g}")
    lab.keyboard.press("ArrowDown")
    expect(lab.locator(".reads [data-buffer=in_table] .current")).to_have_attribute(
        "title", "in_table[197, 2] = 39402"
    )

    lab.locator("[data-view=profile]").click()
    lab.get_by_role("button", name="Measure").click()
    expect(lab.locator(".timings tbody td").last).to_contain_text("B/s")

    expect(lab.locator(".explorer")).to_have_attribute("data-theme", "light")
    lab.evaluate(
        "void jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})"
    )
    expect(lab.locator(".explorer")).to_have_attribute("data-theme", "dark")
