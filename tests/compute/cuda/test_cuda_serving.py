"""Requests whose tokens the GPU draws."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from server.serving import Server
from server.test_experts import prompt

FLAGS = ["--device", "cuda", "--deterministic", "--context", "256"]


def test_a_deterministic_reply_is_the_same_alone_from_the_cache_and_among_others(programs, build, dense):
    is_real = programs == build  # the emulator is slow
    tokens = prompt(200 if is_real else 35)
    with Server(programs, dense, *FLAGS) as server:

        def complete(prompt, salt):
            settings = {"temperature": 1, "top_p": 0.9, "frequency_penalty": 1, "seed": 5, "cache_salt": salt}
            body = {"prompt": prompt, "max_tokens": 30 if is_real else 2, "logprobs": 1, **settings}
            return server.post("/v1/completions", model="dense", **body).json()["choices"][0]["logprobs"]

        alone = complete(tokens, "a")
        with ThreadPoolExecutor() as pool:
            others = [pool.submit(complete, tokens, salt) for salt in ("abcdef" if is_real else "a")]
        assert [other.result() for other in others] == [alone] * len(others)
        assert alone["token_logprobs"] != [max(top.values()) for top in alone["top_logprobs"]], "not greedy"


def test_a_grammar_and_a_bias_bind_the_draw(programs, dense):
    body = {"prompt": [1], "seed": 1, "logit_bias": {"0": 100}, "structured_outputs": {"regex": "[ab]{3}"}}
    with Server(programs, dense, *FLAGS) as server:
        answer = server.post(
            "/v1/completions", model="dense", max_tokens=2, stop_token_ids=[9], **body
        ).json()
    assert answer["choices"][0]["text"] in ("aa", "ab", "ba", "bb")


def test_more_sequences_than_share_their_bits_are_refused(programs, dense):
    plan = [programs / "turing", "plan", dense, "--serve", "--parallel", "33", *FLAGS]
    assert "allows a GPU 32 sequences at once" in subprocess.run(plan, capture_output=True, text=True).stderr
