"""/v1/responses."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from openai.types.responses import Response
from server.openai_api.replies import events_of
from server.openai_api.wire import answer, refusal, sdk_for, user
from server.serving import CHAT, wait_until

PATH = "/v1/responses"
SHORT = {"model": CHAT, "temperature": 0, "max_output_tokens": 4, "top_logprobs": 1}


def kinds(events):
    return [event.type.removeprefix("response.") for event in events]


def scores(response):
    return response.output[0].content[0].logprobs


def test_a_whole_response_repeats_its_settings(server):
    settings = {"instructions": "Glow.", "temperature": 0.7, "metadata": {"a": "b"}, "max_output_tokens": 9}
    body = answer(server.post(PATH, model="lantern", input="Hello", **settings))
    response = Response.model_validate(body, strict=True)
    assert settings.items() <= body.items()
    assert (response.status, response.output_text) == ("completed", "red lantern glows")
    assert (response.usage.input_tokens, response.usage.output_tokens, response.usage.total_tokens) == (
        1,
        5,
        6,
    )


@pytest.mark.parametrize(
    "body, deltas, status",
    [
        ({"model": "lantern"}, ["red", " lan", "tern", " glows"], "completed"),
        ({"model": "split", "max_output_tokens": 4}, ["ř", "\ufffd"], "incomplete"),
        ({"model": "lantern", "max_output_tokens": 0}, [], "incomplete"),
    ],
)
def test_the_sequence_of_events(server, body, deltas, status):
    events = events_of(server.post(PATH, input="Hello", stream=True, **body).content)
    opening = ["created", "in_progress", "output_item.added", "content_part.added"]
    closing = ["output_text.done", "content_part.done", "output_item.done", status]
    assert kinds(events) == opening + ["output_text.delta"] * len(deltas) + closing
    assert (events[0].response.output, events[2].item.content, events[3].part.text) == ([], [], "")
    assert [event.delta for event in events[4:-4]] == deltas
    assert {event.item_id for event in events[3:-2]} == {events[2].item.id}
    last = events[-1].response
    assert last.output == [events[-2].item]
    assert last.output_text == events[-4].text == "".join(deltas)
    assert last.status == last.output[0].status == status
    assert (last.incomplete_details and last.incomplete_details.reason) == (
        None if status == "completed" else "max_output_tokens"
    )


def test_the_sdk_assembles_a_stream_into_what_a_chat_gives(sdk):
    with sdk.responses.stream(instructions="Be brief.", input="Name a colour.", **SHORT) as stream:
        response = list(stream)[-1].response
    messages = [{"role": "system", "content": "Be brief."}, user("Name a colour.")]
    chat = sdk.chat.completions.create(
        model=CHAT, messages=messages, temperature=0, max_tokens=4, logprobs=True, top_logprobs=1
    )
    assert response.output_text == chat.choices[0].message.content
    assert [one.to_dict() for one in scores(response)] == [
        one.to_dict() for one in chat.choices[0].logprobs.content
    ]


def test_items_reach_the_template_as_a_chats_messages_do(odd_server):
    function = {"name": "ring", "parameters": {"type": "object"}}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Ring twice."}]},
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Easy."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Now."}]},
        *({"type": "function_call", "call_id": key, "name": "ring", "arguments": '{"a":1}'} for key in "xy"),
        *({"type": "function_call_output", "call_id": key, "output": "rung"} for key in "xy"),
    ]
    calls = [
        {"id": key, "type": "function", "function": {"name": "ring", "arguments": '{"a":1}'}} for key in "xy"
    ]
    messages = [
        user("Ring twice."),
        {"role": "assistant", "content": "Now.", "reasoning_content": "Easy.", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": key, "content": "rung"} for key in "xy"),
    ]
    shared = {"model": "mirror", "tool_choice": "none", "cache_salt": "items"}
    response = answer(odd_server.post(PATH, input=items, tools=[{"type": "function"} | function], **shared))
    chat = answer(
        odd_server.post(
            "/v1/chat/completions",
            messages=messages,
            tools=[{"type": "function", "function": function}],
            **shared,
        )
    )
    assert chat["usage"]["prompt_tokens"] == response["usage"]["input_tokens"]
    assert chat["usage"]["prompt_tokens_details"]["cached_tokens"] >= chat["usage"]["prompt_tokens"] - 32


def test_three_ways_to_go_on_give_the_same_reply(sdk):
    first = sdk.responses.create(instructions="Not carried over.", input="Name a colour.", **SHORT)
    before, after = user("Name a colour."), user("Another.")
    chained = sdk.responses.create(previous_response_id=first.id, input="Another.", **SHORT)
    replayed = sdk.responses.create(input=[before, *first.output, after], **SHORT)
    referred = sdk.responses.create(
        input=[before, {"type": "item_reference", "id": first.output[0].id}, after], **SHORT
    )
    assert scores(chained) == scores(replayed) == scores(referred)
    assert scores(chained) != scores(sdk.responses.create(input="Another.", **SHORT))


def test_a_stored_response_is_its_tenants_alone_until_it_is_deleted(odd_server):
    asked = {"model": "endless", "input": "Hello", "max_output_tokens": 1}

    def assert_unknown(client, name):
        for use in [
            client.responses.retrieve,
            client.responses.delete,
            lambda name: client.responses.create(previous_response_id=name, **asked),
        ]:
            with pytest.raises(openai.NotFoundError):
                use(name)

    with sdk_for(odd_server, "ours") as ours, sdk_for(odd_server, "theirs") as theirs:
        response = ours.responses.create(**asked)
        assert_unknown(theirs, response.id)
        assert ours.responses.retrieve(response.id) == response
        ours.responses.delete(response.id)
        assert_unknown(ours, response.id)
        assert_unknown(ours, ours.responses.create(**asked, store=False).id)


def test_the_log_does_not_unlock_a_conversation(server):
    response = server.post(PATH, model="lantern", input="Hello")
    logged = response.headers["X-Request-Id"]
    assert logged not in response.text
    refusal(server.http.get(f"{PATH}/resp_{logged}"), 404)


def test_a_full_store_forgets_what_its_own_tenant_used_least_recently(odd_server):
    def bearer(key):
        return {"Authorization": f"Bearer {key}"}

    def create(key, megabytes):
        return answer(
            odd_server.post(
                PATH, bearer(key), model="thinker", input="?", metadata={"ballast": "x" * (megabytes << 20)}
            )
        )["id"]

    def is_kept(key, name):
        return odd_server.http.get(f"{PATH}/{name}", headers=bearer(key)).status_code == 200

    theirs, first, second = create("theirs", 0), create("ours", 12), create("ours", 12)
    assert is_kept("ours", first)
    third = create("ours", 12)
    assert [is_kept("ours", name) for name in [first, second, third]] == [True, False, True]
    assert is_kept("theirs", theirs)


def test_a_stream_that_is_shed_ends_as_failed(odd_server):
    def stream(path, **body):
        return odd_server.http.stream("POST", path, json={"model": "endless", "stream": True} | body)

    with (
        ThreadPoolExecutor() as pool,
        stream("/v1/completions", prompt="?", max_tokens=32000, n=1) as occupier,
        stream(PATH, input="?", lane="background") as waiting,
    ):
        wait_until(lambda: odd_server.metric("turing_requests_waiting") == 1)
        urgent = pool.submit(odd_server.post, "/v1/completions", model="endless", prompt="?")
        events = events_of(waiting.read())
        occupier.close()
        answer(urgent.result())
    assert kinds(events) == ["created", "in_progress", "failed"]
    failed = events[-1].response
    assert (failed.status, failed.error.code) == ("failed", "rate_limit_exceeded")
    refusal(odd_server.http.get(f"{PATH}/{failed.id}"), 404)
