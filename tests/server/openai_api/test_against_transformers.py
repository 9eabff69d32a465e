"""A real model's replies and scores, beside transformers' and beside its own under other conditions."""

import pytest
import torch
from server.openai_api.wire import user
from server.serving import CHAT, wait_until
from transformers import AutoModelForCausalLM

MESSAGES = [user("What is the capital of France?")]
TOLERANCE = 0.02  # keys and values are cached as 16-bit floats


@pytest.fixture(scope="module")
def reference(hub_folder):
    torch.set_num_threads(1)  # its threads spin, which is very slow on a machine that is busy
    return AutoModelForCausalLM.from_pretrained(hub_folder(CHAT), dtype=torch.float32)


def predictions(model, ids):
    """[position, token]: the log-probability that the token follows that position."""
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].log_softmax(-1)


def test_a_greedy_chat(sdk, reference, reference_tokenizer):
    reply = sdk.chat.completions.create(
        model=CHAT, messages=MESSAGES, temperature=0, max_tokens=6, logprobs=True, top_logprobs=3
    )
    prompt = reference_tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    ids = reference.generate(torch.tensor([prompt]), max_new_tokens=6, do_sample=False)[0].tolist()
    assert reply.choices[0].message.content == reference_tokenizer.decode(ids[len(prompt) :])
    rows = predictions(reference, ids)[len(prompt) - 1 : -1]
    for score, row in zip(reply.choices[0].logprobs.content, rows, strict=True):
        values, tokens = row.topk(3)
        assert [other.token for other in score.top_logprobs] == [
            reference_tokenizer.decode([token]) for token in tokens
        ]
        assert [other.logprob for other in score.top_logprobs] == pytest.approx(
            values.tolist(), abs=TOLERANCE
        )
        assert score.logprob == score.top_logprobs[0].logprob


def test_scoring_a_prompt_even_when_it_is_cached(sdk, reference, reference_tokenizer):
    text = "The quick brown fox jumps over the lazy dog. " * 4
    ids = reference_tokenizer.encode(text)
    expected = predictions(reference, ids)[range(len(ids) - 1), ids[1:]].tolist()
    for _ in range(2):
        reply = sdk.completions.create(model=CHAT, prompt=text, echo=True, logprobs=1, max_tokens=0)
        (choice,) = reply.choices
        assert (choice.text, reply.usage.completion_tokens) == (text, 0)
        assert choice.logprobs.token_logprobs[0] is None
        assert choice.logprobs.token_logprobs[1:] == pytest.approx(expected, abs=TOLERANCE)


def test_scores_come_before_bias_penalties_and_temperature(sdk, reference, reference_tokenizer):
    prompt, (forced,) = reference_tokenizer.encode("The sky is"), reference_tokenizer.encode(" soup")
    settings = {
        "temperature": 0.3,
        "logit_bias": {forced: 100},
        "frequency_penalty": 2,
        "presence_penalty": 2,
    }
    (choice,) = sdk.completions.create(
        model=CHAT, prompt=prompt, max_tokens=3, logprobs=1, **settings
    ).choices
    assert choice.text == " soup" * 3
    rows = predictions(reference, prompt + [forced] * 2)[-3:]
    assert choice.logprobs.token_logprobs == pytest.approx(rows[:, forced].tolist(), abs=TOLERANCE)
    assert [max(top.values()) for top in choice.logprobs.top_logprobs] == pytest.approx(
        rows.amax(1).tolist(), abs=TOLERANCE
    )


def test_a_seeded_request_gives_the_same_bits_alone_among_fifteen_and_from_the_cache(server, sdk):
    asked = {
        "model": CHAT,
        "messages": [user("Tell a tale of a lantern and a beaver. " * 3)],
        "max_tokens": 8,
    }

    def ask(salt):
        reply = sdk.chat.completions.create(
            **asked, seed=7, temperature=1.2, logprobs=True, top_logprobs=2, extra_body={"cache_salt": salt}
        )
        return reply.choices, reply.usage.prompt_tokens_details.cached_tokens

    alone, cached_tokens = ask("alone")
    assert cached_tokens == 0
    again, cached_tokens = ask("alone")
    assert cached_tokens >= 32
    assert again == alone

    prompts = [f"Story {'x' * index}:" for index in range(15)]
    with sdk.completions.create(
        model=CHAT, prompt=prompts, max_tokens=4000, stream=True, extra_body={"ignore_eos": True}
    ):
        wait_until(lambda: server.metric("turing_requests_running") == 15)
        assert ask("crowded") == (alone, 0)
        assert server.metric("turing_requests_running") == 15
