"""A served Gemma 3, whose windowed layers give their pages back as it reads."""

import shutil

import numpy as np
import torch
from models.logits import reference_logits
from models.tiny_checkpoints import build_model, random_tokens
from server.scripted import write_scripted_model
from server.serving import Server


def test_a_long_prompt_agrees_with_transformers_and_its_sequel_is_cached(build, tmp_path):
    model = build_model("gemma3_text", max_position_embeddings=4096, sliding_window=40)
    folder = tmp_path / "gemma"
    model.save_pretrained(folder)
    for file in write_scripted_model(tmp_path / "bytes", ["a"]).glob("tokenizer*.json"):
        shutil.copy(file, folder)
    tokens = [token % 128 for token in random_tokens(1600)]  # more than the windowed pages hold
    expected = torch.tensor(reference_logits(model, tokens)).log_softmax(-1)

    with Server(build, folder, "--parallel", "1") as server:
        for length, cached in [(1500, 0), (1600, 1500), (1510, 1509), (100, 0)]:
            ask = {"model": "gemma", "max_tokens": 1, "temperature": 0, "logprobs": 0}
            reply = server.post("/v1/completions", prompt=tokens[:length], **ask).json()
            assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == cached
            logprobs = reply["choices"][0]["logprobs"]["token_logprobs"]
            assert np.allclose(logprobs, [expected[length - 1].max()], atol=5e-3)
