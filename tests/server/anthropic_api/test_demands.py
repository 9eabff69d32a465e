"""Tools, output formats and thinking, through Anthropic's SDK and on the wire."""

import json
import uuid

import anthropic
import jsonschema
import pytest
from server.agents import CYCLE, ROOM, SCRIPTS, City, Note, loose_schemas
from server.anthropic_api.replies import HELLO, answer, both_ways, events_of, text_of
from server.scripted import HERMES, blind_template, hermes_call, write_scripted_model
from server.serving import CHAT, Server

DIM = {"name": "dim", "description": "Dims a room.", "input_schema": ROOM}
SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 8}
THOUGHT = ("thinking", "Too bright.")
HALL = ("dim", {"room": "hall"})
LOFT = ("dim", {"room": "lofté"})


def gist(message):
    return [
        (block.name, block.input) if block.type == "tool_use" else (block.type, getattr(block, block.type))
        for block in message.content
    ]


def format_of(schema):
    return {"format": {"type": "json_schema", "schema": schema}}


@both_ways
def test_a_thought_text_and_calls_are_blocks(agent, is_streamed):
    message = answer(agent, is_streamed, model="dimmer", tools=[DIM], max_tokens=99)
    anthropic.types.Message.model_validate(message.to_dict())
    assert (gist(message), message.stop_reason) == ([THOUGHT, ("text", "On it."), HALL, LOFT], "tool_use")
    thought, _, hall, loft = message.content
    assert thought.signature and hall.id != loft.id
    assert message.usage.output_tokens_details.thinking_tokens == 3  # with its opening mark


def test_the_events_on_the_wire(agent_server):
    request = {"model": "dimmer", "messages": HELLO, "tools": [DIM], "max_tokens": 99, "stream": True}
    events = [event for event in events_of(agent_server.post("/v1/messages", **request)) if "index" in event]
    assert [event["index"] for event in events] == sorted(event["index"] for event in events)
    thought, _, *calls = ([event for event in events if event["index"] == index] for index in range(4))
    assert thought[0]["content_block"] == {"type": "thinking", "thinking": "", "signature": ""}
    deltas = [event["delta"]["type"] for event in thought[1:-1]]
    assert deltas == ["thinking_delta", "thinking_delta", "signature_delta"]
    for (start, *pieces, stop), (name, arguments) in zip(calls, [HALL, LOFT], strict=True):
        assert start["content_block"] | {"id": ""} == {
            "type": "tool_use",
            "id": "",
            "name": name,
            "input": {},
        }
        assert json.loads("".join(piece["delta"]["partial_json"] for piece in pieces)) == arguments
        assert len(pieces) > 1 and stop["type"] == "content_block_stop"


@pytest.mark.parametrize(
    ("choice", "calls"),
    [
        ({"type": "auto", "disable_parallel_tool_use": True}, [HALL]),
        ({"type": "any"}, [HALL, LOFT]),
        ({"type": "tool", "name": "dim"}, [HALL]),
        ({"type": "tool", "name": "dim", "disable_parallel_tool_use": False}, [HALL, LOFT]),
    ],
)
def test_how_many_calls_a_choice_allows(agent, choice, calls):
    message = answer(agent, False, model="caller", tools=[DIM], tool_choice=choice, max_tokens=99)
    assert (gist(message), message.stop_reason) == (calls, "tool_use")


@both_ways
@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_the_tool_runner_completes_a_loop_from_the_cache(agent, is_streamed, display):
    dimmed = []

    @anthropic.beta_tool
    def dim(room: str) -> str:
        """Dims a room."""
        dimmed.append(room)
        return "done"

    runner = agent.beta.messages.tool_runner(
        model="butler",
        messages=HELLO,
        tools=[dim],
        max_tokens=99,
        thinking={"type": "adaptive", "display": display},
        stream=is_streamed,
        extra_body={"cache_salt": uuid.uuid4().hex},
    )
    turns = [turn.get_final_message() if is_streamed else turn for turn in runner]
    assert gist(turns[0]) == [THOUGHT if display == "summarized" else ("thinking", ""), HALL]
    assert (dimmed, text_of(turns[2])) == (["hall", "lofté"], "Both are dim.")
    cached = [turn.usage.cache_read_input_tokens for turn in turns]
    assert 0 == cached[0] < cached[1] < cached[2]


def test_an_omitted_thought_returns_in_its_signature(agent, narrow_client):
    def count(**block):
        messages = [*HELLO, {"role": "assistant", "content": [block]}, *HELLO]
        return narrow_client.messages.count_tokens(model="telltale", messages=messages).input_tokens

    shown, hidden = (
        answer(agent, True, model="noter", thinking={"type": "adaptive", "display": display}).content[0]
        for display in ("summarized", "omitted")
    )
    assert count(**hidden.to_dict()) == count(**shown.to_dict())
    for foreign in ("EqQBCgIYAhIM", hidden.signature[:-1], hidden.signature + "FF"):
        assert count(type="thinking", thinking="", signature=foreign) == count(**shown.to_dict()) - len(
            THOUGHT[1]
        )


@both_ways
def test_stops_and_tool_markup_do_not_count_inside_a_thought(agent, is_streamed):
    message = answer(agent, is_streamed, model="musing", tools=[DIM], stop_sequences=["halt"])
    assert gist(message) == [("thinking", "halt? No need for a <tool_call> tag."), ("text", "Go on.")]
    assert message.stop_reason == "end_turn"


@pytest.mark.parametrize(
    ("fields", "budget"),
    [
        ({"thinking": {"type": "enabled", "budget_tokens": 40}, "output_config": {"effort": "max"}}, 40),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}, 1024),
        ({"model": "ponderer/low"}, 1024),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}}, 0),
    ],
)
def test_a_thought_is_closed_at_its_budget_and_an_answer_follows(agent, fields, budget):
    message = answer(agent, False, **{"model": "ponderer", "max_tokens": budget + 30} | fields)
    thought = "".join(block.thinking for block in message.content[:-1])
    assert thought.count("la") == pytest.approx(budget, abs=1)
    assert message.content[-1].text.startswith("la la")


@pytest.mark.parametrize(
    ("model", "fields"),
    [("dimmer", {"tools": [DIM]}), ("noter", {"output_config": format_of(Note.model_json_schema())})],
)
def test_a_reply_cut_at_any_token_parses_and_streams_alike(agent, agent_server, model, fields):
    for max_tokens in range(1, len(SCRIPTS[model])):
        request = {"model": model, "messages": HELLO, "max_tokens": max_tokens} | fields
        whole, streamed = (answer(agent, is_streamed, **request) for is_streamed in (False, True))
        assert gist(whole) == gist(streamed)
        assert whole.stop_reason == streamed.stop_reason == "max_tokens"
        if model == "noter":
            assert isinstance(json.loads(text_of(whole)), dict)
        # The SDK reads unfinished JSON too, so it would hide a call that was left open.
        arguments = {}
        for event in events_of(agent_server.post("/v1/messages", stream=True, **request)):
            if piece := event.get("delta", {}).get("partial_json"):
                arguments[event["index"]] = arguments.get(event["index"], "") + piece
        calls = [block.input for block in whole.content if block.type == "tool_use"]
        assert [json.loads(text) for text in arguments.values()] == calls


def test_the_parse_helpers_get_an_answer_after_a_free_thought(agent):
    request = {"model": "noter", "messages": HELLO, "max_tokens": 99, "output_format": Note}
    with agent.messages.stream(**request) as stream:
        streamed = stream.get_final_message()
    for message in (agent.messages.parse(**request), streamed):
        assert message.parsed_output == Note(title="a\né", tags=[12, 3])
        assert (gist(message)[0], message.stop_reason) == (THOUGHT, "end_turn")


def test_a_real_model_is_bound_by_either_format_field_and_counted_with_it(server, client):
    schema = City.model_json_schema()
    request = {"model": CHAT, "messages": HELLO, "output_config": format_of(schema)}
    message = answer(client, False, max_tokens=60, **request)
    jsonschema.validate(json.loads(text_of(message)), schema)
    counted = client.messages.count_tokens(**request).input_tokens
    assert counted == message.usage.input_tokens + message.usage.cache_read_input_tokens
    assert counted > client.messages.count_tokens(model=CHAT, messages=HELLO).input_tokens
    older = request | {"output_config": None, "output_format": format_of(schema)["format"]}
    reply = server.post("/v1/messages", max_tokens=60, temperature=0, **older).json()
    assert (reply["content"][0]["text"], reply["stop_reason"]) == (text_of(message), "end_turn")


def test_a_real_model_obeys_tool_choice_and_reads_the_result_from_the_cache(client):
    schema = {
        "type": "object",
        "properties": {"door": {"enum": ["front", "back"]}},
        "required": ["door"],
        "additionalProperties": False,
    }
    tools = [{"name": name, "input_schema": schema, "strict": True} for name in ("ring", "knock")]

    def ask(messages, max_tokens=60, **choice):
        request = {"model": CHAT, "messages": messages, "tools": tools, "tool_choice": choice}
        message = answer(client, True, max_tokens=max_tokens, **request)
        prompt = message.usage.input_tokens + message.usage.cache_read_input_tokens
        assert client.messages.count_tokens(**request).input_tokens == prompt
        return message, prompt

    evening = [{"role": "user", "content": "Good evening"}]
    forced, prompt = ask(evening, type="tool", name="knock")
    (call,) = forced.content
    assert (call.name, forced.stop_reason) == ("knock", "tool_use")
    jsonschema.validate(call.input, schema)

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Nobody came."}
    history = [*evening, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    again, _ = ask(history, type="any", disable_parallel_tool_use=True)
    assert again.stop_reason == "tool_use" and again.usage.cache_read_input_tokens >= prompt

    quiet, _ = ask([{"role": "user", "content": "Use ring now"}], 8, type="none")
    assert [block.type for block in quiet.content] == ["text"]


def test_a_coding_agents_request_is_served(agent):
    tools = [
        {"name": name, "description": "Does it.", "input_schema": schema, "defer_loading": True}
        for name, schema in loose_schemas().items()
    ]
    found = {"type": "tool_reference", "tool_name": "dim"}
    history = [
        *HELLO,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "Search", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": [found]}]},
    ]
    with agent.beta.messages.stream(
        model="dimmer",
        system=[{"type": "text", "text": "You are an agent.", "cache_control": {"type": "ephemeral"}}],
        messages=history,
        max_tokens=32000,
        tools=[*tools, SEARCH, {"type": "bash_20250124", "name": "bash"}, DIM],
        thinking={"type": "enabled", "budget_tokens": 31999},
        output_config={"effort": "high"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        betas=["some-future-beta"],
    ) as stream:
        assert gist(stream.get_final_message())[2:] == [HALL, LOFT]


def test_tools_that_anthropic_defines_can_be_called(build, tmp_path):
    calls = {
        "bash_20250124": ("bash", {"command": "ls"}),
        "text_editor_20250728": (
            "str_replace_based_edit_tool",
            {"command": "view", "path": "a", "view_range": [1, 2]},
        ),
        "memory_20250818": ("memory", {"command": "rename", "old_path": "a", "new_path": "b"}),
    }
    script = [
        piece for name, arguments in calls.values() for piece in hermes_call(name, json.dumps(arguments))
    ]
    tools = [{"type": kind, "name": name} for kind, (name, _) in calls.items()]
    with Server(build, write_scripted_model(tmp_path / "coder", script, blind_template(HERMES))) as server:
        reply = server.post("/v1/messages", model="coder", messages=HELLO, max_tokens=99, tools=tools).json()
    assert gist(anthropic.types.Message(**reply)) == list(calls.values())


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [SEARCH]}, "tools[0].type is 'web_search_20250305'"),
        ({"tools": [DIM, SEARCH], "tool_choice": {"type": "tool", "name": "web_search"}}, "tools[1].type"),
        ({"tools": [SEARCH, DIM | {"strict": True, "input_schema": CYCLE}]}, "tools[1]"),
        ({"tools": [{"type": "function", "function": DIM}]}, "tools[0].type is OpenAI's"),
        ({"tools": [DIM | {"name": ""}]}, "tools[0].name"),
        ({"tools": [DIM], "tool_choice": {"type": "tool", "name": "dam"}}, "tool_choice"),
        ({"tools": [DIM], "tool_choice": {"type": "required"}}, "tool_choice.type"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"output_config": format_of(CYCLE)}, "output_config.format.schema"),
        ({"output_config": format_of(None)}, "output_config.format.schema is required"),
        ({"output_format": {"type": "json_object"}}, "output_format.type"),
        ({"output_config": format_of({}), "output_format": format_of({})["format"]}, "output_format cannot"),
        ({"output_config": {"effort": "some"}}, "output_config.effort"),
        ({"thinking": {"type": "on"}}, "thinking.type"),
        ({"thinking": {"type": "enabled", "budget_tokens": -1}}, "thinking.budget_tokens"),
        ({"thinking": {"type": "adaptive", "display": "all"}}, "thinking.display"),
    ],
)
def test_a_refusal_names_its_field(agent_server, fields, named):
    response = agent_server.post(
        "/v1/messages", model="dimmer", max_tokens=1, messages=HELLO, stream=True, **fields
    )
    assert response.status_code == 400 and named in response.json()["error"]["message"]


def test_a_models_capabilities(agent, client):
    thinker, plain = agent.models.list().data[0], client.models.retrieve("lantern")
    for model, thinks in ((thinker, True), (plain, False)):
        capabilities = anthropic.types.ModelInfo.model_validate(model.to_dict()).capabilities
        assert capabilities.thinking.supported == capabilities.effort.low.supported == thinks
        assert capabilities.structured_outputs.supported and not capabilities.image_input.supported
