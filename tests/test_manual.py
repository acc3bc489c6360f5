"""The Python in the README and in the manual runs, each page as one program."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", ROOT / "book/extending.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_its_code_runs(page, tmp_path, monkeypatch):
    blocks = PYTHON.findall(page.read_text())
    assert blocks
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(blocks))
    runpy.run_path("page.py")
