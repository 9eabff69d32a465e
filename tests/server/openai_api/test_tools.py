"""Calls of tools, in chats and in responses."""

import json

import jsonschema
import pytest
from server.openai_api.actors import DIM, RECORD, SCRIPTS
from server.openai_api.replies import (
    CHATS,
    RESPONSES,
    Reply,
    ask,
    body_for,
    closed_object,
    events_of,
    function,
)
from server.openai_api.wire import answer, refusal, user
from server.serving import CHAT

BOTH = [("dim", {"room": "hall"}), ("dim", {"room": "loft"})]
STRING = {"type": "string"}
DOORS = [function(name, {"times": {"enum": [1, 2]}}) for name in ["ring", "knock"]]
TREE = closed_object(size={"enum": [1, 2]}, child={"$ref": "#"}) | {"required": ["size"]}
UNIQUE = {"tags": {"type": "array", "items": STRING, "uniqueItems": True}}


@pytest.mark.parametrize(
    "model, reply",
    [
        ("dimmer", Reply("", "", BOTH, "tool_calls")),
        ("talker", Reply("Both.", "On it.", BOTH, "tool_calls")),
        ("mistral", Reply("", "", BOTH[:1], "tool_calls")),
        ("muser", Reply("No need for a <tool_call> tag.", "Nine.")),
    ],
)
def test_a_reply_is_split_into_its_parts(stage, api, model, reply):
    assert ask(stage, api, model, functions=[DIM]) == reply


def test_tagged_arguments_are_typed_by_their_schema(stage, api):
    note = function("note", {"zip": STRING, "word": STRING, "code": STRING, "count": {"type": "integer"}})
    arguments = {"zip": "00710", "word": "false", "code": "\t\tpass\n", "count": 8}
    assert ask(stage, api, "tagger", functions=[note]).calls == [("note", arguments)]


@pytest.mark.parametrize("limit", [{"parallel_tool_calls": False}, {"force": "dim"}])
def test_one_call_at_a_time(stage, api, limit):
    assert ask(stage, api, "dimmer", functions=[DIM], **limit) == Reply("", "", BOTH[:1], "tool_calls")


def test_a_stop_string_does_not_fire_inside_a_call(stage, api):
    assert ask(stage, api, "dimmer", functions=[DIM], stop=["hall", "\n"]).calls == BOTH


def test_each_choice_has_its_own_calls(stage_sdk):
    asked = body_for(CHATS, functions=[DIM | {"strict": True}], model="dimmer", n=3)
    with stage_sdk.chat.completions.stream(**asked) as stream:
        streamed = stream.get_final_completion()
    for reply in [stage_sdk.chat.completions.parse(**asked), streamed]:
        assert [(one.message.content, one.finish_reason) for one in reply.choices] == [
            (None, "tool_calls")
        ] * 3
        calls = [call for choice in reply.choices for call in choice.message.tool_calls]
        assert [(call.function.name, call.function.parsed_arguments) for call in calls] == BOTH * 3
        assert len({call.id for call in calls}) == 6


def test_a_call_that_is_cut_anywhere_still_parses(stage, api):
    functions = [{"name": "file", "parameters": {"type": "object"}}, DIM]
    length = len(SCRIPTS["filer"][1])
    replies = [ask(stage, api, "filer", functions=functions, max_tokens=cut) for cut in range(length + 2)]
    assert [reply.finish for reply in replies] == ["length"] * (length + 1) + ["tool_calls"]
    assert replies[-1].calls == [("file", RECORD), BOTH[1]]
    assert all(isinstance(arguments, dict) for reply in replies for _, arguments in reply.calls)
    counts = [len(reply.calls) for reply in replies]
    assert counts == sorted(counts)
    assert all(reply.text == "" for reply in replies)


def test_a_choice_of_tool_is_obeyed(server, api):
    def names(prompt, **fields):
        reply = ask(server, api, CHAT, prompt, DOORS, max_tokens=40, parallel_tool_calls=False, **fields)
        assert (reply.finish == "tool_calls") == bool(reply.calls)
        return [name for name, _ in reply.calls]

    assert names("Good evening", force="knock") == ["knock"]
    assert names("Good evening", tool_choice="required") in (["ring"], ["knock"])
    assert names("Use ring now", tool_choice="none") == []
    allowed = {"mode": "required", "tools": [body_for(api, force="knock")["tool_choice"]]}
    choice = {"type": "allowed_tools"} | ({"allowed_tools": allowed} if api == CHATS else allowed)
    assert names("Use ring now", tool_choice=choice) == ["knock"]


def test_a_model_that_wants_to_call_may_not(stage, api):
    assert ask(stage, api, "dimmer", functions=[DIM], tool_choice="none", max_tokens=30).calls == []


@pytest.mark.parametrize(
    "tool",
    [
        function("code", {"code": {"type": "string", "pattern": r"^\w{2}-\d{3}$"}}),
        function("ping"),
        function("note", {"note": closed_object(text=STRING | {"maxLength": 90000})}),
        {"name": "grow", "parameters": TREE},
    ],
    ids=lambda tool: tool["name"],
)
def test_forced_calls_follow_awkward_schemas(server, api, tool):
    prompt = "Note the word hello, with size 1 and no child."
    reply = ask(server, api, CHAT, prompt, [tool | {"strict": True}], tool["name"], max_tokens=60)
    ((name, arguments),) = reply.calls
    assert (name, reply.finish) == (tool["name"], "tool_calls")
    jsonschema.validate(arguments, tool["parameters"])


def test_forty_loose_tools_are_served(stage, api):
    oddities = [
        UNIQUE,
        {"when": STRING | {"format": "cron"}},
        {"name": STRING | {"pattern": "(?<!a)(b)\\1"}},
        {"other": {"not": {"const": 1}}},
        {"far": {"$ref": "#/nowhere"}},
        {"kind": {"type": "str"}},
        {"step": {"type": "number", "multipleOf": 0.3, "nullable": True}},
        {"pair": {"if": {"minLength": 2}, "then": {"pattern": "^a"}}},
        {"loop": {"$ref": "#/properties/loop"}},
    ]
    loose = [function(f"tool_{index}", oddities[index % len(oddities)]) for index in range(37)]
    functions = [*loose, {"name": "bare"}, {"name": "blank", "parameters": {}}, DIM]
    assert ask(stage, api, "dimmer", functions=functions).calls == BOTH


def test_only_a_strict_tool_is_refused(stage, api):
    body = body_for(api, functions=[DIM, function("tag", UNIQUE, strict=True)], model="dimmer")
    if api == RESPONSES:
        body["tools"].insert(0, {"type": "web_search"})
    error = refusal(stage.post(api, **body))
    assert error["param"] == f"tools[{len(body['tools']) - 1}]"
    assert error["message"].startswith(error["param"])
    assert "uniqueItems" in error["message"] and "/properties/tags" in error["message"]


def test_the_events_of_a_thought_a_message_and_calls(stage):
    body = body_for(RESPONSES, functions=[DIM], model="talker", stream=True)
    kinds = [
        event.type.removeprefix("response.") for event in events_of(stage.post(RESPONSES, **body).content)
    ]
    distinct = [kind for kind, before in zip(kinds, [None, *kinds], strict=False) if kind != before]

    def item(*inner):
        return ["output_item.added", *inner, "output_item.done"]

    def part(name):
        return item("content_part.added", f"{name}.delta", f"{name}.done", "content_part.done")

    call = item("function_call_arguments.delta", "function_call_arguments.done")
    assert distinct == [
        "created",
        "in_progress",
        *part("reasoning_text"),
        *part("output_text"),
        *call * 2,
        "completed",
    ]


def test_custom_hosted_and_namespaced_tools(stage):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/s"}
    served = [
        {"type": "custom", "name": "patch", "format": grammar},
        {
            "type": "namespace",
            "name": "lamps",
            "description": "Lights.",
            "tools": [{"type": "function"} | DIM],
        },
    ]
    body = {"model": "patcher", "tools": [{"type": "web_search"}, *served], "cache_salt": "kinds"}
    events = events_of(stage.post(RESPONSES, **body, input="Go.", stream=True).content)
    first = events[-1].response
    patch, dim = first.output
    assert [tool.to_dict() for tool in first.tools] == served
    assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "patch", "+a\n-b")
    assert [event.delta for event in events if event.type.endswith("_input.delta")] == [patch.input]
    assert (dim.namespace, dim.name, json.loads(dim.arguments)) == ("lamps", *BOTH[0])

    results = [
        {"type": f"{call.type}_output", "call_id": call.call_id, "output": "ok"} for call in first.output
    ]
    items = [user("Go."), *(call.to_dict() for call in first.output), *results]
    second = answer(stage.post(RESPONSES, **body, input=items))
    assert second["output"][0]["content"][0]["text"] == "Done."
    chained = answer(stage.post(RESPONSES, **body, previous_response_id=first.id, input=results))["usage"]
    assert chained["input_tokens_details"]["cached_tokens"] == chained["input_tokens"] - 1


def test_a_custom_tool_follows_its_regular_expression(sdk):
    digits = {"type": "grammar", "syntax": "regex", "definition": r"\d{3}|none"}
    (call,) = sdk.responses.create(
        model=CHAT,
        input="Dial.",
        tools=[{"type": "custom", "name": "dial", "format": digits}],
        tool_choice={"type": "custom", "name": "dial"},
        temperature=0,
    ).output
    assert call.input == "none" or (call.input.isdigit() and len(call.input) == 3)
