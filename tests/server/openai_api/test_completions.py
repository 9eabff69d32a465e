"""/v1/completions."""

import pytest
from openai.types import Completion
from server.openai_api.wire import answer, chunks, refusal
from server.serving import CHAT

PATH = "/v1/completions"
TEXTS = ["One, two, three,", "The sky is"]
SHORT = {"model": CHAT, "temperature": 0, "max_tokens": 3}


def test_every_form_of_prompt_gives_the_same_choices(server, reference_tokenizer):
    def texts(prompt, **more):
        reply = Completion.model_validate(
            answer(server.post(PATH, prompt=prompt, **SHORT, **more)), strict=True
        )
        assert [choice.index for choice in reply.choices] == list(range(len(reply.choices)))
        return [choice.text for choice in reply.choices], reply.usage

    ids = reference_tokenizer(TEXTS)["input_ids"]
    (first, second), _ = texts(TEXTS)
    assert first != second
    assert texts(TEXTS[0])[0] == texts(ids[0])[0] == [first]
    twice, usage = texts(ids, n=2)
    assert twice == [first, first, second, second]
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(ids[0]) + len(ids[1]), 12)


def test_sixteen_tokens_unless_told_otherwise(sdk):
    reply = sdk.completions.create(model="endless", prompt="?")
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (" la" * 16, "length")


def test_ignore_eos_runs_on_to_the_limit_or_the_end_of_the_context(sdk):
    for limit, tokens in [(9, 9), (-1, 256)]:
        reply = sdk.completions.create(
            model="lantern", prompt="?", max_tokens=limit, extra_body={"ignore_eos": True}
        )
        assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", tokens)


@pytest.mark.parametrize("echo", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        SHORT | {"prompt": TEXTS, "n": 2},
        SHORT | {"prompt": TEXTS, "max_tokens": 0},
        {"model": "split", "prompt": "?", "max_tokens": 4},
        {"model": "lantern", "prompt": "?", "stop": "tern gl"},
    ],
)
def test_a_stream_adds_up_to_the_whole_reply(server, body, echo):
    whole = answer(server.post(PATH, **body, echo=echo, logprobs=2))["choices"]
    streamed = chunks(server.post(PATH, **body, echo=echo, logprobs=2, stream=True))
    for choice in whole:
        pieces = [
            chunk["choices"][0] for chunk in streamed if chunk["choices"][0]["index"] == choice["index"]
        ]
        assert "".join(piece["text"] for piece in pieces) == choice["text"]
        assert [piece["finish_reason"] for piece in pieces] == [None] * (len(pieces) - 1) + [
            choice["finish_reason"]
        ]
        for name, values in choice["logprobs"].items():
            assert [value for piece in pieces for value in piece["logprobs"][name]] == values


@pytest.mark.parametrize("as_ids", [False, True])
def test_offsets_count_the_characters_of_the_echoed_text(sdk, reference_tokenizer, as_ids):
    text = "<|im_start|>Größe, café and"
    prompt = reference_tokenizer.encode(text) if as_ids else text
    (choice,) = sdk.completions.create(prompt=prompt, echo=True, logprobs=0, **SHORT).choices
    assert choice.text.startswith(text)
    assert "".join(choice.logprobs.tokens) == choice.text
    for token, offset in zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True):
        assert choice.text[offset:].startswith(token)


def test_parts_of_a_character_are_escaped_and_share_its_offset(sdk):
    logprobs = sdk.completions.create(model="split", prompt="?", logprobs=0).choices[0].logprobs
    assert logprobs.tokens == [rf"bytes:\x{byte:02x}" for byte in "ř🦫語".encode()]
    assert logprobs.text_offset == [0, 0, 1, 1, 1, 1, 2, 2, 2]


def test_an_added_bos_is_scored_from_but_not_echoed(odd_server):
    body = {"model": "coder", "prompt": "ab", "echo": True, "logprobs": 0, "max_tokens": 0}
    (choice,) = answer(odd_server.post(PATH, **body))["choices"]
    assert choice["text"] == "ab"
    assert (choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"]) == (["<s>", "a", "b"], [0, 0, 1])
    (bare,) = answer(odd_server.post(PATH, **body | {"prompt": "a", "add_special_tokens": False}))["choices"]
    assert bare["logprobs"] == {
        "tokens": ["a"],
        "token_logprobs": [None],
        "top_logprobs": [None],
        "text_offset": [0],
    }


def test_a_suffix_asks_for_the_middle(odd_server):
    body = {"model": "coder", "prompt": "if (", "suffix": ") {}"}
    (rendered,) = answer(odd_server.post(f"{PATH}/render", **body))
    spelled = answer(odd_server.post("/detokenize", model="coder", tokens=rendered["token_ids"]))["prompt"]
    assert spelled == "<s><|fim_prefix|>if (<|fim_suffix|>) {}<|fim_middle|>"
    assert answer(odd_server.post(PATH, **body))["usage"]["prompt_tokens"] == len(rendered["token_ids"])
    for change in [{"model": "endless"}, {"echo": True}, {"prompt": [1]}]:
        assert refusal(odd_server.post(PATH, **body | change))["param"] == "suffix"


def test_token_ids_outside_the_vocabulary_are_named_and_disturb_nobody(server, sdk, reference_tokenizer):
    stream = sdk.completions.create(
        model=CHAT, prompt="Go", max_tokens=20, stream=True, extra_body={"ignore_eos": True}
    )
    for token in [len(reference_tokenizer), -7, 2**40]:
        assert refusal(server.post(PATH, prompt=[1, token]))["param"] == "prompt[1]"
        assert refusal(server.post(PATH, prompt=[[1], [token]]))["param"] == "prompt[1][0]"
        assert refusal(server.post("/detokenize", tokens=[token]))["param"] == "tokens[0]"
        assert "logit_bias" in refusal(server.post(PATH, prompt="Go", logit_bias={token: 1}))["message"]
    assert list(stream)[-1].choices[0].finish_reason == "length"
