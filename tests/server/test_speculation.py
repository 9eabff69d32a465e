"""The flag, the header and the metrics of speculation, on a model that repeats itself."""

import pytest
from server.serving import Server

HEADER = "X-Turing-Draft-Tokens"
TOKENS = 200
MESSAGES = [{"role": "user", "content": "?"}]
OLLAMA = {"stream": False, "options": {"num_predict": TOKENS}}
ROUTES = {
    "/v1/completions": {"prompt": "?", "max_tokens": TOKENS},
    "/v1/chat/completions": {"messages": MESSAGES, "max_tokens": TOKENS},
    "/v1/responses": {"input": "?", "max_output_tokens": TOKENS},
    "/v1/messages": {"messages": MESSAGES, "max_tokens": TOKENS},
    "/api/generate": {"prompt": "?"} | OLLAMA,
    "/api/chat": {"messages": MESSAGES} | OLLAMA,
}


@pytest.fixture(scope="module")
def parrot(build, scripted_folders):
    with Server(build, scripted_folders["endless"]) as server:
        yield server


def ask(server, route="/v1/completions", headers=None):
    """The passes that the request added, and its drafted and accepted tokens."""

    def counts():
        tokens = [
            server.metric(f"turing_{n}_tokens_total", drafter="lookup") for n in ["drafted", "accepted"]
        ]
        return [server.metric("turing_speculation_passes_total", model="endless"), *tokens]

    before = counts()
    response = server.post(route, headers, model="endless", **ROUTES[route])
    assert f'"{" la" * TOKENS}"' in response.text
    return [now - then for now, then in zip(counts(), before, strict=True)]


@pytest.mark.parametrize("route", ROUTES)
def test_the_header_limits_the_drafts_of_a_step(parrot, route):
    assert ask(parrot, route, {HEADER: "0"}) == [0, 0, 0]
    passes, drafted, accepted = ask(parrot, route, {HEADER: "1"})
    assert 0 < accepted <= drafted == passes
    refused = parrot.post(route, {HEADER: "17"}, model="endless", **ROUTES[route])
    assert refused.status_code == 400
    assert HEADER in refused.text


@pytest.mark.parametrize("value", ["-1", "2.5", "many", "4 4", "9" * 30])
def test_a_bad_header_is_refused_before_a_stream_begins(parrot, value):
    refused = parrot.post("/v1/completions", {HEADER: value}, prompt="?", stream=True)
    assert refused.status_code == 400
    assert f"{HEADER} is '{value}'" in refused.json()["error"]["message"]


@pytest.mark.parametrize("headers", [None, {HEADER: "16"}])
def test_a_step_gives_several_tokens_and_each_is_timed(parrot, headers):
    before = parrot.metric("turing_inter_token_seconds_count")
    passes, drafted, accepted = ask(parrot, headers=headers)
    assert 0 < passes < accepted <= drafted
    assert parrot.metric("turing_inter_token_seconds_count") - before == TOKENS - 1


def test_a_page_may_send_the_header(parrot):
    asks = {"Origin": "http://localhost:3000", "Access-Control-Request-Headers": HEADER}
    assert parrot.http.options("/v1/messages", headers=asks).headers["Access-Control-Allow-Headers"] == HEADER


def test_the_flag_wins_over_the_header(build, scripted_folders):
    with Server(build, scripted_folders["endless"], "--speculate", "off") as server:
        assert ask(server, headers={HEADER: "8"}) == [0, 0, 0]
        assert 'turing_damaged_pages_total{model="endless"} 0' in server.http.get("/metrics").text
