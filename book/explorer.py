"""Makes explorer.png: `python book/explorer.py`. It needs Playwright, and Chromium on PATH."""

import shutil
import sys
import tempfile
from pathlib import Path

import torch
from playwright.sync_api import sync_playwright
from torch.nn.functional import gelu

import minductor

MODEL = """\
def head(x, weight, bias):
    h = x @ weight
    h = gelu(h + bias)
    scores = h * 0.125
    return torch.softmax(scores, dim=-1)
"""


def main() -> None:
    if (chromium := shutil.which("chromium")) is None:
        sys.exit("there is no chromium on PATH")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        # In a file of its own, so that the picture shows a plain name and small line numbers.
        model, saved = Path(folder, "model.py"), Path(folder, "head.html")
        model.write_text(MODEL)
        names = {"torch": torch, "gelu": gelu}
        exec(compile(MODEL, str(model), "exec"), names)
        inputs = torch.randn(32, 64), torch.randn(64, 128), torch.randn(128)
        minductor.explain(names["head"], *inputs).save(saved)

        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1024, "height": 648}, device_scale_factor=1.5)
        page.goto(saved.as_uri())
        page.locator("[data-side=left] .line", has_text="gelu").click()
        kernel = page.locator("[data-side=right] .line", has_text="@kernel")
        kernel.evaluate("e => e.parentNode.scrollTop = e.offsetTop - e.parentNode.offsetTop")
        page.wait_for_timeout(500)  # for the bands between the panes to follow
        page.locator(".explorer").screenshot(path=Path(__file__).with_suffix(".png"))


if __name__ == "__main__":
    main()
