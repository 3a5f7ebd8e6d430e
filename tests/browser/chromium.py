"""Opens pages in the system's Chromium. Run as a script, it times the opening of one."""

import contextlib
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")
TWO_FRAMES = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


@contextlib.contextmanager
def launch() -> Iterator[Browser]:
    program = next(filter(None, map(shutil.which, NAMES)))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


def time_opening(path: Path) -> dict[str, float]:
    with launch() as browser:
        page = browser.new_page(viewport={"width": 1300, "height": 1000})
        page.goto(path.resolve().as_uri())
        opened = page.evaluate(f"{TWO_FRAMES}.then(() => performance.now())")
        redraw = "start = performance.now(); redraw(['from']); performance.now() - start"
        steps = "gpus.reduce((sum, gpu) => sum + gpu.steps.length, 0)"
        return {"opened": opened, "redrawn": page.evaluate(redraw), "steps": page.evaluate(steps)}


if __name__ == "__main__":
    print(json.dumps(time_opening(Path(sys.argv[1]))))
