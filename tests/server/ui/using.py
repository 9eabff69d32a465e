"""What a user does on the page."""

from playwright.sync_api import expect

COMPLETIONS = "**/v1/chat/completions"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def message(page):
    return page.get_by_label("Message")


def ask(page, model, question="Hello"):
    """Returns the new turn and the request's body."""
    page.get_by_label("Model", exact=True).select_option(model)
    message(page).fill(question)
    with page.expect_request(COMPLETIONS) as request:
        message(page).press("Enter")
    return page.get_by_role("article").last, request.value.post_data_json


def finish(turn):
    expect(turn).to_have_attribute("aria-busy", "false")
    return turn.locator(".markdown").inner_text()
