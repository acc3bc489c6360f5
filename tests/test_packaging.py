"""Installing into a clean environment, which downloads packages, and the README's example."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]

NO_IMPORT = """
import sys, torch
f = lambda x: x.softmax(-1) * 2
x = torch.randn(300, 700)
torch.testing.assert_close(torch.compile(f, backend="minductor")(x), f(x))
print(sys.modules["minductor"].__file__)
"""


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install(source, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True)

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", ".", ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "clean")
    python = tmp_path / "clean" / "bin" / "python"
    run(python, "-m", "pip", "install", f"torch=={torch.__version__.split('+')[0]}", requirement)
    assert run(python, "-c", NO_IMPORT).stdout.startswith(str(tmp_path))


def test_the_readmes_example(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(example, {})
    assert "@kernel" in capsys.readouterr().out
