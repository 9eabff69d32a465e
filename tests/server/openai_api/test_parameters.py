"""Which parameters pass, which are refused by name, and that no body makes the server fail."""

import json

import pytest
from server.mutations import mutations
from server.openai_api.wire import answer, refusal, user
from server.serving import EMBEDDER, RANKER

CHATS, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
LEAST = {
    CHATS: {"model": "lantern", "messages": [user("Hi")]},
    COMPLETIONS: {"model": "lantern", "prompt": "?"},
    RESPONSES: {"model": "lantern", "input": "Hi"},
    EMBEDDINGS: {"model": EMBEDDER, "input": "Hi"},
    RERANK: {"model": RANKER, "query": "Hi", "documents": ["Ho"]},
}
FUNCTION = {"name": "ring", "parameters": {"type": "object"}}
TOOL = {"type": "function", "function": FUNCTION}
LABELS = {
    "user": "u",
    "metadata": {"a": "b"},
    "store": False,
    "service_tier": "auto",
    "parallel_tool_calls": True,
    "prompt_cache_key": "k",
    "safety_identifier": "s",
}

pytestmark = pytest.mark.usefixtures("encoder_folders")


@pytest.mark.parametrize(
    "path, extra",
    [
        (
            CHATS,
            {
                "tools": [],
                "tool_choice": "auto",
                "response_format": {"type": "text"},
                "stop": None,
                "audio": None,
            },
        ),
        (CHATS, {"reasoning_effort": "none", "modalities": ["text"], "top_logprobs": 0, "logit_bias": {}}),
        (COMPLETIONS, {"best_of": 1, "suffix": "", "repetition_penalty": 1.0, "skip_special_tokens": True}),
        (
            RESPONSES,
            {"include": ["reasoning.encrypted_content"], "text": {"format": {"type": "text"}}, "tools": []},
        ),
    ],
)
def test_what_changes_nothing_passes(server, path, extra):
    assert "red lantern glows" in json.dumps(answer(server.post(path, **LEAST[path], **LABELS, **extra)))


@pytest.mark.parametrize(
    "path, extra, name",
    [
        (CHATS, {"tool_choice": "required"}, "tool_choice"),
        (CHATS, {"tools": [TOOL], "tool_choice": "any"}, "tool_choice"),
        (
            CHATS,
            {"tools": [TOOL], "tool_choice": {"type": "function", "function": {"name": "x"}}},
            "tool_choice",
        ),
        (CHATS, {"tools": [{"function": {"name": ""}}]}, "tools[0].function.name"),
        (
            CHATS,
            {"tools": [{"function": {"name": "f", "input_schema": {}}}]},
            "tools[0].function.input_schema",
        ),
        (CHATS, {"tools": [{"type": "custom"}], "tool_choice": "none"}, "tools[0].type"),
        (CHATS, {"functions": [FUNCTION]}, "functions"),
        (CHATS, {"response_format": {"type": "yaml"}}, "response_format.type"),
        (
            CHATS,
            {"response_format": {"type": "json_schema", "json_schema": {}}},
            "response_format.json_schema.schema",
        ),
        (CHATS, {"response_format": {"type": "json_object"}, "guided_regex": "a"}, "guided_regex"),
        (CHATS, {"structured_outputs": {"choice": ["a"], "regex": "a"}}, "structured_outputs.regex"),
        (CHATS, {"structured_outputs": {"choice": []}}, "structured_outputs.choice"),
        (CHATS, {"structured_outputs": {"json": "{"}}, "structured_outputs.json"),
        (CHATS, {"structured_outputs": {"regex": "("}}, "structured_outputs.regex"),
        (CHATS, {"structured_outputs": {"structural_tag": "{}"}}, "structured_outputs.structural_tag"),
        (COMPLETIONS, {"grammar": "root ::= nowhere"}, "grammar"),
        (COMPLETIONS, {"json_schema": 7}, "json_schema"),
        (CHATS, {"reasoning_effort": "utmost"}, "reasoning_effort"),
        (CHATS, {"thinking_token_budget": -2}, "thinking_token_budget"),
        (
            CHATS,
            {"messages": [user([{"type": "input_audio", "input_audio": {"data": ""}}])]},
            "messages[0].content[0].type",
        ),
        (CHATS, {"messages": [{"role": "wizard", "content": ""}]}, "messages[0].role"),
        (CHATS, {"messages": [user(None)]}, "messages[0].content"),
        (CHATS, {"messages": []}, "messages"),
        (CHATS, {"n": 0}, "n"),
        (CHATS, {"n": 129}, "n"),
        (CHATS, {"top_logprobs": 1}, "top_logprobs"),
        (CHATS, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        (CHATS, {"max_completion_tokens": -2}, "max_completion_tokens"),
        (CHATS, {"add_generation_prompt": True, "continue_final_message": True}, "continue_final_message"),
        (CHATS, {"chat_template": "{{ 1 }}"}, "chat_template"),
        (CHATS, {"temprature": 1, "stream": True}, "temprature"),
        (COMPLETIONS, {"best_of": 2}, "best_of"),
        (COMPLETIONS, {"prompt": []}, "prompt"),
        (COMPLETIONS, {"prompt": ["?"] * 1025, "n": 2}, "prompt"),
        (COMPLETIONS, {"prompt": [1, "a"]}, "prompt[1]"),
        (COMPLETIONS, {"truncate_prompt_tokens": 5}, "truncate_prompt_tokens"),
        (
            RESPONSES,
            {"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}},
            "tool_choice",
        ),
        (RESPONSES, {"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        (RESPONSES, {"reasoning": {"effort": "utmost"}}, "reasoning.effort"),
        (RESPONSES, {"input": [user([{"type": "input_image"}])]}, "input[0].content[0].image_url"),
        (RESPONSES, {"input": [{"type": "web_search_call"}]}, "input[0].type"),
        (RESPONSES, {"truncation": "auto"}, "truncation"),
        (RESPONSES, {"background": True}, "background"),
        (RESPONSES, {"conversation": "c"}, "conversation"),
        (EMBEDDINGS, {"input": ["a"] * 2049}, "input"),
        (EMBEDDINGS, {"input": [2**20]}, "input[0]"),
        (EMBEDDINGS, {"dimensions": 385}, "dimensions"),
        (EMBEDDINGS, {"encoding_format": "int8"}, "encoding_format"),
        (EMBEDDINGS, {"truncate_prompt_tokens": 5}, "truncate_prompt_tokens"),
        (RERANK, {"documents": ["a"] * 2049}, "documents"),
        (RERANK, {"documents": [{"image": "a"}]}, "documents[0].text"),
        (RERANK, {"documents": ["a"] * 2048, "query": "a" * 20000}, "query"),
        (RERANK, {"max_tokens_per_doc": 5}, "max_tokens_per_doc"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(server, path, extra, name):
    error = refusal(server.post(path, **LEAST[path] | extra))
    assert error["param"] == name
    assert error["message"].startswith(name)


def test_large_settings_are_not_copied_for_each_prompt(server):
    many = {"model": "lantern", "prompt": ["?"] * 2048}
    assert (
        refusal(server.post(COMPLETIONS, **many, logit_bias=dict.fromkeys(range(200), 1)))["param"]
        == "logit_bias"
    )
    assert "256" in refusal(server.post(COMPLETIONS, **many, stop_token_ids=[1] * 40_000))["message"]


def test_only_a_stream_may_have_any_number_of_scores(server):
    body = LEAST[CHATS] | {"n": 128, "logprobs": True, "top_logprobs": 20, "model": "endless"}
    assert refusal(server.post(CHATS, **body, max_tokens=8000))["param"] == "logprobs"
    with server.http.stream("POST", CHATS, json=body | {"max_tokens": 8000, "stream": True}) as stream:
        assert stream.status_code == 200
    scored = {
        "model": "endless",
        "prompt": "?" * 400,
        "echo": True,
        "logprobs": 20,
        "n": 128,
        "max_tokens": 0,
    }
    assert refusal(server.post(COMPLETIONS, **scored))["param"] == "logprobs"


def test_wide_objects_are_not_searched_for_each_item(odd_server):
    """Each would outlast the client's patience if it took quadratic time."""
    wide = dict.fromkeys(map(str, range(400_000)))
    message = wide | {"role": "assistant", "tool_calls": [CALL] * 50_000}
    assert refusal(odd_server.post(CHATS, model="broken", messages=[message]))["param"] is None
    first = answer(odd_server.post(RESPONSES, model="thinker", input="?", metadata=wide))
    answer(odd_server.post(RESPONSES, model="thinker", input=[{"id": first["output"][0]["id"]}]))


CALL = {"id": "c", "type": "function", "function": {"name": "ring", "arguments": "{}"}}
CONVERSATION = {
    "messages": [
        {"role": "developer", "content": [{"type": "text", "text": "a"}]},
        {"role": "assistant", "content": None, "reasoning": "b", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c", "content": "d"},
    ],
    "tools": [TOOL],
    "chat_template_kwargs": {"mood": 1},
    "continue_final_message": False,
}
SETTINGS = {
    "temperature": 1,
    "top_p": 1,
    "top_k": 5,
    "seed": 1,
    "stop": ["z"],
    "logit_bias": {"1": 2},
    "min_tokens": 0,
    "stream": False,
    "stream_options": {"include_usage": True},
    "max_tokens": 3,
}
ITEMS = [
    user([{"type": "input_text", "text": "a"}]),
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "b"}]},
    {"type": "function_call", "call_id": "c", "name": "ring", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "d"},
    {"type": "custom_tool_call", "call_id": "f", "name": "b", "namespace": "c", "input": "a"},
    {"role": "assistant", "content": "e"},
]
SCHEMA = {"type": "object", "properties": {"a": {"enum": ["b", 1]}}, "required": ["a"]}
DEMANDS = {
    "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [TOOL]}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}},
    "reasoning_effort": "low",
    "thinking_token_budget": 1,
}
FULLEST = {
    CHATS: CONVERSATION | SETTINGS | DEMANDS | {"n": 2, "logprobs": True, "top_logprobs": 1},
    f"{CHATS}/render": CONVERSATION | SETTINGS,
    COMPLETIONS: SETTINGS | {"prompt": ["?", [1, 2]], "echo": True, "logprobs": 1, "n": 2, "suffix": ""},
    f"{COMPLETIONS}/render": SETTINGS
    | {"structured_outputs": {"choice": ["a", "b"]}, "prompt": ["?", [1, 2]]},
    RESPONSES: SETTINGS
    | LABELS
    | {
        "input": ITEMS,
        "instructions": "f",
        "store": True,
        "tool_choice": {"type": "custom", "name": "b"},
        "tools": [
            {"type": "function"} | FUNCTION,
            {
                "type": "custom",
                "name": "b",
                "format": {"type": "grammar", "syntax": "regex", "definition": "a+"},
            },
            {"type": "namespace", "name": "c", "tools": [{"type": "function"} | FUNCTION]},
        ],
        "include": [],
        "top_logprobs": 1,
        "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "reasoning": {"effort": "low"},
    },
    EMBEDDINGS: {
        "input": ["a", [101, 1, 102]],
        "dimensions": 2,
        "encoding_format": "base64",
        "truncate_prompt_tokens": -1,
    },
    RERANK: {"query": "a", "documents": ["b", {"text": "c"}], "top_n": 1, "return_documents": True},
    "/tokenize": CONVERSATION | {"return_token_strs": True},
    "/detokenize": {"tokens": [1, 200]},
}


@pytest.mark.parametrize("path", FULLEST)
def test_no_change_of_structure_makes_the_server_fail(odd_server, path):
    request = FULLEST[path] | {"model": {EMBEDDINGS: EMBEDDER, RERANK: RANKER}.get(path, "strict")}
    bodies = list(mutations(request, 200))
    if "stream" in request:
        bodies += mutations(request | {"stream": True}, 200, seed=1)
    responses = [odd_server.http.post(path, content=body) for body in bodies]
    answer(responses[0])
    for body, response in zip(bodies, responses, strict=True):
        assert response.status_code in {200, 400, 404}, (body, response.text)
        assert "server_error" not in response.text, body
    assert any(response.status_code == 400 for response in responses)
