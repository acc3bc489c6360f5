"""The README and the manual: each page's Python runs as one program, and its links hold."""

import dataclasses
import json
import re
import runpy
from pathlib import Path

import pytest

import minductor

ROOT = Path(__file__).parents[2]
PYTHON = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FRAGMENTS = ("contributing", "writing-exercises")  # which quote pieces of the project's own files
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("book/*.md"))]
PAGES = [page for page in MANUAL if PYTHON.search(page.read_text()) and page.stem not in FRAGMENTS]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_its_code_runs(page, tmp_path, monkeypatch):
    if page.stem == "triton":
        pytest.importorskip("triton")
    blocks = PYTHON.findall(page.read_text())
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(blocks))
    runpy.run_path("page.py")


def headings(path):
    """The anchors of a page or a notebook."""
    text = path.read_text()
    if path.suffix == ".ipynb":
        text = "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])
    titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.stem)
def test_its_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in headings(target)), (name, anchor)


def prose(page):
    return re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)


def test_every_option_is_described():
    text = (ROOT / "book/options.md").read_text()
    assert all(f"| `{option.name}` |" in text for option in dataclasses.fields(minductor.Options))
