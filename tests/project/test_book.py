"""The built book, read in a browser with no kernel and no network."""

import functools
import html
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from contrast import faint_text
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[2]
DESKTOP, PHONE = {"width": 1400, "height": 900}, {"width": 390, "height": 800}

# One worker runs them all, so that the book is built once.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("book")]


def build(source, site):
    command = [sys.executable, "-m", "sphinx", "--conf-dir", ROOT / "book", "--fail-on-warning"]
    subprocess.run([*command, source, site], check=True)
    return site


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    return build(ROOT, tmp_path_factory.mktemp("book"))


@pytest.fixture
def page(browser):
    page = browser.new_page(offline=True, viewport=DESKTOP)
    yield page
    page.close()


def visit(page, site):
    """Open each page of the manual and the course, and one of each kind in the source."""
    chapters = sorted(site.glob("notebooks/*.html"))
    assert len(chapters) == 22
    source = [site / "source/minductor" / name for name in ("index.html", "compile_fx.py.html")]
    for path in [*sorted(site.glob("book/*.html")), *chapters, *source]:
        page.goto(path.as_uri())
        yield path


def lit_line(page):
    """The line of source that the address points to, without its number."""
    return page.inner_text(":target").strip().lstrip("0123456789 ")


def test_it_works_offline(page, site):
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("requestfailed", lambda request: problems.append(request.url))
    for path in visit(page, site):
        assert not problems, path
        assert "Traceback" not in page.inner_text("article"), path
        if path.parent.name == "notebooks":
            assert page.locator(".cell_output img").count(), path
    page.goto((site / "notebooks/build_6_wrapper.html").as_uri())
    assert "Passed." in page.inner_text("article")  # the series is shown as it runs once solved
    page.goto((site / "notebooks/00_tour.html").as_uri())
    tab = page.get_by_role("tab", name="Memory").first
    tab.click()
    assert tab.get_attribute("aria-selected") == "true"


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_all_text_stands_out_from_its_background(page, site, theme):
    page.emulate_media(color_scheme=theme)
    faint = {}
    for path in visit(page, site):
        assert page.get_attribute("html", "data-theme") == theme
        faint[path.stem] = faint_text(page)
    assert not {name: found for name, found in faint.items() if found}


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_nothing_is_squeezed_or_sticks_out(page, site, size):
    page.set_viewport_size(size)
    broken_names = "all => all.filter(e => e.getClientRects().length > 1).map(e => e.innerText)"
    scales = "all => all.map(e => e.getBoundingClientRect().width / e.naturalWidth)"
    for path in visit(page, site):
        assert not page.locator("table code .pre").evaluate_all(broken_names), path
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], path
        assert min(page.locator(".cell_output img").evaluate_all(scales), default=1) > 0.7, path


def test_every_picture_is_described(page, site):
    for path in visit(page, site):
        for alt in page.locator("article img").evaluate_all("all => all.map(e => e.alt)"):
            assert len(alt.split()) > 4, path


def test_every_link_leads_somewhere(site):
    @functools.cache
    def anchors(path):
        return set(re.findall(r' id="([^"]+)"', path.read_text("utf-8")))

    for path in site.glob("*/**/*.html"):
        if path.relative_to(site).parts[0].startswith("_"):  # the theme's own templates
            continue
        for link in set(re.findall(r'<a [^>]*href="([^"]+)"', path.read_text("utf-8"))):
            address = urlsplit(html.unescape(link))
            if not address.scheme:
                target = (path.parent / unquote(address.path)).resolve() if address.path else path
                assert target.is_file(), (path, link)
                assert not address.fragment or address.fragment in anchors(target), (path, link)


def test_every_listing_links_to_its_line(page, site):
    listings = 0
    for chapter in site.glob("notebooks/*.html"):
        page.goto(chapter.as_uri())
        texts = page.locator(".cell_output pre").all_text_contents()
        names = [text.split()[1] for text in texts if text.startswith("# minductor.")]
        links = page.locator(".listing-source a[href*='/minductor/']")
        addresses = links.evaluate_all("all => all.map(e => e.href)")
        for name, address in zip(names, addresses, strict=True):
            page.goto(address)
            assert re.match(rf"(def|class) {name.rpartition('.')[2]}\b", lit_line(page))
            listings += 1
    assert listings >= 5


def test_a_path_links_to_our_file_and_inductors_does_not(page, site):
    page.goto((site / "notebooks/00_tour.html").as_uri())
    page.get_by_role("link", name="scheduler/", exact=True).click()
    page.get_by_role("link", name="fusion.py", exact=True).click()
    page.wait_for_url("**/fusion.py.html")
    shown = page.locator("pre > span[id]").all_text_contents()
    lines = (ROOT / "minductor/scheduler/fusion.py").read_text().splitlines(keepends=True)
    assert [text.strip() for text in shown] == [
        f"{number}{line}".strip() for number, line in enumerate(lines, 1)
    ]
    page.goto((site / "notebooks/13_real_inductor.html").as_uri())
    assert page.locator("code", has_text="codegen/wrapper.py").count()
    assert not page.get_by_role("link", name="codegen/wrapper.py").count()


@pytest.mark.parametrize("name", ["Pointwise.create", "TensorBox.load", "TensorBox.realize"])
def test_the_api_lists_a_method_and_links_to_it(page, site, name):
    page.goto((site / "book/api.html").as_uri())
    page.locator(f"[id='minductor.extend.{name}']").get_by_text("[source]").click()
    page.wait_for_url("**/tensors.py.html#*")
    assert lit_line(page).startswith(f"def {name.partition('.')[2]}(")


def test_the_manual_shows_what_its_examples_print(page, site):
    printing = 0
    for source in ROOT.glob("book/*.md"):
        page.goto((site / f"book/{source.stem}.html").as_uri())
        blocks = re.findall(r"^```python\n(.*?)^```$", source.read_text(), re.M | re.S)
        prints = sum(bool(re.search(r"^print\(", block, re.M)) for block in blocks)
        assert page.locator(".cell:has(.stream)").count() >= prints, source
        printing += prints
    assert printing > 10


def test_a_line_that_is_printed_in_pieces_stays_whole(page, tmp_path):
    (tmp_path / "book").mkdir()
    code = 'for word in "one ", "line\\n", "\\n", "more":\n    print(word, end="", flush=True)'
    (tmp_path / "book/index.md").write_text(f"# A page\n\n```python\n{code}\n```\n")
    page.goto((build(tmp_path, tmp_path / "site") / "book/index.html").as_uri())
    assert page.locator(".cell_output pre").all_text_contents() == ["one line\n\nmore\n"]


def test_a_term_leads_to_the_glossary_and_from_there_to_its_chapter(page, site):
    page.goto((site / "book/products.html").as_uri())
    page.locator("a.term", has_text="epilogue").click()
    page.wait_for_url("**/glossary.html#term-epilogue")
    page.locator(":target a[href*='notebooks/']").first.click()
    page.wait_for_url("**/14_matrix_products.html*")


@pytest.mark.parametrize(
    ("query", "chapter"),
    [("custom backend", "12_"), ("operator fusion", "06_"), ("flash attention", "15_")],
)
def test_a_search_finds_the_chapter_near_the_top(page, site, query, chapter):
    page.goto(f"{(site / 'search.html').as_uri()}?q={query}")
    page.get_by_text("Search finished").wait_for()
    found = page.locator("ul.search > li > a").evaluate_all("all => all.map(e => e.href)")
    assert any(f"/notebooks/{chapter}" in address for address in found[:3]), found
