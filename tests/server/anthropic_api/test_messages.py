"""Replies, through Anthropic's SDK and on the wire."""

import uuid

import anthropic
import pytest
from server.anthropic_api.replies import GREEDY, HELLO, answer, both_ways, events_of, text_of
from server.serving import CHAT, wait_until


@both_ways
def test_greedy_reply_and_counts_are_the_openai_routes(server, client, is_streamed):
    messages = [{"role": "system", "content": "Be brief."}, *HELLO]
    expected = server.post(
        "/v1/chat/completions", model=CHAT, messages=messages, max_tokens=6, **GREEDY
    ).json()
    message = answer(client, is_streamed, model=CHAT, system="Be brief.", max_tokens=6)
    assert text_of(message) == expected["choices"][0]["message"]["content"]
    assert (message.model, message.stop_reason, message.stop_sequence) == (CHAT, "max_tokens", None)
    usage = message.usage
    counted = client.messages.count_tokens(model=CHAT, system="Be brief.", messages=HELLO).input_tokens
    assert usage.input_tokens + usage.cache_read_input_tokens == counted == expected["usage"]["prompt_tokens"]
    assert usage.output_tokens == 6


def test_a_prefill_is_continued(client):
    messages = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "1, 2, 3, 4,"}]
    assert text_of(answer(client, False, model=CHAT, messages=messages, max_tokens=3)) == " 5,"


def test_a_seed_repeats_a_sampled_reply(client):
    def sample(seed):
        return text_of(
            answer(client, False, model=CHAT, max_tokens=6, extra_body={"temperature": 3, "seed": seed})
        )

    assert sample(1) == sample(1) != sample(2)


@both_ways
def test_an_empty_reply_warms_the_cache_whatever_the_billing_block(client, is_streamed):
    instructions = {
        "type": "text",
        "text": "Answer in one word. " * 12,
        "cache_control": {"type": "ephemeral"},
    }
    salt = {"cache_salt": uuid.uuid4().hex}

    def ask(bill, max_tokens):
        system = [{"type": "text", "text": f"x-anthropic-billing-header: cch={bill}"}, instructions]
        return answer(client, is_streamed, model=CHAT, system=system, max_tokens=max_tokens, extra_body=salt)

    cold, warm = ask(1, 0), ask(22222, 1)
    assert (cold.content, cold.usage.cache_read_input_tokens, cold.usage.output_tokens) == ([], 0, 0)
    assert warm.usage.cache_read_input_tokens >= 64
    assert warm.usage.input_tokens + warm.usage.cache_read_input_tokens == cold.usage.input_tokens


@both_ways
@pytest.mark.parametrize(
    ("request_fields", "text", "reason", "stop"),
    [
        ({"model": "lantern"}, "red lantern glows", "end_turn", None),
        ({"model": "lantern", "max_tokens": 2}, "red lan", "max_tokens", None),
        ({"model": "lantern", "stop_sequences": ["x", "tern gl"]}, "red lan", "stop_sequence", "tern gl"),
        ({"model": "lantern", "stop_sequences": ["red"]}, "", "stop_sequence", "red"),
        ({"model": "split"}, "ř🦫語", "end_turn", None),
        ({"model": "split", "max_tokens": 4}, "ř\ufffd", "max_tokens", None),
        ({"model": "stray"}, "ok\ufffd go", "end_turn", None),
    ],
)
def test_scripted_replies(client, is_streamed, request_fields, text, reason, stop):
    message = answer(client, is_streamed, **request_fields)
    assert (text_of(message), message.stop_reason, message.stop_sequence) == (text, reason, stop)


def test_max_tokens_may_exceed_the_context(client):
    message = answer(client, True, model="lantern", max_tokens=64000, extra_body={"ignore_eos": True})
    assert (message.stop_reason, message.usage.output_tokens) == ("model_context_window_exceeded", 256)


def test_the_events_on_the_wire(server):
    response = server.post(
        "/v1/messages?beta=true", model="lantern", messages=HELLO, max_tokens=2, stream=True
    )
    assert response.headers["content-type"].startswith("text/event-stream")
    start, *rest = [event for event in events_of(response) if event["type"] != "ping"]
    usage = {"input_tokens": 1, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
    assert (
        anthropic.types.Message.model_validate(start["message"]).id == "msg_" + response.headers["request-id"]
    )
    assert (start["message"]["content"], start["message"]["usage"]) == ([], usage | {"output_tokens": 0})
    assert rest == [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "red"}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " lan"}},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "max_tokens", "stop_sequence": None},
            "usage": usage | {"output_tokens": 2},
        },
        {"type": "message_stop"},
    ]


def test_the_queue_pings_then_refuses_and_a_client_that_leaves_frees_its_place(narrow_server, narrow_client):
    endless = {"model": "endless", "messages": HELLO, "max_tokens": 32000, "stream": True}
    cancelled = narrow_server.metric("turing_requests_total", outcome="cancelled")
    with narrow_server.http.stream("POST", "/v1/messages", json=endless) as running:
        running_events = events_of(running)
        next(event for event in running_events if event["type"] == "content_block_delta")
        with narrow_server.http.stream("POST", "/v1/messages", json=endless) as queued:
            queued_events = events_of(queued)
            assert [next(queued_events)["type"] for _ in range(3)] == ["message_start", "ping", "ping"]
            with pytest.raises(anthropic.RateLimitError) as refusal:
                answer(narrow_client, True, model="endless")
    assert refusal.value.body["error"]["type"] == "rate_limit_error"
    assert int(refusal.value.response.headers["retry-after"]) > 0
    wait_until(lambda: narrow_server.metric("turing_requests_total", outcome="cancelled") == cancelled + 2)
    assert text_of(answer(narrow_client, False, model="endless", max_tokens=1)) == " la"


def test_what_a_coding_agent_sends_is_tolerated(client):
    message = client.beta.messages.create(
        model="lantern",
        messages=HELLO,
        max_tokens=9,
        betas=["some-future-beta"],
        thinking={"type": "adaptive"},
        output_config={"effort": "high"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        metadata={"user_id": "someone"},
        tools=[],
        tool_choice={"type": "auto"},
        extra_body={"some_future_field": {"a": 1}},
    )
    assert text_of(message) == "red lantern glows"


def test_models_are_listed_in_pages(server, client):
    names = [model["id"] for model in server.http.get("/v1/models").json()["data"]]
    assert [model.id for model in client.models.list(limit=1)] == names
    page = client.models.list(limit=2, before_id=names[3])
    assert ([model.id for model in page.data], page.has_more) == (names[1:3], True)
    anthropic.types.ModelInfo.model_validate(page.data[0].to_dict())
    assert client.models.retrieve(CHAT) == client.models.list().data[0]
    with pytest.raises(anthropic.NotFoundError):
        client.models.retrieve("no/such")
    for query in ({"limit": 0}, {"after_id": "no/such"}):
        with pytest.raises(anthropic.BadRequestError, match=next(iter(query))):
            client.models.list(**query)


def test_litellm(server, litellm):
    request = {"model": "anthropic/lantern", "api_base": server.url, "api_key": "key", "messages": HELLO}
    whole = litellm.completion(**request, stop=["tern gl"])
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == ("red lan", "stop")
    chunks = list(litellm.completion(**request, stream=True, stream_options={"include_usage": True}))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == "red lantern glows"
    assert (chunks[-1].usage.prompt_tokens, chunks[-1].usage.completion_tokens) == (1, 5)
    too_long = {"model": f"anthropic/{CHAT}", "messages": [{"role": "user", "content": "1" * 9000}]}
    with pytest.raises(litellm.ContextWindowExceededError):
        litellm.completion(**request | too_long)
