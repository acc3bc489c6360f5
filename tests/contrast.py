"""Whether the text on a page in a browser can be read."""

from pathlib import Path

SCRIPT = Path(__file__).with_suffix(".js").read_text()
LEAST_RATIO = 4.5  # what WCAG 2 asks of ordinary text, at level AA


def faint_text(page):
    """One example of each pair of colours that is too faint."""
    return page.evaluate(SCRIPT, LEAST_RATIO)
