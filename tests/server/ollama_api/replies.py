"""Getting a reply, whole or streamed."""

import pytest


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


HELLO = [user("Name three rivers.")]


def answer(client, route, is_streamed, **request):
    """The text and all the lines."""
    question = {"messages": HELLO} if route == "chat" else {"prompt": HELLO[0]["content"]}
    reply = getattr(client, route)(stream=is_streamed, **question, **request)
    lines = list(reply) if is_streamed else [reply]
    assert [line.done for line in lines] == [False] * (len(lines) - 1) + [True]
    return "".join(line.message.content if route == "chat" else line.response for line in lines), lines


every_way = pytest.mark.parametrize(
    ("route", "is_streamed"), [(route, way) for route in ("generate", "chat") for way in (False, True)]
)
