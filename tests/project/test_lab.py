"""`python lab.py` installs once and starts JupyterLab. `make test-wine` runs a real install."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(os.name != "posix", reason="its stand-in is a shell script")


@pytest.fixture
def lab(tmp_path):
    """Run a copy of the script, whose environment's Python only notes what it is asked to do."""
    clone = tmp_path / "a clone"
    python = clone / ".venv/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\necho "asked: $*"\n[ "$2" != "$FAILING" ]\n')
    python.chmod(0o755)
    for name in ("lab.py", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, clone)

    def run(*arguments, failing=""):
        command = [sys.executable, clone / "lab.py", *arguments]
        environment = os.environ | {"FAILING": failing}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        asked = [line.split()[2:] for line in done.stdout.splitlines() if line.startswith("asked")]
        return done.returncode, [words[0] for words in asked], asked[-1]

    run.clone = clone
    return run


def test_it_installs_only_when_it_has_to(lab):
    first_chapter = "--LabApp.default_url=/lab/tree/notebooks/00_tour.ipynb"
    last = ["jupyterlab", ".", first_chapter, "--no-browser"]
    assert lab("--no-browser") == (0, ["pip", "jupyterlab"], last)
    assert lab()[:2] == (0, ["jupyterlab"])
    os.utime(lab.clone / ".venv/course-installed", (0, 0))  # the versions have changed since
    assert lab()[:2] == (0, ["pip", "jupyterlab"])


def test_a_failed_install_is_tried_again(lab):
    assert lab(failing="pip")[:2] == (1, ["pip"])
    assert lab(failing="jupyterlab")[:2] == (1, ["pip", "jupyterlab"])


@pytest.mark.parametrize(
    ("user", "failing", "arguments", "is_advised"),
    [
        (0, "jupyterlab", [], True),
        (0, "jupyterlab", ["--allow-root"], False),
        (0, "", [], False),  # Jupyter's own settings allow root
        (1000, "jupyterlab", [], False),
    ],
)
def test_root_is_told_what_to_do(lab, user, failing, arguments, is_advised, monkeypatch, capsys):
    monkeypatch.setattr(os, "geteuid", lambda: user)
    monkeypatch.setattr(sys, "argv", ["lab.py", *arguments])
    monkeypatch.setenv("FAILING", failing)
    runpy.run_path(str(lab.clone / "lab.py"))["main"]()
    assert ("make lab ARGS=--allow-root" in capsys.readouterr().err) == is_advised


@pytest.mark.skipif(not shutil.which("make"), reason="there is no make")
def test_make_passes_the_advised_argument_on(lab):
    shutil.copy(ROOT / "Makefile", lab.clone)
    command = ["make", "lab", "ARGS=--allow-root", f"PYTHON={sys.executable}"]
    printed = subprocess.check_output(command, cwd=lab.clone, text=True)
    assert "00_tour.ipynb --allow-root" in printed
