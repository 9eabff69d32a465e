from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright
from server.serving import PATIENCE


@pytest.fixture(scope="session")
def open_tab():
    """Opens a tab that shares nothing, and fails if a script throws or the console shows an error."""

    @contextmanager
    def tab():
        errors = []

        def note(message):
            # Chromium also reports each refusal of an API, which some tests ask for.
            is_refusal = message.text.startswith("Failed to load") and "/ui/" not in message.location["url"]
            if message.type == "error" and not is_refusal:
                errors.append(message.text)

        with browser.new_context(permissions=["clipboard-read"]) as context:
            context.set_default_timeout(PATIENCE * 1000)
            page = context.new_page()
            page.on("console", note)
            page.on("pageerror", lambda error: errors.append(error))
            yield page
        assert errors == []

    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium")
        yield tab
