"""Loops of calls and results, as the SDK, a gateway and an agent framework run them."""

import asyncio
import json
from typing import Literal

import openai
import pytest
from pydantic import BaseModel
from server.openai_api.actors import DIM
from server.openai_api.replies import CHATS, function
from server.openai_api.wire import answer, user
from server.serving import CHAT

ROOMS = ["hall", "loft"]
LAMP = function("dim", {"room": {"enum": ROOMS}})
# The real model is too small to choose well, so it is told when to call.
LOOPS = pytest.mark.parametrize(
    "where, model, tool, choices",
    [("stage_sdk", "looper", DIM, ["auto"] * 3), ("sdk", CHAT, LAMP, ["required", "required", "none"])],
    ids=["scripted", "real"],
)


def settings(request, model, choice):
    salt = {"cache_salt": request.node.name}
    return {
        "model": model,
        "tool_choice": choice,
        "parallel_tool_calls": False,
        "temperature": 0,
        "extra_body": salt,
    }


def assert_cached(model, usages):
    """Of (prompt, cached) tokens. The scripted model's prompts end in filler."""
    prompts, cached = zip(*usages, strict=True)
    assert 0 == cached[0] < cached[1] < cached[2]
    assert model != CHAT or (cached[1] >= prompts[0] and cached[2] >= prompts[1])


@LOOPS
def test_a_chat(request, where, model, tool, choices):
    sdk, messages, usages = request.getfixturevalue(where), [user("Dim the hall and the loft.")], []
    for choice, calls in zip(choices, [1, 1, 0], strict=True):
        tools = [{"type": "function", "function": tool}]
        reply = sdk.chat.completions.create(
            messages=messages, tools=tools, max_tokens=40, **settings(request, model, choice)
        )
        message = reply.choices[0].message
        assert len(message.tool_calls or []) == calls
        messages.append(message)
        for call in message.tool_calls or []:
            assert json.loads(call.function.arguments)["room"] in ROOMS
            messages.append({"role": "tool", "tool_call_id": call.id, "content": "dimmed"})
        usages.append((reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens))
    assert message.content
    assert_cached(model, usages)


@LOOPS
@pytest.mark.parametrize("replay", ["items", "references", "previous"])
def test_responses(request, where, model, tool, choices, replay):
    sdk, usages = request.getfixturevalue(where), []
    asked = {"input": [user("Dim the hall and the loft.")], "tools": [{"type": "function"} | tool]}
    for choice, count in zip(choices, [1, 1, 0], strict=True):
        with sdk.responses.stream(
            **asked, max_output_tokens=40, **settings(request, model, choice)
        ) as stream:
            response = list(stream)[-1].response
        calls = [item for item in response.output if item.type == "function_call"]
        assert [json.loads(call.arguments)["room"] in ROOMS for call in calls] == [True] * count
        results = [
            {"type": "function_call_output", "call_id": one.call_id, "output": "dimmed"} for one in calls
        ]
        if replay == "previous":
            asked |= {"previous_response_id": response.id, "input": results}
        else:
            references = [{"type": "item_reference", "id": item.id} for item in response.output]
            asked["input"] += [*(response.output if replay == "items" else references), *results]
        usages.append((response.usage.input_tokens, response.usage.input_tokens_details.cached_tokens))
    assert response.output_text
    assert_cached(model, usages)


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
def test_a_thought_replays_under_either_name(stage, name):
    messages = [user("a"), {"role": "assistant", "content": "b", name: "c"}, user("d")]
    tokens = answer(stage.post(f"{CHATS}/render", model="looper", messages=messages))["token_ids"]
    prompt = answer(stage.post("/detokenize", model="looper", tokens=tokens))["prompt"]
    assert json.loads(prompt.rstrip("."))[1][1]["reasoning_content"] == "c"


@pytest.mark.parametrize("provider", ["openai", "hosted_vllm"])
@pytest.mark.parametrize("stream", [False, True])
def test_litellm(litellm, stage, provider, stream):
    asked = {
        "model": f"{provider}/looper",
        "api_base": f"{stage.url}/v1",
        "api_key": "none",
        "stream": stream,
    }
    messages, rooms = [user("Dim both.")], []
    for _ in range(3):
        reply = litellm.completion(**asked, messages=messages, tools=[{"type": "function", "function": DIM}])
        message = (litellm.stream_chunk_builder(list(reply)) if stream else reply).choices[0].message
        messages.append(message.model_dump())
        for call in message.tool_calls or []:
            rooms.append(json.loads(call.function.arguments)["room"])
            messages.append({"role": "tool", "tool_call_id": call.id, "content": "dimmed"})
    assert (messages[1]["reasoning_content"], rooms, message.content) == ("Both.", ROOMS, "Both are dim.")


def run_agent(server, api, model, prompt, **options):
    """Pydantic AI reports to nobody unless it is instrumented."""
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def run():
        http = openai.DefaultAsyncHttpxClient(trust_env=False)
        async with openai.AsyncOpenAI(
            base_url=f"{server.url}/v1", api_key="none", http_client=http
        ) as client:
            kind = OpenAIChatModel if api == CHATS else OpenAIResponsesModel
            agent = Agent(kind(model, provider=OpenAIProvider(openai_client=client)), **options)
            return await agent.run(
                prompt, model_settings={"temperature": 0, "extra_body": {"cache_salt": api}}
            )

    return asyncio.run(run())


def test_pydantic_ai_runs_its_tools(stage, api):
    rooms = []

    def dim(room: str) -> str:
        """Dims a room's lights."""
        rooms.append(room)
        return "dimmed"

    result = run_agent(stage, api, "looper", "Dim both.", tools=[dim])
    assert (rooms, result.output) == (ROOMS, "Both are dim.")
    replies = [message for message in result.all_messages() if message.kind == "response"]
    assert [part.part_kind for part in replies[0].parts] == ["thinking", "tool-call"]
    assert_cached("looper", [(reply.usage.input_tokens, reply.usage.cache_read_tokens) for reply in replies])


def test_pydantic_ai_gets_its_type_from_a_real_model(server, api):
    class Lamp(BaseModel):
        room: Literal["hall", "loft"]
        lit: bool

    assert isinstance(
        run_agent(server, api, CHAT, "The hall is lit.", output_type=Lamp, retries=0).output, Lamp
    )
