"""Getting a reply, whole or streamed."""

import json

import pytest

HELLO = [{"role": "user", "content": "Name three rivers."}]
GREEDY = {"temperature": 0}


def answer(client, is_streamed, **request):
    request = {"max_tokens": 16, "messages": HELLO, "extra_body": GREEDY} | request
    if not is_streamed:
        return client.messages.create(**request)
    with client.messages.stream(**request) as stream:
        return stream.get_final_message()


def text_of(message):
    return "".join(block.text for block in message.content if block.type == "text")


def events_of(response):
    """Lazily, and each must bear its type as its name."""
    lines = response.iter_lines()
    for name, data, blank in zip(lines, lines, lines, strict=True):
        event = json.loads(data.removeprefix("data: "))
        assert (name, blank) == (f"event: {event['type']}", "")
        yield event


both_ways = pytest.mark.parametrize("is_streamed", [False, True])
