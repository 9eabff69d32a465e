"""Asks a chat and the Responses API in the same words, and reads their replies into the same form."""

import json
from typing import NamedTuple

from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter
from server.openai_api.wire import answer, chunks, frames, user

CHATS, RESPONSES = "/v1/chat/completions", "/v1/responses"
EVENT = TypeAdapter(ResponseStreamEvent)


class Reply(NamedTuple):
    thought: str = ""
    text: str = ""
    calls: list = []  # of (name, arguments)
    finish: str = "stop"  # in a chat's words


def function(name, properties=None, **fields):
    properties = properties or {}
    return {
        "name": name,
        "parameters": {"type": "object", "properties": properties, "required": list(properties)},
    } | fields


def closed_object(**properties):
    return function("", properties)["parameters"] | {"additionalProperties": False}


def body_for(path, prompt="Hello", functions=(), force=None, schema=None, effort=None, **body):
    """`force` is the name of a function."""

    def typed(kind, fields):
        return {"type": kind} | ({kind: fields} if path == CHATS else fields)

    body = {"temperature": 0} | body | ({"messages": [user(prompt)]} if path == CHATS else {"input": prompt})
    if functions:
        body["tools"] = [typed("function", one) for one in functions]
    if force:
        body["tool_choice"] = typed("function", {"name": force})
    if schema is not None:
        format = typed("json_schema", {"name": "answer", "schema": schema})
        body |= {"response_format": format} if path == CHATS else {"text": {"format": format}}
    if effort:
        body |= {"reasoning_effort": effort} if path == CHATS else {"reasoning": {"effort": effort}}
    return body


def events_of(body):
    events = []
    for name, data in frames(body):
        events.append(EVENT.validate_json(data, strict=True))
        assert (events[-1].type, events[-1].sequence_number) == (name, len(events) - 1)
    return events


def whole_chat(response):
    (choice,) = ChatCompletion.model_validate(answer(response), strict=True).choices
    message, calls = choice.message.to_dict(), choice.message.tool_calls or []
    assert message.get("reasoning") == message.get("reasoning_content")
    assert (message["content"] is None) == bool(calls and not message["content"])
    assert len({call.id for call in calls}) == len(calls)
    said = [(call.function.name, call.function.arguments) for call in calls]
    return Reply(message.get("reasoning", ""), message["content"] or "", said, choice.finish_reason)


def streamed_chat(response):
    choices = [ChatCompletionChunk.model_validate(one, strict=True).choices[0] for one in chunks(response)]
    deltas = [choice.delta.to_dict() for choice in choices]
    assert all(delta.get("reasoning") == delta.get("reasoning_content") for delta in deltas)
    assert not any(choice.finish_reason for choice in choices[:-1])
    calls = {}
    for piece in (piece for choice in choices for piece in choice.delta.tool_calls or []):
        if piece.id:
            assert piece.id not in calls
            calls[piece.id] = latest = [piece.function.name, ""]
        assert bool(piece.function.name) == bool(piece.type) == bool(piece.id)
        assert piece.index == len(calls) - 1
        latest[1] += piece.function.arguments
    thought, text = ("".join(delta.get(key) or "" for delta in deltas) for key in ["reasoning", "content"])
    return Reply(thought, text, [tuple(call) for call in calls.values()], choices[-1].finish_reason)


def read_response(response):
    items = response.output
    assert len({item.id for item in items}) == len(items) > 0
    assert [item.status for item in items] == ["completed"] * (len(items) - 1) + [response.status]
    thought = "".join(item.content[0].text for item in items if item.type == "reasoning")
    calls = [(item.name, item.arguments) for item in items if item.type == "function_call"]
    finish = {"incomplete": "length", "completed": "tool_calls" if calls else "stop"}[response.status]
    return Reply(thought, response.output_text, calls, finish)


def whole_response(response):
    return read_response(Response.model_validate(answer(response), strict=True))


def streamed_response(response):
    _, _, *events, last = events_of(response.content)
    assert last.type == f"response.{last.response.status}"
    assert [event.output_index for event in events] == sorted(event.output_index for event in events)
    for index, item in enumerate(last.response.output):
        added, *between, done = (event for event in events if event.output_index == index)
        assert (added.type, added.item.status, done.item) == (
            "response.output_item.added",
            "in_progress",
            item,
        )
        assert {event.item_id for event in between} == {added.item.id} == {item.id}
        text = item.arguments if item.type == "function_call" else item.content[0].text
        assert "".join(event.delta for event in between if event.type.endswith(".delta")) == text
    return read_response(last.response)


def ask(server, path, model, *args, **fields):
    """The reply, with its calls' arguments parsed, after a check that its stream says the same."""
    body = body_for(path, *args, model=model, **fields)
    whole, streamed = (whole_chat, streamed_chat) if path == CHATS else (whole_response, streamed_response)
    reply = whole(server.post(path, **body))
    assert streamed(server.post(path, **body, stream=True)) == reply
    return reply._replace(calls=[(name, json.loads(arguments)) for name, arguments in reply.calls])
