import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture
def page():
    """A tab of headless Chromium. Its test fails on a dialog, an error or an outside request."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    trouble = []

    def guarded(route):
        if route.request.url.startswith(("http://127.0.0.1:", "file:")):
            route.continue_()
        else:
            trouble.append(route.request.url)
            route.abort()

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.route("**/*", guarded)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", trouble.append)
        yield page
    assert not trouble
