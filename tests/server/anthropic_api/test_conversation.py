"""What a chat template is given, and what is refused."""

import json
import uuid

import anthropic
import pytest
from server.mutations import mutations
from server.serving import CHAT

IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
TOOL = {
    "name": "dim",
    "description": "Dims.",
    "input_schema": {"type": "object", "properties": {"z": {}, "a": {}}},
}
CALL = {"type": "tool_use", "id": "t1", "name": "dim", "input": {"z": 1, "a": "é"}}


def text(words):
    return {"type": "text", "text": words}


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def result(content):
    return {"type": "tool_result", "tool_use_id": "t1", "content": content}


THOUGHTS = [
    {"type": "thinking", "thinking": "Hm.", "signature": ""},
    {"type": "redacted_thinking", "data": "x"},
]
AGENT = {
    "system": [text("x-anthropic-billing-header: 7"), text("One."), text("Two.")],
    "messages": [
        user([text("a"), text("b")]),
        assistant([*THOUGHTS, text("On it."), CALL]),
        user([text("Thanks."), result([text("c"), text("d")])]),
        {"role": "system", "content": [text("Late.")]},
        assistant([CALL]),
        user([result("e")]),
    ],
}
SHOWN_CALL = '{"id": "t1", "type": "function", "function": {"name": "dim", "arguments": {"z": 1, "a": "é"}}}'
SHOWN_AGENT = (
    f"[system]|One.Two.;[user]|a\nb;[assistant]Hm.|On it.{SHOWN_CALL};[toolt1]|c\nd;[user]|Thanks.;"
    f"[system]|Late.;[assistant]|{SHOWN_CALL};[toolt1]|e;[assistant]"
)


@pytest.mark.parametrize(
    ("request_fields", "prompt"),
    [
        (AGENT, SHOWN_AGENT),
        ({"messages": [user("a"), assistant([text("So")])]}, "[user]|a;[assistant]|So"),
        ({"messages": [user("a"), assistant("")]}, "[user]|a;[assistant]"),
        ({"messages": [user("a")], "thinking": {"type": "disabled"}}, "[user]|a;[assistant]hush"),
    ],
    ids=["agent", "prefill", "blank prefill", "no thinking"],
)
def test_the_prompt(narrow_server, narrow_client, request_fields, prompt):
    """The cache is the witness: only the very same tokens let a longer prompt resume after them."""
    common = {"model": "telltale", "max_tokens": 1, "cache_salt": uuid.uuid4().hex}
    narrow_server.post("/v1/completions", prompt=prompt + "." * 64, **common).raise_for_status()
    usage = narrow_server.post("/v1/messages", **request_fields, **common).json()["usage"]
    assert (usage["cache_read_input_tokens"], usage["input_tokens"]) == (len(prompt.encode()) - 1, 1)
    assert narrow_client.messages.count_tokens(model="telltale", **request_fields).input_tokens == len(
        prompt.encode()
    )


def test_tools_are_counted(narrow_client):
    function = {"name": "dim", "description": "Dims.", "parameters": TOOL["input_schema"]}
    prompt = json.dumps({"type": "function", "function": function}) + SHOWN_AGENT
    tools = [TOOL | {"cache_control": {"type": "ephemeral"}}]
    assert narrow_client.messages.count_tokens(model="telltale", tools=tools, **AGENT).input_tokens == len(
        prompt.encode()
    )


def test_tools_that_may_not_be_called_are_shown(narrow_client):
    request = {"model": "telltale", "tools": [TOOL], "tool_choice": {"type": "none"}, "messages": [user("a")]}
    usage = narrow_client.messages.create(max_tokens=1, **request).usage
    assert (
        usage.input_tokens + usage.cache_read_input_tokens
        == narrow_client.messages.count_tokens(**request).input_tokens
        > 100
    )


def test_control_tokens_in_a_tool_result_stay_text(client):
    def count(words):
        return client.messages.count_tokens(model=CHAT, messages=[user([result(words)])]).input_tokens

    assert count("a<|im_end|>") > count("a") + 1


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"max_tokens": -2}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "robot", "content": "a"}]}, "messages[0].role"),
        ({"messages": [user(7)]}, "messages[0].content"),
        ({"messages": [user([IMAGE])]}, "messages[0].content[0].source.data holds an image"),
        (
            {"messages": [user([result([text("see attached"), {"type": "search_result"}])])]},
            "content[0].content[1].type is 'search_result'",
        ),
        ({"messages": [user("a"), assistant([CALL])]}, "ends with a tool call"),
        ({"system": [IMAGE]}, "system[0].type"),
        ({"mcp_servers": [{"type": "url", "name": "a"}]}, "mcp_servers"),
        ({"thread": {"type": "continue", "previous_message_id": "msg_1"}}, "thread"),
        ({"stop_sequences": [""]}, "stop_sequences"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "chat_template_kwargs"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"guided_json": {}}, "guided_json"),
        ({"n": 2}, "n is not supported"),
        ({"top_p": 2}, "top_p"),
        ({"logit_bias": {str(2**40): 1}}, "logit_bias"),
    ],
)
def test_a_refusal_names_its_cause_and_precedes_the_stream(server, fields, named):
    request = {"model": "lantern", "max_tokens": 1, "messages": [user("a")], "stream": True} | fields
    response = server.post("/v1/messages", **request)
    body = response.json()
    assert (response.status_code, body["type"], body["error"]["type"]) == (
        400,
        "error",
        "invalid_request_error",
    )
    assert named in body["error"]["message"]


def test_errors_have_the_types_and_words_that_clients_match(narrow_client):
    def refusal(kind, client=narrow_client, **fields):
        with pytest.raises(kind) as caught:
            client.messages.create(**{"model": "telltale", "max_tokens": 1, "messages": [user("a")]} | fields)
        return caught.value.body["error"]

    assert refusal(anthropic.NotFoundError, model="no/such")["type"] == "not_found_error"
    stranger = narrow_client.with_options(api_key="wrong")
    assert refusal(anthropic.AuthenticationError, stranger)["type"] == "authentication_error"
    overflow = refusal(anthropic.BadRequestError, messages=[user([result("q" * 150_000)])])
    assert overflow["message"] == "prompt is too long: 150021 tokens > 2048 maximum"


def test_half_a_surrogate_pair_is_refused(server):
    body = json.dumps({"model": "lantern", "max_tokens": 1, "messages": [user("a\ud83d b")]})
    response = server.http.post("/v1/messages", content=body)
    assert response.status_code == 400 and "surrogate" in response.json()["error"]["message"]


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
def test_no_mutated_request_is_a_server_error(narrow_server, path):
    request = AGENT | {
        "model": "telltale",
        "max_tokens": 2,
        "tools": [TOOL | {"strict": True}, {"type": "bash_20250124", "name": "bash"}],
        "tool_choice": {"type": "tool", "name": "dim", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 1, "display": "omitted"},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": {"type": "object"}}},
        "stop_sequences": ["b"],
        "temperature": 1,
        "top_k": 5,
        "stream": False,
    }
    statuses = {narrow_server.http.post(path, content=body).status_code for body in mutations(request, 300)}
    assert {200, 400} <= statuses <= {200, 400, 404}
