"""The Python in the README and in the manual runs, each page as one program."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FRAGMENTS = ("contributing", "writing-exercises")  # which quote pieces of the project's own files
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("book/*.md")))
    if PYTHON.search(page.read_text()) and page.stem not in FRAGMENTS
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_its_code_runs(page, tmp_path, monkeypatch):
    if page.stem == "triton":
        pytest.importorskip("triton")
    blocks = PYTHON.findall(page.read_text())
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(blocks))
    runpy.run_path("page.py")
