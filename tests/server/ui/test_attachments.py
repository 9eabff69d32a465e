"""Pictures and PDFs on the page."""

import pytest
from playwright.sync_api import expect
from server.pictures import base64_of, data_url, pdf, plain
from server.ui.using import ask, button, finish, message

GREEN = {"name": "green.png", "mimeType": "image/png", "buffer": plain("green")}
REPORT = {"name": "<b>report.pdf", "mimeType": "application/pdf", "buffer": pdf("green")}
SCAN = {"name": "scan.tiff", "mimeType": "image/tiff", "buffer": plain("red", kind="TIFF")}
TRANSFER = """([name, type, data]) => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name, { type }));
  return transfer;
}"""


@pytest.fixture
def page(open_tab, sighted):
    with open_tab() as page:
        page.goto(f"{sighted.url}/ui")
        page.get_by_label("Model", exact=True).select_option("seer")
        page.get_by_label("Temperature").fill("0")
        yield page


def waiting(page):
    return page.get_by_role("list", name="Attachments").locator("li[aria-busy=false]")


def pick(page, *files):
    with page.expect_file_chooser() as chooser:
        button(page, "Attach").click()
    chooser.value.set_files(list(files))
    expect(waiting(page)).to_have_count(len(files))


def drop(page, file):
    transfer = page.evaluate_handle(TRANSFER, [file["name"], file["mimeType"], base64_of(file["buffer"])])
    page.get_by_role("log").dispatch_event("drop", {"dataTransfer": transfer})


def test_picked_files_are_shown_sent_and_remembered(page):
    pick(page, GREEN, SCAN, REPORT)
    expect(waiting(page).get_by_role("img", name="green.png")).to_have_js_property("naturalWidth", 96)
    expect(waiting(page).locator("span")).to_have_text([SCAN["name"], REPORT["name"]])
    button(page, "Remove scan.tiff").click()
    turn, first = ask(page, "seer", "What?")
    assert first["messages"][0]["content"] == [
        {"type": "image_url", "image_url": {"url": data_url(GREEN["buffer"])}},
        {
            "type": "file",
            "file": {"filename": REPORT["name"], "file_data": data_url(REPORT["buffer"], "application/pdf")},
        },
        {"type": "text", "text": "What?"},
    ]
    assert finish(turn)
    expect(turn.get_by_role("alert")).to_be_hidden()
    expect(turn.get_by_role("img", name="green.png")).to_be_visible()
    expect(waiting(page)).to_have_count(0)
    second = ask(page, "seer", "Why?")[1]["messages"]
    assert (second[0], second[2]["content"]) == (first["messages"][0], "Why?")


def test_a_pasted_and_a_dropped_picture_need_no_words(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    transfer = page.evaluate_handle(TRANSFER, ["a", "image/png", base64_of(GREEN["buffer"])])
    transfer.evaluate(
        "({ files }) => navigator.clipboard.write([new ClipboardItem({ 'image/png': files[0] })])"
    )
    message(page).press("ControlOrMeta+V")
    expect(waiting(page)).to_have_count(1)
    drop(page, SCAN)
    expect(waiting(page)).to_have_count(2)
    turn, body = ask(page, "seer", "")
    assert [part["type"] for part in body["messages"][0]["content"]] == ["image_url", "image_url", "text"]
    finish(turn)
    expect(turn.locator(".figures")).to_contain_text("cached")


def test_a_model_of_text_alone_takes_none(page):
    pick(page, GREEN)
    page.get_by_label("Model", exact=True).select_option("lantern")
    expect(button(page, "Attach")).to_be_hidden()
    message(page).fill("What?")
    message(page).press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Choose another, or remove the attachments")
    assert message(page).input_value() == "What?"
    button(page, "Remove green.png").click()
    drop(page, GREEN)
    expect(page.get_by_role("alert")).to_have_text("This model does not read images.")
    assert ask(page, "lantern", "What?")[1]["messages"][0]["content"] == "What?"


def test_bad_files_are_explained_and_do_not_spoil_the_chat(page):
    drop(page, {"name": "a.zip", "mimeType": "application/zip", "buffer": b"PK"})
    expect(page.get_by_role("alert")).to_have_text("a.zip is not a picture or a PDF.")
    pick(page, GREEN | {"buffer": b"no picture"})
    turn, _ = ask(page, "seer")
    expect(turn.get_by_role("alert")).to_contain_text("The request failed: messages[0].content[0]")
    assert ask(page, "lantern", "Again")[1]["messages"] == [{"role": "user", "content": "Again"}]
