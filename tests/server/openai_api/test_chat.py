"""/v1/chat/completions, on models whose replies are known."""

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from server.openai_api.wire import answer, chunks, refusal, user
from server.serving import CHAT

PATH = "/v1/chat/completions"
HELLO = [user("Hello")]


def whole_and_streamed(server, **body):
    """The only choice of a reply, after a check that its stream says the same."""
    reply = answer(server.post(PATH, messages=HELLO, **body))
    (choice,) = ChatCompletion.model_validate(reply, strict=True).choices
    streamed = chunks(server.post(PATH, messages=HELLO, stream=True, **body))
    pieces = [ChatCompletionChunk.model_validate(chunk, strict=True).choices[0] for chunk in streamed]
    assert "".join(piece.delta.content or "" for piece in pieces) == choice.message.content
    assert [piece.finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + [choice.finish_reason]
    scores = [score for piece in pieces if piece.logprobs for score in piece.logprobs.content]
    assert scores == (choice.logprobs.content if choice.logprobs else [])
    return choice


def test_a_whole_reply(sdk):
    reply = sdk.chat.completions.create(model="lantern", messages=HELLO)
    assert (reply.object, reply.model) == ("chat.completion", "lantern")
    assert reply.id.startswith("chatcmpl-")
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("red lantern glows", "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (1, 5, 6)


def test_a_stream_has_a_role_then_text_then_a_reason_then_usage(server):
    options = {"include_usage": True}
    *body, last = chunks(
        server.post(PATH, model="lantern", messages=HELLO, stream=True, stream_options=options)
    )
    texts = [{"content": text} for text in ["red", " lan", "tern", " glows"]]
    assert [chunk["choices"][0]["delta"] for chunk in body] == [
        {"role": "assistant", "content": ""},
        *texts,
        {},
    ]
    assert {(chunk["id"], chunk["created"], chunk["usage"]) for chunk in body} == {
        (last["id"], last["created"], None)
    }
    assert (last["choices"], last["usage"]["total_tokens"]) == ([], 6)
    assert not any(
        "usage" in chunk for chunk in chunks(server.post(PATH, model="lantern", messages=HELLO, stream=True))
    )


def test_choices_differ_repeat_by_seed_and_count_their_prompt_once(sdk):
    asked = {
        "model": CHAT,
        "messages": [user("Invent a name.")],
        "temperature": 1.5,
        "max_tokens": 6,
        "seed": 5,
    }
    one = sdk.chat.completions.create(**asked)
    three = sdk.chat.completions.create(**asked, n=3)
    texts = [choice.message.content for choice in three.choices]
    assert len(set(texts)) == 3
    assert texts[0] == one.choices[0].message.content
    assert three.usage.prompt_tokens == one.usage.prompt_tokens
    with sdk.chat.completions.stream(**asked, n=3) as stream:
        assert [
            choice.message.content for choice in stream.until_done().current_completion_snapshot.choices
        ] == texts


@pytest.mark.parametrize(
    "limit, text",
    [
        ({"max_tokens": 0}, ""),
        ({"max_tokens": 2}, "red lan"),
        ({"max_tokens": 3, "max_completion_tokens": 1}, "red"),
        ({"n_predict": 3}, "red lantern"),
    ],
)
def test_length_limits(server, limit, text):
    choice = whole_and_streamed(server, model="lantern", **limit)
    assert (choice.message.content, choice.finish_reason) == (text, "length")


@pytest.mark.parametrize(
    "body, text, reason",
    [
        ({"model": "split"}, "ř🦫語", "stop"),
        ({"model": "split", "max_tokens": 4}, "ř\ufffd", "length"),
        ({"model": "stray"}, "ok\ufffd go", "stop"),
        ({"model": "lantern", "stop": "tern gl"}, "red lan", "stop"),
        ({"model": "lantern", "stop": ["ern glove", "glows!"]}, "red lantern glows", "stop"),
    ],
)
@pytest.mark.parametrize("logprobs", [False, True])
def test_characters_and_stop_strings_that_span_tokens(server, body, text, reason, logprobs):
    choice = whole_and_streamed(server, **body, logprobs=logprobs)
    assert (choice.message.content, choice.finish_reason) == (text, reason)


def test_a_stop_string_does_not_fire_inside_reasoning(odd_server):
    message = whole_and_streamed(odd_server, model="thinker", stop="halt").message
    assert (message.reasoning_content, message.content) == ("halt?", "Go on.")
    assert whole_and_streamed(odd_server, model="thinker", stop=["halt", " on"]).message.content == "Go"


def test_the_bytes_of_scored_tokens_join_into_the_reply(server):
    scores = whole_and_streamed(server, model="split", logprobs=True, top_logprobs=2).logprobs.content
    assert bytes(byte for score in scores for byte in score.bytes) == "ř🦫語".encode()
    assert scores[0].token == r"\xc5"
    assert all(
        len(score.top_logprobs) == 2 and score.top_logprobs[0].bytes == score.bytes for score in scores
    )


def test_an_overflow_has_the_words_and_the_code_that_clients_look_for(sdk):
    for stream in [False, True]:
        with pytest.raises(openai.BadRequestError, match="maximum context length") as caught:
            sdk.chat.completions.create(model=CHAT, messages=[user("1" * 9000)], stream=stream)
        assert caught.value.code == "context_length_exceeded"


def test_half_a_surrogate_pair_is_named(server):
    body = r'{"messages": [{"role": "user", "content": "a\ud83d b"}]}'
    assert "surrogate" in refusal(server.http.post(PATH, content=body))["message"]
