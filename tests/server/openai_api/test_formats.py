"""Answers that are bound to a format."""

import json
import re
from typing import Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field
from server.openai_api.actors import DIM, RECORD, SCRIPTS
from server.openai_api.replies import CHATS, Reply, ask, body_for, closed_object, function
from server.openai_api.wire import answer, refusal, user
from server.serving import CHAT, response_of, wait_until

COMPLETIONS = "/v1/completions"
SCHEMA = closed_object(hue={"enum": ["teal", "rust"]})
HUE = r'\s*\{\s*"hue":\s*"(teal|rust)"\s*\}'
GRAMMAR = 'root ::= "hue " [0-9] [0-9]'


class Lid(BaseModel, extra="forbid"):
    hue: Literal["teal", "rust"]


class Box(BaseModel, extra="forbid"):
    size: int = Field(ge=1, le=9)
    lid: Lid | None


@pytest.mark.parametrize(
    "fields, pattern",
    [
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}}, HUE),
        ({"response_format": {"type": "json_object", "schema": SCHEMA}}, HUE),
        ({"response_format": {"type": "json_object"}}, r"\s*\{.*\}"),
        ({"structured_outputs": {"json_object": True}}, r"\s*\{.*\}"),
        ({"structured_outputs": {"json": SCHEMA}}, HUE),
        ({"structured_outputs": {"json": json.dumps(SCHEMA)}}, HUE),
        ({"structured_outputs": {"choice": ["teal", "rust"]}}, "teal|rust"),
        ({"structured_outputs": {"regex": r"[a-c]{2}-\d"}}, r"[a-c]{2}-\d"),
        ({"structured_outputs": {"grammar": GRAMMAR}}, r"hue \d\d"),
        ({"guided_json": SCHEMA}, HUE),
        ({"guided_choice": ["teal", "rust"]}, "teal|rust"),
        ({"guided_regex": r"[a-c]{2}-\d"}, r"[a-c]{2}-\d"),
        ({"guided_grammar": GRAMMAR}, r"hue \d\d"),
        ({"json_schema": SCHEMA}, HUE),
        ({"grammar": GRAMMAR, "response_format": {"type": "text"}}, r"hue \d\d"),
    ],
)
def test_each_spelling_of_a_format_binds_a_chat_and_a_completion(server, fields, pattern):
    body = {"model": "lantern", "max_tokens": 200, "seed": 1} | fields
    chat = answer(server.post(CHATS, messages=[user("Hi")], **body))["choices"][0]
    assert re.fullmatch(pattern, chat["message"]["content"], re.DOTALL)
    for choice in answer(server.post(COMPLETIONS, prompt=["?", "!"], n=2, **body))["choices"]:
        assert re.fullmatch(pattern, choice["text"], re.DOTALL)
        assert choice["finish_reason"] == "stop" or "*" in pattern


def test_the_sdk_parses_a_chat_and_a_response(sdk):
    asked = {"model": CHAT, "temperature": 0}
    chat = asked | {"messages": [user("Describe a box.")], "response_format": Box}
    box = sdk.chat.completions.parse(**chat).choices[0].message.parsed
    assert isinstance(box, Box)
    with sdk.chat.completions.stream(**chat) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == box
    response = asked | {"input": "Describe a box.", "text_format": Box}
    assert sdk.responses.parse(**response).output_parsed == box
    with sdk.responses.stream(**response) as stream:
        assert stream.get_final_response().output_parsed == box


def test_sampled_choices_all_validate(server):
    body = body_for(
        CHATS, "Describe a box.", schema=Box.model_json_schema(), temperature=2, seed=1, n=6, max_tokens=200
    )
    choices = answer(server.post(CHATS, **body))["choices"]
    assert len({choice["message"]["content"] for choice in choices}) > 1
    for choice in choices:
        jsonschema.validate(json.loads(choice["message"]["content"]), Box.model_json_schema())


def test_the_model_is_shown_the_schema_as_rendering_says(server):
    body = body_for(CHATS, functions=[function("ring")], schema=SCHEMA, effort="low", model=CHAT)
    tokens = answer(server.post(f"{CHATS}/render", **body))["token_ids"]
    prompt = answer(server.post("/detokenize", tokens=tokens))["prompt"]
    assert "teal" in prompt and "ring" in prompt
    del body["temperature"]
    assert answer(server.post("/tokenize", **body))["tokens"] == tokens
    salted = {"cache_salt": "shown", "max_tokens": 1}
    answer(server.post(COMPLETIONS, prompt=tokens + tokens[:32], **salted))
    usage = answer(server.post(CHATS, **body, **salted))["usage"]
    assert usage["prompt_tokens"] == usage["prompt_tokens_details"]["cached_tokens"] + 1 == len(tokens)


def test_only_the_answer_is_bound_and_no_stop_string_cuts_it(stage, api):
    reply = ask(stage, api, "recorder", schema={"type": "object"}, stop=["tags", "}"])
    assert reply._replace(text=json.loads(reply.text)) == Reply("Both.", RECORD)


def test_json_that_is_cut_anywhere_still_parses(stage, api):
    length = len(SCRIPTS["recorder"][1])
    replies = [
        ask(stage, api, "recorder", schema={"type": "object"}, max_tokens=cut) for cut in range(1, length + 2)
    ]
    assert [reply.finish for reply in replies] == ["length"] * length + ["stop"]
    values = [json.loads(reply.text) for reply in replies]
    assert all(list(value) == list(RECORD)[: len(value)] for value in values)
    assert values[-2] == values[-1] == RECORD


def nested_arrays(depth):
    return '{"type": "array", "items": ' * depth + "{}" + "}" * depth


CYCLE = {"$defs": {"p": {"$ref": "#/$defs/q"}, "q": {"$ref": "#/$defs/p"}}, "$ref": "#/$defs/p"}
BAD_SCHEMAS = [
    (CYCLE, ["$ref", "/$defs/"]),
    ({"properties": {"a": {"$ref": "#/nowhere"}}}, ["$ref", "/properties/a"]),
    ({"properties": {"a": {"type": "str"}}}, ["type", "/properties/a"]),
    ({"properties": {"a": {"minLength": "3"}}}, ["minLength", "/properties/a"]),
    ({"items": {"type": "string", "pattern": "("}}, ["pattern", "/items"]),
    ({"items": {"type": "array", "uniqueItems": True}}, ["uniqueItems", "/items"]),
    ({"properties": {f"key {index}": {"const": index} for index in range(60_000)}}, ["100000 values"]),
]


def test_bad_schemas_are_refused_while_a_stream_goes_on(server, api):
    long = {"model": "endless", "prompt": "?", "stream": True}
    with server.start(COMPLETIONS, **long, max_tokens=3000) as client:
        wait_until(lambda: server.metric("turing_requests_running", model="endless") == 1)
        for schema, words in BAD_SCHEMAS:
            error = refusal(server.post(api, **body_for(api, schema=schema, model="lantern", stream=True)))
            assert error["param"] == (
                "response_format.json_schema.schema" if api == CHATS else "text.format.schema"
            )
            assert all(word in error["message"] for word in words), error
        deep = json.dumps(body_for(api, schema="DEEP", model="endless")).replace(
            '"DEEP"', nested_arrays(20_000)
        )
        assert "128" in refusal(server.http.post(api, content=deep))["message"]
        streamed = response_of(client).read()
    assert streamed.count(b" la") == 3000 and streamed.endswith(b"data: [DONE]\n\n")


def test_a_reply_with_tools_and_a_format_is_calls_or_json(stage, api):
    asked = {"functions": [DIM], "schema": {"type": "object"}}
    calls, record = ask(stage, api, "dimmer", **asked), ask(stage, api, "recorder", **asked)
    assert (calls.text, len(calls.calls), calls.finish) == ("", 2, "tool_calls")
    assert (json.loads(record.text), record.calls, record.finish) == (RECORD, [], "stop")
