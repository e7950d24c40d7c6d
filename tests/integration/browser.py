import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
]


@contextmanager
def chromium():
    """The installed browser, making no connections of its own."""
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)) as browser,
    ):
        yield browser
