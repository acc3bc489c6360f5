"""The workflows for GitHub Actions are well formed."""

import shutil
import subprocess
from pathlib import Path

import pytest

WORKFLOWS = sorted(Path(__file__).parents[2].glob(".github/workflows/*.yml"))

pytestmark = pytest.mark.skipif(not shutil.which("actionlint"), reason="it needs actionlint")


@pytest.mark.parametrize("workflow", WORKFLOWS, ids=lambda path: path.stem)
def test_actionlint_accepts_it(workflow):
    done = subprocess.run(["actionlint", workflow], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
