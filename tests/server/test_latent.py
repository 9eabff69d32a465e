"""Served DeepSeek and GLM models, whose caches must resume within a chunk, a window or a page."""

import shutil
import subprocess

import pytest
from models.tiny_checkpoints import random_tokens
from models.tiny_latent import build_model
from PIL import Image
from server.scripted import write_scripted_model
from server.serving import Server

TOKENS = [token % 128 for token in random_tokens(1600)]  # more than the windowed pages hold


@pytest.fixture(scope="module", params=["deepseek_v3", "deepseek_v4", "deepseek_v4-odd", "glm5_next"])
def folder(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    build_model(request.param, max_position_embeddings=4096).save_pretrained(root / "model")
    for file in write_scripted_model(root / "bytes", ["a"]).glob("tokenizer*.json"):
        shutil.copy(file, root / "model")
    return root / "model"


def ask(server, prompt, salt, tokens=8):
    """How many tokens were cached, and the reply's log-probabilities."""
    settings = {"max_tokens": tokens, "temperature": 0, "logprobs": 0, "ignore_eos": True, "cache_salt": salt}
    reply = server.post("/v1/completions", model="model", prompt=prompt, **settings).json()
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"][0]["logprobs"][
        "token_logprobs"
    ]


def test_a_cached_prefix_gives_the_bits_of_a_cold_run(build, folder):
    # Recurrent state resumes only from a snapshot, such as the one before a prompt's last token.
    forks = [1501, 1501] if "glm" in folder.parent.name else [1501, 1535, 1536, 1470]
    prompts = [TOKENS[:fork] + [129 + fork % 7] * 140 for fork in forks]
    with Server(build, folder, "--parallel", "1") as server:
        ask(server, TOKENS[: max(forks) + 1], "warm", 1)
        warm = [ask(server, prompt, "warm") for prompt in prompts]
        for index, (prompt, (cached, scores)) in enumerate(zip(prompts, warm, strict=True)):
            assert cached >= forks[index]
            assert ask(server, prompt, f"cold {index}") == (0, scores)


@pytest.mark.parametrize("folder", ["glm5_next"], indirect=True)
def test_glm_says_why_it_reads_no_image(build, folder):
    picture = folder.parent / "black.png"
    Image.new("RGB", (8, 8)).save(picture)
    result = subprocess.run(
        [build / "turing", "run", folder, "a", "--image", picture], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "runs only GLM's language model" in result.stderr
