"""/api/generate and /api/chat, through Ollama's SDK and on the wire."""

import json
import uuid
from datetime import UTC, datetime, timedelta

import ollama
import pytest
from server.mutations import mutations
from server.ollama_api.replies import HELLO, answer, assistant, every_way, user
from server.serving import CHAT, wait_until
from tokenizers import Tokenizer

GREEDY = {"temperature": 0, "num_predict": 6}


def chat_and_check_prompt(server, prompt, **request):
    """The cache is the witness: only the very same tokens let the chat resume from a raw prompt's."""
    common = {"model": "telltale", "stream": False, "cache_salt": uuid.uuid4().hex}
    server.post("/api/generate", prompt=prompt + ".", raw=True, **common).raise_for_status()
    reply = server.post("/api/chat", **request, **common).json()
    assert (reply["prompt_eval_count"], reply["prompt_eval_cached_count"]) == (len(prompt), len(prompt) - 1)
    return reply


@every_way
def test_greedy_reply_is_the_openai_routes(server, client, route, is_streamed):
    scored = {"model": CHAT, "logprobs": True, "top_logprobs": 2}
    expected = server.post(
        "/v1/chat/completions", messages=HELLO, temperature=0, max_tokens=6, **scored
    ).json()
    text, lines = answer(client, route, is_streamed, options=GREEDY, **scored)
    choice, last = expected["choices"][0], lines[-1]
    assert (text, last.done_reason, last.model) == (choice["message"]["content"], "length", CHAT)
    assert (last.prompt_eval_count, last.eval_count) == (expected["usage"]["prompt_tokens"], 6)
    scores = [(s.token, s.logprob, s.top_logprobs[1].token) for line in lines for s in line.logprobs or []]
    assert scores == [
        (s["token"], s["logprob"], s["top_logprobs"][1]["token"]) for s in choice["logprobs"]["content"]
    ]


@every_way
@pytest.mark.parametrize(
    ("model", "options", "text", "reason"),
    [
        ("lantern:latest", {"num_predict": -1}, "red lantern glows", "stop"),
        ("lantern", {"stop": ["tern gl"]}, "red lan", "stop"),
        ("lantern", {"num_predict": 0}, "", "length"),
        ("lantern", {"num_ctx": 2, "num_gpu": 9, "mirostat": 0, "tfs_z": 1}, "red lantern glows", "stop"),
        ("split", {}, "ř🦫語", "stop"),
        ("split", {"num_predict": 4}, "ř\ufffd", "length"),
        ("stray", {}, "ok\ufffd go", "stop"),
    ],
)
def test_scripted_replies(client, route, is_streamed, model, options, text, reason):
    said, lines = answer(client, route, is_streamed, model=model, options=options)
    assert (said, lines[-1].done_reason) == (text, reason)


def test_the_lines_on_the_wire(server):
    before = datetime.now(UTC)
    response = server.http.post(
        "/api/chat", content=json.dumps({"model": "split", "messages": HELLO, "logprobs": True})
    )
    after = datetime.now(UTC)
    assert response.headers["content-type"] == "application/x-ndjson"
    *pieces, last = [json.loads(line) for line in response.text.removesuffix("\n").split("\n")]
    assert (
        bytes(byte for p in pieces for score in p.get("logprobs", []) for byte in score["bytes"])
        == "ř🦫語".encode()
    )
    assert (last["message"], last["eval_count"]) == (assistant(""), 10)
    assert before <= datetime.fromisoformat(last["created_at"]) <= after
    parts = [last[f"{part}_duration"] for part in ("load", "prompt_eval", "eval")]
    assert min(parts) > 0 and sum(parts) <= last["total_duration"]
    assert timedelta(microseconds=last["total_duration"] / 1000) <= after - before


def test_sampling_options_take_effect(client):
    def sample(**options):
        return client.generate(CHAT, "la la la la la la la la", raw=True, options=GREEDY | options).response

    assert sample() == sample(temperature=3, top_k=1) == sample(repeat_penalty=9, repeat_last_n=0)
    assert sample() != sample(repeat_penalty=9)
    assert sample(temperature=3, seed=1) == sample(temperature=3, seed=1) != sample(temperature=3, seed=2)


def test_the_prompts_of_generate(own_client, home):
    def prompt_of(model, *texts, **request):
        context = own_client.generate(model, *texts, **request).context
        return Tokenizer.from_file(str(home / model / "tokenizer.json")).decode(context, False), context

    shown = "[system]|S;[user]|Hello;[assistant]hush<|end|>"
    assert prompt_of("telltale", "Hello", system="S", think=False)[0] == shown
    assert prompt_of("coder", "", "b")[0] == "<s><|fim_prefix|><|fim_suffix|>b<|fim_middle|><|end|>"
    assert prompt_of("coder", "a", "b")[0] == "<s><|fim_prefix|>a<|fim_suffix|>b<|fim_middle|><|end|>"
    _, context = prompt_of("coder", "first")
    assert prompt_of("coder", "second", context=context)[0] == "<s>first<|end|>second<|end|>"
    raw = own_client.generate("telltale", "Hello", raw=True)
    assert (raw.prompt_eval_count, raw.context) == (5, None)
    with pytest.raises(ollama.ResponseError, match="system needs a chat template"):
        own_client.generate("coder", "a", system="S")


def test_the_prompts_of_chat(own_server):
    """Results find their calls by name, or else by place."""
    calls = [{"function": {"name": name, "arguments": {"z": 1, "a": 2}}} for name in ("dim", "ring", "dim")]
    messages = [
        {"role": "USER", "content": "a", "images": []},
        {"role": "assistant", "thinking": "Hm.", "tool_calls": calls},
        {"role": "tool", "tool_name": "ring", "content": "rung"},
        {"role": "tool", "tool_name": "dim", "content": "done"},
        {"role": "tool", "content": "too"},
    ]
    shown_calls = "".join(
        json.dumps({"id": f"call_{index}", "type": "function"} | call) for index, call in enumerate(calls)
    )
    results = "[toolringcall_1]|rung;[tooldimcall_0]|done;[toolcall_2]|too;"
    shown = f"[user]|a;[assistant]Hm.|{shown_calls};{results}[assistant]"
    assert "dropped_messages" not in chat_and_check_prompt(own_server, shown, messages=messages)
    chat_and_check_prompt(own_server, shown + "|So", messages=[*messages, assistant("So")])


@pytest.mark.parametrize("repeated", [[], [{"role": "system", "content": "S"}]])
def test_the_fields_that_open_webui_puts_outside_the_options(own_server, repeated):
    request = {
        "messages": [*repeated, user("a")],
        "system": "S",
        "num_predict": 0,
        "metadata": {"chat_id": "1"},
    }
    reply = chat_and_check_prompt(own_server, "[system]|S;[user]|a;[assistant]", **request)
    assert (reply["eval_count"], reply["done_reason"]) == (0, "length")


def conversation(turns):
    messages = [{"role": "system", "content": "S"}]
    for turn in range(turns):
        messages += [user(f"q{turn}"), assistant(f"a{turn}")]
    return messages[:-1]


def render(messages):
    return "".join(f"[{message['role']}]|{message['content']};" for message in messages) + "[assistant]"


@pytest.mark.parametrize(("turns", "context"), [(12, 200), (100, 4096), (20_000, 500)])
def test_old_turns_are_dropped_and_the_reply_says_so(own_server, turns, context):
    messages = conversation(turns)
    request = {"messages": messages, "options": {"num_ctx": context}}
    dropped = own_server.post("/api/chat", model="telltale", stream=False, **request).json()[
        "dropped_messages"
    ]
    kept = [messages[0], *messages[1 + dropped :]]
    chat_and_check_prompt(own_server, render(kept), **request)
    assert kept[1]["role"] == "user"
    assert 0.2 < len(render(kept)) / min(context, 1024) <= 0.75

    refusal = own_server.post("/api/chat", model="telltale", truncate=False, **request)
    assert refusal.status_code == 400 and f"{len(render(messages))} tokens" in refusal.json()["error"]


def test_a_growing_chat_keeps_its_cut_for_the_cache(own_server):
    replies = [
        own_server.post("/api/chat", model="telltale", messages=conversation(turns), stream=False)
        for turns in range(100, 120)
    ]
    assert 2 <= len({reply.json()["dropped_messages"] for reply in replies}) <= 3


def test_nothing_else_is_cut(own_server, own_client):
    exact = conversation(5)
    reply = chat_and_check_prompt(
        own_server, render(exact), messages=exact, options={"num_ctx": len(render(exact))}
    )
    assert "dropped_messages" not in reply
    with pytest.raises(ollama.ResponseError, match="2030 tokens, where num_ctx is 1024"):
        own_client.chat("telltale", [*conversation(3)[:-1], user("q" * 2000)])
    with pytest.raises(ollama.ResponseError, match="50 tokens, where num_ctx is 40"):
        own_client.generate("telltale", "q" * 50, raw=True, options={"num_ctx": 40})


def test_a_queued_stream_beats_and_a_client_that_leaves_frees_its_place(own_server, own_client):
    cancelled = own_server.metric("turing_requests_total", outcome="cancelled")
    running = own_client.generate("endless", "a", stream=True)
    next(line for line in running if line.response)
    queued = own_client.chat("endless", HELLO, stream=True)
    assert [(line.message.content, line.done) for line in (next(queued), next(queued))] == [("", False)] * 2
    queued.close()
    running.close()
    wait_until(lambda: own_server.metric("turing_requests_total", outcome="cancelled") == cancelled + 2)
    assert own_client.generate("endless", "a", options={"num_predict": 1}).response == " la"


@pytest.mark.parametrize(
    ("route", "fields", "named"),
    [
        ("chat", {"model": ""}, "model is required"),
        ("chat", {"shift": True}, "shift"),
        ("chat", {"messages": [user("a") | {"images": ["AAAA"]}]}, "messages[0].images"),
        ("chat", {"messages": [{"role": "robot"}]}, "messages[0].role"),
        ("chat", {"messages": [user("a\ud83d b")]}, "surrogate"),
        ("chat", {"temperature": 0}, "temperature"),
        ("chat", {"options": {"max_tokens": 1}}, "options.max_tokens"),
        ("chat", {"options": {"mirostat": 2}}, "options.mirostat"),
        ("chat", {"options": {"num_predict": "1"}}, "options.num_predict"),
        ("chat", {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        ("chat", {"top_logprobs": 2}, "top_logprobs"),
        ("generate", {"images": ["AAAA"]}, "images"),
        ("generate", {"template": "{{ .Prompt }}"}, "template"),
        ("generate", {"suffix": "b"}, "suffix"),
        ("generate", {"raw": True, "system": "S"}, "system"),
        ("generate", {"raw": True, "context": [1]}, "context"),
        *[("generate", {"context": [token]}, "context") for token in (261, -7, 2**40)],
        *[
            ("generate", {"keep_alive": value}, "keep_alive")
            for value in ("", "m", "1h5", "1.2.3s", "5 m", "inf", True)
        ],
    ],
)
def test_a_refusal_names_its_cause_and_precedes_the_stream(server, route, fields, named):
    question = {"messages": HELLO} if route == "chat" else {"prompt": "a"}
    response = server.http.post(f"/api/{route}", content=json.dumps({"model": "lantern"} | question | fields))
    assert response.status_code == 400 and named in response.json()["error"]


def test_a_whole_reply_may_hold_only_so_many_scores(own_client):
    with pytest.raises(ollama.ResponseError, match="logprobs is limited"):
        own_client.generate("endless", "a", logprobs=True, top_logprobs=20, options={"num_predict": 50_000})


def test_the_empty_fields_of_go_clients_are_accepted(server):
    empty = {
        "suffix": "",
        "system": "",
        "template": "",
        "format": "",
        "options": None,
        "images": [],
        "context": [],
    }
    assert server.post("/api/generate", model="lantern", prompt="a", stream=False, **empty).json()["done"]


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("generate", {"prompt": "a", "system": "S", "context": [1, 2], "raw": False, "suffix": ""}),
        (
            "chat",
            {
                "messages": [
                    *conversation(5),
                    {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]},
                    {"role": "tool", "tool_name": "f", "content": "c"},
                    user("b"),
                ],
                "tools": [{"function": {"name": "f", "description": "", "parameters": {"type": "object"}}}],
            },
        ),
    ],
)
def test_no_mutated_request_is_a_server_error(own_server, route, fields):
    options = {
        "num_ctx": 400,
        "num_predict": 2,
        "stop": ["b"],
        "seed": 1,
        "repeat_penalty": 2,
        "repeat_last_n": 4,
    }
    request = fields | {
        "model": "telltale",
        "options": options,
        "keep_alive": "1h2m",
        "think": False,
        "format": {"type": "object"},
        "stream": False,
    }
    request |= {"truncate": True, "logprobs": True, "top_logprobs": 1}
    statuses = {
        own_server.http.post(f"/api/{route}", content=body).status_code for body in mutations(request, 300)
    }
    assert {200, 400} <= statuses <= {200, 400, 404}


@pytest.mark.parametrize("provider", ["ollama", "ollama_chat"])
def test_litellm(server, litellm, provider):
    request = {"model": f"{provider}/lantern", "api_base": server.url, "messages": HELLO}
    whole = litellm.completion(**request, max_tokens=2)
    assert (whole.choices[0].message.content, whole.usage.completion_tokens) == ("red lan", 2)
    chunks = litellm.completion(**request, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "red lantern glows"
