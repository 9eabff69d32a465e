"""Tools, formats and thinking, through Ollama's SDK and on the wire."""

import json
import uuid

import jsonschema
import ollama
import pytest
from server.agents import CYCLE, ROOM, SCRIPTS, City, Note, loose_schemas
from server.ollama_api.replies import HELLO, answer, every_way, user
from server.serving import CHAT

CALLS = [("dim", {"room": "hall"}), ("dim", {"room": "lofté"})]
both_ways = pytest.mark.parametrize("is_streamed", [False, True])


def tool(name, schema):
    return {"type": "function", "function": {"name": name, "parameters": schema}}


DIM = tool("dim", ROOM)


def thought_of(lines):
    return "".join(getattr(line, "message", line).thinking or "" for line in lines)


def calls_of(lines):
    calls = [call for line in lines for call in getattr(line, "message", line).get("tool_calls") or []]
    return [(call.function.name, call.function.arguments) for call in calls]


@both_ways
def test_a_thought_text_and_calls(agent, is_streamed):
    text, lines = answer(agent, "chat", is_streamed, model="dimmer", tools=[DIM])
    assert (thought_of(lines), text, calls_of(lines)) == ("Too bright.", "On it.", CALLS)
    assert lines[-1].done_reason == "stop"


def test_calls_arrive_whole_before_the_last_line(agent_server):
    response = agent_server.post("/api/chat", model="dimmer", messages=HELLO, tools=[DIM])
    *_, hall, loft, last = [json.loads(line)["message"] for line in response.iter_lines()]
    calls = [*hall["tool_calls"], *loft["tool_calls"]]
    assert [call["function"] for call in calls] == [
        {"index": index, "name": name, "arguments": arguments}
        for index, (name, arguments) in enumerate(CALLS)
    ]
    assert calls[0]["id"] != calls[1]["id"] and last == {"role": "assistant", "content": ""}


def test_a_tool_loop_completes_from_the_cache(agent, agent_server):
    def dim(room: str, level: int | str = 0) -> str:
        """Dims a room."""
        return f"{room} is dim"

    cached = []
    messages = [user(uuid.uuid4().hex)]
    while True:
        before = agent_server.metric("turing_cached_tokens_total")
        reply = agent.chat("butler", messages, tools=[dim], think=True).message
        cached.append(agent_server.metric("turing_cached_tokens_total") - before)
        if not reply.tool_calls:
            break
        (call,) = reply.tool_calls
        messages += [reply, {"role": "tool", "tool_name": "dim", "content": dim(**call.function.arguments)}]
    assert [message["content"] for message in messages[2::2]] == ["hall is dim", "lofté is dim"]
    assert reply.content == "Both are dim." and cached[0] < cached[1] < cached[2]


def test_an_agents_loose_tools_are_served(agent_server):
    tools = [tool(name, schema) for name, schema in loose_schemas().items()]
    from_go = tool("idle", {"type": "", "properties": None, "required": None})
    tools += [from_go, tool("bare", None), DIM]
    reply = agent_server.post("/api/chat", model="dimmer", messages=HELLO, tools=tools, stream=False).json()
    assert calls_of([ollama.ChatResponse(**reply)]) == CALLS


@every_way
def test_stops_do_not_count_inside_a_thought(agent, route, is_streamed):
    text, lines = answer(agent, route, is_streamed, model="musing", options={"stop": ["halt"]})
    assert (thought_of(lines), text) == ("halt? No need for a <tool_call> tag.", "Go on.")


@pytest.mark.parametrize(
    ("route", "model", "think", "budget"),
    [
        ("chat", "ponderer/high", "low", 1024),
        ("chat", "ponderer/low", None, 1024),
        ("generate", "ponderer/medium", True, 4096),
        ("generate", "ponderer/low", False, 0),
    ],
)
def test_a_thought_is_closed_at_its_budget_and_an_answer_follows(agent, route, model, think, budget):
    text, lines = answer(agent, route, False, model=model, think=think, options={"num_predict": budget + 30})
    assert thought_of(lines).count("la") == pytest.approx(budget, abs=1)
    assert text.startswith("la la")


@every_way
@pytest.mark.parametrize("form", ["json", Note.model_json_schema()], ids=["json", "schema"])
def test_only_the_answer_is_bound(agent, route, is_streamed, form):
    text, lines = answer(agent, route, is_streamed, model="noter", format=form)
    assert Note.model_validate_json(text) == Note(title="a\né", tags=[12, 3])
    assert (thought_of(lines), lines[-1].done_reason) == ("Too bright.", "stop")


@pytest.mark.parametrize(
    ("route", "model", "fields"),
    [("chat", "dimmer", {"tools": [DIM]}), ("generate", "noter", {"format": "json"})],
)
def test_a_reply_cut_at_any_token_parses_and_streams_alike(agent, route, model, fields):
    for most in range(1, len(SCRIPTS[model])):
        whole, streamed = (
            (thought_of(lines), text, calls_of(lines), lines[-1].done_reason)
            for is_streamed in (False, True)
            for text, lines in [
                answer(agent, route, is_streamed, model=model, options={"num_predict": most}, **fields)
            ]
        )
        assert whole == streamed and whole[-1] == "length"
        if "format" in fields:
            assert isinstance(json.loads(whole[1]), dict)


@pytest.mark.parametrize(("route", "fields"), [("chat", {}), ("generate", {"raw": True})])
def test_a_real_model_is_bound(client, route, fields):
    schema = City.model_json_schema()
    options = {"temperature": 0, "num_predict": 80}
    text, lines = answer(client, route, True, model=CHAT, format=schema, options=options, **fields)
    jsonschema.validate(json.loads(text), schema)
    assert lines[-1].done_reason == "stop"


def test_a_model_that_does_not_think_ignores_think(client):
    reply = client.chat("lantern", HELLO, think="high").message
    assert (reply.content, reply.thinking) == ("red lantern glows", None)


@pytest.mark.parametrize(
    ("route", "fields", "named"),
    [
        ("chat", {"tools": [{"type": "function"}]}, "tools[0].function is required"),
        ("chat", {"tools": [tool("", ROOM)]}, "tools[0].function.name"),
        ("chat", {"format": "yaml"}, "format must be"),
        ("chat", {"format": CYCLE}, "format: "),
        ("chat", {"think": 1}, "think must be"),
        ("generate", {"think": "hard"}, "think is 'hard'"),
        ("generate", {"think": True, "raw": True}, "think cannot be used with raw"),
        ("generate", {"format": CYCLE, "raw": True}, "format: "),
        ("generate", {"tools": [DIM]}, "tools"),
    ],
)
def test_a_refusal_names_its_field(agent_server, route, fields, named):
    question = {"messages": HELLO} if route == "chat" else {"prompt": "a"}
    response = agent_server.post(f"/api/{route}", model="dimmer", **question, **fields)
    assert response.status_code == 400 and named in response.json()["error"]


def test_a_thinking_model_says_so_under_any_effort(agent):
    assert agent.show("dimmer/high").capabilities == ["completion", "tools", "thinking"]
