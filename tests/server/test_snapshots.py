"""A served Qwen3.5, whose recurrent layers resume from snapshots."""

import re
import shutil

import pytest
from models.tiny_hybrids import build_hybrid
from server.scripted import write_scripted_model
from server.serving import Server

OPEN, CLOSE = "<|im_start|>", "<|im_end|>"
# Only the reply that is asked for opens with a thought, so no turn goes on from the last one's prompt.
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n<think></think>"
)
SYSTEM = {"role": "system", "content": "Answer as a lighthouse keeper would. " * 3}


def user(text):
    return {"role": "user", "content": text}


def length(messages):
    """A token for each byte and each control token."""
    text = "".join(f"{OPEN}{message['role']}\n{message['content']}{CLOSE}\n" for message in messages)
    return len(re.sub(r"<\|\w+\|>", "#", text))


@pytest.fixture(scope="module")
def keeper(build, tmp_path_factory):
    root = tmp_path_factory.mktemp("snapshots")
    build_hybrid("qwen3_5_text", max_position_embeddings=1024).save_pretrained(root / "keeper")
    for file in write_scripted_model(root / "bytes", [], TEMPLATE, controls=[OPEN, CLOSE]).glob("tokenizer*"):
        shutil.copy(file, root / "keeper")
    with Server(build, root / "keeper") as server:
        yield server


def ask(server, messages, salt, **more):
    """How many tokens were cached, and each choice's tokens with their log-probabilities."""
    settings = {"max_tokens": 20, "temperature": 0, "logprobs": True, "cache_salt": salt} | more
    reply = server.post("/v1/chat/completions", model="keeper", messages=messages, **settings).json()
    scores = [choice["logprobs"]["content"] for choice in reply["choices"]]
    assert all(scores)
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"], scores


def test_each_way_that_a_chat_goes_on_is_cached_and_gives_the_bits_of_a_cold_run(keeper):
    first = [SYSTEM, user("When is the lamp lit, and by whom?")]
    answered = [*first, {"role": "assistant", "content": "At dusk, by me."}]
    cases = [
        (first, 0),
        ([*answered, user("And when is it put out again?")], length(first) - 2),  # before its closing
        ([*answered, user("Does it burn oil?")], length(answered)),
        ([SYSTEM, user("How far is the shore?")], length([SYSTEM])),
    ]
    for index, (messages, expected) in enumerate(cases):
        cached, scores = ask(keeper, messages, "warm")
        assert cached == expected
        assert ask(keeper, messages, f"cold {index}") == (0, scores)


def test_choices_that_share_a_prompt_agree_with_one_alone(keeper):
    messages = [SYSTEM, user("Which ships passed today?")]
    assert ask(keeper, messages, "together", n=3)[1] == ask(keeper, messages, "alone")[1] * 3
