"""A dense model that does not fit the GPU, from the plan to the server's answer."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from models import tiny_checkpoints, tiny_hybrids, tiny_latent, tiny_mixtures
from models.logits import mean_kl, our_logits
from server.serving import Server
from server.test_experts import prompt, scores
from support.sparse_model import MIB

LAYERS = 6  # of `dense`
FLAGS = ["--context", "64", "--parallel", "1"]
FAMILIES = {
    "gpt2": tiny_checkpoints.build_model,
    "gpt_oss": tiny_mixtures.build_mixture,
    "qwen3_next": tiny_hybrids.build_hybrid,
    "deepseek_v3": tiny_latent.build_model,
    "glm5_next": tiny_latent.build_model,
}


def plan(programs, model, memory):
    rates = ["--bandwidth", "vram=900", "--bandwidth", "ram=1"]
    command = [programs / "turing", "plan", model, "--serve", "--device", "cuda", *FLAGS, *rates]
    return subprocess.run([*command, "--memory", f"{memory}M"], capture_output=True, text=True)


@pytest.fixture
def whole_mib(programs, dense):
    return int(re.search(r"the model needs (\d+) MiB", plan(programs, dense, 1).stderr)[1])


def test_the_server_splits_as_planned_and_answers_as_the_processor_does(programs, dense, whole_mib):
    memory, tokens = whole_mib - 2, prompt(34)
    planned = dict(line.split(None, 1) for line in plan(programs, dense, memory).stdout.splitlines())
    on_gpu, on_cpu = map(int, re.fullmatch(r"(\d) on the GPU, (\d) on the CPU", planned["layers"]).groups())
    assert on_gpu + on_cpu == LAYERS and on_gpu > 0 and on_cpu > 0
    # At 1 GB/s, the CPU's layers take nearly all the time.
    speed = float(re.match(r"about (\d+) tokens/s", planned["estimate"])[1])
    assert 0.5e9 < speed * on_cpu * 7 * 256 * 256 * 2 < 1e9

    with Server(programs, dense, *FLAGS, "--device", "cpu") as server:
        expected = scores(server, tokens, 4)
    with Server(programs, dense, *FLAGS, "--memory", f"{memory}M") as server:
        assert f"the GPU holds {on_gpu} of the {LAYERS} layers" in server.log()
        assert scores(server, tokens, 4) == pytest.approx(expected, abs=0.02)
        (loaded,) = server.http.get("/api/ps").json()["models"]
        assert 0 < loaded["size_vram"] <= memory * MIB
        assert planned["host"].startswith(f"{(loaded['size'] - loaded['size_vram']) / MIB:.0f} MiB")


def test_a_second_model_is_split_to_share_the_limit(programs, dense, whole_mib, tmp_path):
    memory, other = 2 * whole_mib - 3, shutil.copytree(dense, tmp_path / "other")
    with Server(programs, dense, other, *FLAGS, "--memory", f"{memory}M") as server:
        first, second = server.http.get("/api/ps").json()["models"]
        assert first["size"] == first["size_vram"] and second["size"] > second["size_vram"] > 0
        assert first["size_vram"] + second["size_vram"] <= memory * MIB


@pytest.mark.parametrize(
    ("programs", "family"),
    [("emulated", "gpt2"), ("emulated", "glm5_next")] + [("gpu", name) for name in FAMILIES],
    indirect=["programs"],
)
def test_any_family_gives_the_same_logits_with_all_its_layers_on_the_host(programs, build, tmp_path, family):
    FAMILIES[family](family).save_pretrained(tmp_path / "model")
    count, prompts = (38, 5) if programs == build else (2, 1)  # the emulator is slow
    errors = []
    for tokens in np.reshape(tiny_checkpoints.random_tokens(count * prompts), (prompts, count)).tolist():
        whole, split = (
            our_logits(programs, tmp_path / "model", tokens, way, chunk=35) for way in ("cuda", "split")
        )
        errors.append([mean_kl(*both) for both in zip(whole, split, strict=True)])
    # Where two experts nearly tie, a token may go either way, and sway those after it.
    assert np.median(errors) < 1e-4
    assert 0 < np.median(np.array(errors)[:, -3:]) < 1e-4, (
        "the CPU multiplies the short step, and rounds otherwise"
    )
