"""Remake site.png, the README's picture of the site: nox -s picture"""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from torch_repro._table.publish import publish

DOCS = Path(__file__).parent

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    publish(DOCS.parent / "results", Path(folder))
    own = shutil.which("google-chrome") or shutil.which("chromium")
    page = playwright.chromium.launch(executable_path=own).new_page()
    page.set_viewport_size({"width": 1200, "height": 900})
    page.goto(f"{Path(folder, 'index.html').as_uri()}#release=2.5.1&upgrade=2.6.0")
    last_row = page.locator("article:not([hidden])").nth(2)
    height = last_row.evaluate("row => row.getBoundingClientRect().bottom")
    page.screenshot(path=DOCS / "site.png", clip={"x": 0, "y": 0, "width": 1200, "height": height})
