"""The manual leads to the chapters, and the README's figures are the performance page's."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted(ROOT.glob("book/*.md"))
LINK = re.compile(r"\[([^]]*)\]\(([^)]*)\)")
TIMES = "\N{MULTIPLICATION SIGN}"
# These are about the project, or list its names. No chapter teaches their subject.
WITHOUT_A_LESSON = ("api", "contributing", "source", "writing-exercises")


def text_of(path):
    return path.read_text("utf-8")


def table_in(text):
    """The rows of the first table in some Markdown, each as a dict from a heading to its cell."""
    lines = re.search(r"(^\|.*\n)+", text, re.MULTILINE)[0].splitlines()
    headings, _, *rows = ([cell.strip() for cell in line[1:-1].split("|")] for line in lines)
    return [dict(zip(headings, row, strict=True)) for row in rows]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_links_to_its_chapters(page):
    text = text_of(page)
    assert page.stem in WITHOUT_A_LESSON or "](../notebooks/" in text
    assert re.findall(r"\bchapters?\s+\d+", LINK.sub("link", text), re.IGNORECASE) == []
    for words, address in LINK.findall(text):
        if number := re.match(r"(?:chapter\s+)?(\d+)\b", words, re.IGNORECASE):
            assert address.startswith(f"../notebooks/{int(number[1]):02}_"), words


def test_each_term_of_the_glossary_leads_somewhere():
    rows = table_in(text_of(ROOT / "book/glossary.md"))
    terms = [row["Term"].strip("`").lower() for row in rows]
    assert terms == sorted(set(terms))
    assert [row["Term"] for row in rows if not LINK.search(row["See"])] == []


def measured(heading):
    """A table of the performance page: its workloads, and the row of their geometric means."""
    page = text_of(ROOT / "book/performance.md")
    *workloads, mean = table_in(page.partition(f"# {heading}\n")[2])
    return workloads, mean


def test_the_readme_repeats_the_performance_page():
    readme = text_of(ROOT / "README.md")
    for row in table_in(readme):
        part, count = re.search(r"performance\.md#(\w+)\) \((\d+)\)", row["Workloads"]).groups()
        workloads, mean = measured(part)
        worst = min(float(workload["vs inductor"]) for workload in workloads)
        assert int(count) == len(workloads), part
        assert row["Geometric mean"] == f"{mean['vs inductor']}{TIMES}", part
        assert row["Worst"] == f"{worst:.2f}{TIMES}", part
        assert row["First call"] == f"{mean['first call vs inductor']}{TIMES}", part
    _, mean = measured("Warm starts")
    assert f"first result {mean['warm vs inductor']}{TIMES} as fast" in readme
