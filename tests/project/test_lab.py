"""`python lab.py` installs once and starts JupyterLab. `make test-wine` runs a real install."""

import os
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
    last = ["jupyterlab", "notebooks/00_tour.ipynb", "--no-browser"]
    assert lab("--no-browser") == (0, ["pip", "jupyterlab"], last)
    assert lab()[:2] == (0, ["jupyterlab"])
    os.utime(lab.clone / ".venv/course-installed", (0, 0))  # the versions have changed since
    assert lab()[:2] == (0, ["pip", "jupyterlab"])


def test_a_failed_install_is_tried_again(lab):
    assert lab(failing="pip")[:2] == (1, ["pip"])
    assert lab(failing="jupyterlab")[:2] == (1, ["pip", "jupyterlab"])
