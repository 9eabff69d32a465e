"""The page at /ui, used in Chromium."""

import os
import re

import pytest
from playwright.sync_api import expect
from server.scripted import THINKS, blind_template, write_scripted_model
from server.serving import CHAT, Server, wait_until
from server.ui.using import COMPLETIONS, ask, button, finish, message
from support.sparse_model import least_mib

KEY = "open-sesame"
HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
CODE = ["Run:\n\n```sh\n", "make\n", "\tmake test\n", "```\n"]


@pytest.fixture(scope="module")
def locked(build, tmp_path_factory):
    root = tmp_path_factory.mktemp("locked")
    scripts = {"code": CODE, "hostile": [HOSTILE, " ![a](http://127.0.0.1/a.png)"]}
    folders = [write_scripted_model(root / name, script) for name, script in scripts.items()]
    with Server(build, *folders, "--api-key", KEY) as running:
        yield running


@pytest.fixture
def blank(open_tab):
    with open_tab() as page:
        yield page


@pytest.fixture
def page(blank, server):
    blank.goto(f"{server.url}/ui")
    expect(button(blank, "Send")).to_be_enabled()
    return blank


def give_key(page, key):
    page.get_by_role("textbox", name="API key").fill(key)
    page.keyboard.press("Enter")


def test_files_need_no_key_and_come_with_a_policy(locked):
    for path, kind in {"/ui": "text/html", "/ui/main.js": "text/javascript", "/ui/": "text/html"}.items():
        response = locked.http.get(path, follow_redirects=True)
        assert response.status_code == 200 and response.headers["Content-Type"].startswith(kind)
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none';")
    for path in ("/ui/missing.js", "/ui/..%2Fmetrics"):
        assert locked.http.get(path).status_code == 404


def test_a_real_conversation(page, server):
    page.get_by_label("System prompt").fill("Answer in one short sentence. " * 8)
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Lane").select_option("batch")
    turn, first = ask(page, CHAT, "What is the capital of France?")
    answer = finish(turn)
    assert "Paris" in answer
    assert (first["temperature"], first["lane"], first["messages"][0]["role"]) == (0, "batch", "system")

    turn, second = ask(page, CHAT, "Describe that city.")
    assert second["messages"] == [
        *first["messages"],
        {"role": "assistant", "content": answer},
        {"role": "user", "content": "Describe that city."},
    ]
    whole = server.post("/v1/chat/completions", model=CHAT, messages=second["messages"], temperature=0).json()
    assert finish(turn) == whole["choices"][0]["message"]["content"]
    figures = rf"[\d.]+ tokens/s\s*first token \d+ ms\s*[1-9]\d+ of {whole['usage']['prompt_tokens']} cached"
    expect(turn.locator(".figures")).to_contain_text(re.compile(figures))


def test_retry_replaces_the_reply_and_new_chat_forgets(page):
    turn, body = ask(page, "lantern")
    assert finish(turn) == "red lantern glows"
    assert "temperature" not in body
    page.get_by_label("Model", exact=True).select_option("split")
    with page.expect_request(COMPLETIONS) as retried:
        button(page, "Retry").click()
    assert retried.value.post_data_json["messages"] == body["messages"]
    assert finish(turn) == "ř🦫語"

    button(page, "New chat").click()
    expect(page.get_by_role("article")).to_have_count(0)
    assert ask(page, "lantern", "Again")[1]["messages"] == [{"role": "user", "content": "Again"}]


def test_a_thought_streams_as_text_then_folds_and_is_replayed(blank, build, tmp_path):
    template = blind_template(THINKS)
    thought = f"**a**\n{HOSTILE}"
    musing = write_scripted_model(tmp_path / "musing", ["<think>", thought, "</think>", "Yes."], template)
    endless = write_scripted_model(tmp_path / "endless", ["<think>", *[" la"] * 32000], template, 32768)
    with Server(build, musing, endless) as server:
        blank.goto(f"{server.url}/ui")
        turn, _ = ask(blank, "musing")
        assert finish(turn) == "Yes."
        expect(turn.locator(".thought p")).to_be_hidden()
        turn.get_by_text("Thought", exact=True).click()
        assert turn.locator(".thought p").inner_text() == thought

        turn, body = ask(blank, "endless")
        assert body["messages"][1] == {"role": "assistant", "content": "Yes.", "reasoning_content": thought}
        growing = turn.locator(".thought p")
        expect(growing).to_be_visible()
        turn.get_by_text("Thinking…").click()
        folded = growing.text_content()
        expect(growing).not_to_have_text(folded)
        expect(growing).to_be_hidden()
        button(blank, "Stop").click()
        assert finish(turn) == ""


@pytest.mark.parametrize("how", ["Stop", "Escape", "New chat"])
def test_stopping_frees_the_server(page, server, how):
    finished = server.metric("turing_requests_total", model="endless", outcome="finished")
    turn, _ = ask(page, "endless")
    expect(turn).to_contain_text("la la la")
    page.keyboard.press(how) if how == "Escape" else button(page, how).click()
    expect(button(page, "Send")).to_be_visible()
    wait_until(lambda: server.metric("turing_requests_running") == 0)
    assert server.metric("turing_requests_total", model="endless", outcome="finished") == finished
    if how != "New chat":
        assert finish(turn).startswith("la la la")
        expect(turn.locator(".figures")).to_contain_text("stopped")
        expect(turn.get_by_role("alert")).to_be_hidden()


def test_a_growing_reply_is_followed_until_the_reader_scrolls_up(page):
    page.set_viewport_size({"width": 360, "height": 400})
    turn, _ = ask(page, "endless")
    log = page.get_by_role("log")
    wait_until(lambda: log.evaluate("(log) => log.scrollTop") > 200)
    turn.locator(".markdown p").evaluate(
        "(p) => getSelection().setBaseAndExtent(p.firstChild, 0, p.firstChild, 5)"
    )
    log.hover()
    page.mouse.wheel(0, -100000)
    wait_until(lambda: log.evaluate("(log) => log.scrollTop") == 0)
    height = log.evaluate("(log) => log.scrollHeight")
    wait_until(lambda: log.evaluate("(log) => log.scrollHeight") > height + 100)
    assert log.evaluate("(log) => [log.scrollTop, String(getSelection())]") == [0, "la la"]


def test_plots_follow_the_server(page):
    def reading(plot, name):
        return page.get_by_role("figure", name=plot).get_by_role("listitem").filter(has_text=name)

    expect(reading("Tokens a second", "background")).to_have_text("background 0")
    page.get_by_label("Lane").select_option("background")
    ask(page, "endless")
    expect(reading("Running", "background")).to_have_text("background 1")
    expect(reading("Waiting", "background")).to_have_text("background 0")
    expect(reading("Cache pages", "held")).to_have_text(re.compile("held [1-9]"))
    expect(reading("Tokens a second", "background")).to_have_text(re.compile("background [1-9]"))
    area = page.get_by_role("figure", name="Tokens a second").locator("polygon").last
    assert area.evaluate("(area) => area.getBBox().height") > 10
    button(page, "Stop").click()
    expect(reading("Running", "background")).to_have_text("background 0")


def test_an_expert_cache_gets_two_more_plots(build, page, open_tab, sparse):
    expect(page.get_by_text("last minute")).to_be_visible()
    expect(page.get_by_role("figure", name="Experts a second")).to_be_hidden()

    memory = f"{least_mib(build, sparse, '--serve') + 20}M"
    with Server(build, sparse, "--device", "cpu", "--memory", memory) as server, open_tab() as tab:
        tab.goto(f"{server.url}/ui")
        split = tab.get_by_role("figure", name="Elastic memory")
        expect(split).to_contain_text(re.compile("experts [1-9].*pages 0"))
        ask(tab, "sparse")
        expect(tab.get_by_role("figure", name="Experts a second")).to_contain_text(re.compile("[0-9]% hit"))
        expect(split).to_contain_text(re.compile("pages [1-9]"))
        tab.close()


def test_a_phone_shows_the_panel_and_reads_metrics_on_request(blank, server):
    paths = []
    blank.on("request", lambda request: paths.append(request.url.removeprefix(server.url)))
    blank.set_viewport_size({"width": 320, "height": 600})
    blank.goto(f"{server.url}/ui")
    finish(ask(blank, "lantern", "unbroken" * 40)[0])
    assert blank.get_by_role("log").evaluate("(log) => [log.scrollWidth, document.body.scrollWidth]") == [
        320,
        320,
    ]
    assert "/metrics" not in paths
    with blank.expect_request("**/metrics"):
        button(blank, "Panel").click()
    expect(blank.get_by_label("Temperature")).to_be_visible()


def test_enter_is_left_to_shift_and_to_input_methods(page):
    page.keyboard.type("a")
    page.keyboard.press("Shift+Enter")
    session = page.context.new_cdp_session(page)
    session.send("Input.imeSetComposition", {"text": "ご", "selectionStart": 1, "selectionEnd": 1})
    session.send(
        "Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13}
    )
    session.send("Input.insertText", {"text": "語"})
    assert message(page).input_value() == "a\n語"
    assert page.get_by_role("article").count() == 0


def test_a_wrong_setting_keeps_the_message(page):
    page.get_by_label("Temperature").fill("-1")
    message(page).fill("Hello")
    message(page).press("Enter")
    expect(page.get_by_label("Temperature")).to_be_focused()
    assert message(page).input_value() == "Hello"


def test_the_key_is_asked_for_and_kept_for_the_tab(blank, locked):
    blank.goto(f"{locked.url}/ui")
    button(blank, "Cancel").click()
    expect(blank.get_by_role("alert")).to_have_text("This server needs an API key.")
    button(blank, "Try again").click()
    give_key(blank, "wrong")
    expect(blank.get_by_role("dialog")).to_contain_text("refused that key")
    give_key(blank, f" {KEY} ")
    expect(blank.locator("#activity-state")).to_have_text("last minute")
    blank.reload()
    assert "make test" in finish(ask(blank, "code")[0])
    assert blank.evaluate("[Object.values(sessionStorage), localStorage.length]") == [[KEY], 0]


def test_code_and_replies_are_copied_as_written(blank, locked):
    blank.goto(f"{locked.url}/ui")
    give_key(blank, KEY)
    turn, _ = ask(blank, "code")
    finish(turn)
    for place, text in {"figure": "make\n\tmake test", "footer": "".join(CODE)}.items():
        button(turn.locator(place), "Copy").click()
        assert blank.evaluate("navigator.clipboard.readText()") == text


def test_hostile_text_stays_text(blank, locked):
    blank.goto(f"{locked.url}/ui")
    give_key(blank, KEY)
    turn, _ = ask(blank, "hostile", HOSTILE)
    assert finish(turn) == f"{HOSTILE} a"
    expect(turn.locator(".question")).to_have_text(HOSTILE)
    assert turn.locator("img, script").count() == 0


def test_a_question_that_is_too_long_does_not_spoil_the_chat(page):
    turn, _ = ask(page, CHAT, "1 " * 5000)
    expect(turn.get_by_role("alert")).to_contain_text("maximum context length")
    turn, body = ask(page, "lantern", "Shorter")
    assert body["messages"] == [{"role": "user", "content": "Shorter"}]


PIECE = 'data: {"choices": [{"delta": {"content": "Half"}}]}\n\n'


@pytest.mark.parametrize(
    "response, explanation, kept",
    [
        (
            {"status": 429, "headers": {"Retry-After": "7"}, "json": {"error": {"message": HOSTILE}}},
            f"The server is busy: {HOSTILE}. Try again in 7 s.",
            "",
        ),
        ({"status": 503, "body": "<html>"}, "The server is busy: HTTP status 503. Try again soon.", ""),
        ({"body": PIECE + 'data: {"error": {"message": "shed"}}\n\n'}, "The server gave up: shed", "Half"),
        ({"body": ": waiting\n\n" + PIECE}, "The connection broke before the reply was complete.", "Half"),
        (None, "The server cannot be reached.", ""),
    ],
)
def test_a_failure_is_explained_and_can_be_retried(page, response, explanation, kept):
    page.route(COMPLETIONS, lambda route: route.fulfill(**response) if response else route.abort(), times=1)
    turn, _ = ask(page, "lantern")
    assert finish(turn) == kept
    expect(turn.get_by_role("alert")).to_have_text(explanation)
    button(page, "Retry").click()
    expect(turn.locator(".markdown")).to_have_text("red lantern glows")
    expect(turn.get_by_role("alert")).to_be_hidden()


def test_a_server_without_models_says_how_to_get_one(blank, build, tmp_path):
    with Server(build, env=os.environ | {"HF_HUB_CACHE": str(tmp_path)}) as empty:
        blank.goto(f"{empty.url}/ui")
        expect(blank.get_by_role("alert")).to_contain_text("turing pull")
        expect(button(blank, "Send")).to_be_disabled()


def test_behind_a_path_prefix(blank, server):
    outside = []

    def proxy(route):
        if "/tools/llm/" not in route.request.url:
            outside.append(route.request.url)
        route.continue_(url=route.request.url.replace("/tools/llm/", "/"))

    blank.route("**", proxy)
    blank.goto(f"{server.url}/tools/llm/ui")
    assert finish(ask(blank, "lantern")[0]) == "red lantern glows"
    expect(blank.locator("#activity-state")).to_have_text("last minute")
    assert outside == []
