"""Whole models through the CUDA module: on the emulator, and on a GPU where there is one."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from models.logits import Refused, mean_kl, our_logits, reference_logits
from models.test_embeddings import assert_close, save_tiny, save_tiny_embedder
from models.tiny_checkpoints import VARIANTS, build_model, random_tokens
from models.tiny_hybrids import VARIANTS as HYBRIDS
from models.tiny_hybrids import build_hybrid
from models.tiny_latent import VARIANTS as LATENT
from models.tiny_latent import build_model as build_latent
from models.tiny_mixtures import VARIANTS as MIXTURES
from models.tiny_mixtures import build_mixture
from models.tiny_vision import error_of, our_answer, prompt_with_tiles, save_vision_model
from sentence_transformers.sentence_transformer.modules import Pooling
from transformers import AutoModelForSequenceClassification

EMULATED_VARIANTS = ["llama-biases", "mistral-window", "qwen3", "gemma2", "gpt2"]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    build_model("llama-wide", num_hidden_layers=1).save_pretrained(folder)
    return folder


def copy_probes(build, folder):
    for name in ("logits_probe", "pooled_probe", "vision_probe"):
        shutil.copy(build / name, folder)
    return folder


@pytest.fixture
def bare(build, tmp_path_factory):
    """A folder with the probes and no module."""
    return copy_probes(build, tmp_path_factory.mktemp("bare"))


@pytest.fixture
def emulated(build, tmp_path_factory):
    folder = copy_probes(build, tmp_path_factory.mktemp("emulated"))
    shutil.copy(build / "libturing_emulated_module.so", folder / "libturing_cuda.so")
    return folder


@pytest.fixture(scope="module")
def gpu(build, llama):
    try:
        our_logits(build, llama, [1], "cuda")
    except Refused as refusal:
        if "no CUDA module" in str(refusal) or "no NVIDIA" in str(refusal):
            pytest.skip(str(refusal))
        raise
    return build


def test_a_missing_or_broken_module_is_named(bare, llama):
    with pytest.raises(Refused, match="no CUDA module: .*libturing_cuda.so is missing"):
        our_logits(bare, llama, [1], "cuda")
    (bare / "libturing_cuda.so").write_text("not a library")
    with pytest.raises(Refused, match="cannot load the CUDA module"):
        our_logits(bare, llama, [1], "cuda")


def test_an_unsupported_head_width_is_named(emulated, tmp_path):
    build_model("llama", head_dim=288).save_pretrained(tmp_path)
    with pytest.raises(Refused, match="heads are 288 wide"):
        our_logits(emulated, tmp_path, [1], "cuda")


@pytest.mark.parametrize(
    ("device", "variant"),
    [("emulated", name) for name in EMULATED_VARIANTS] + [("gpu", name) for name in VARIANTS],
)
def test_logits_match_transformers(request, tmp_path, device, variant):
    programs = request.getfixturevalue(device)
    model, tokens = build_model(variant), random_tokens(90)
    model.save_pretrained(tmp_path)
    # Two steps through the kernels for prompts, and the last ten tokens through those for decoding.
    logits = our_logits(programs, tmp_path, tokens, "cuda", chunk=40)
    assert mean_kl(reference_logits(model, tokens), logits) < 1e-4


@pytest.mark.parametrize(
    ("device", "quant", "count"),
    [("emulated", "Q4_K_M", 35)] + [("gpu", quant, 250) for quant in ("Q4_0", "Q5_0", "Q8_0", "Q4_K_M")],
)
def test_quantised_decoding_is_right_and_has_the_same_bits_in_any_steps(request, llama, device, quant, count):
    programs, tokens = request.getfixturevalue(device), random_tokens(count)
    alone = our_logits(programs, llama, tokens, "cuda", quant, chunk=1)
    assert mean_kl(our_logits(programs, llama, tokens, "reference", quant), alone) < 1e-4
    for chunk in (13, 32):
        assert our_logits(programs, llama, tokens, "cuda", quant, chunk).tobytes() == alone.tobytes()


@pytest.mark.parametrize(
    ("device", "variant"), [("emulated", "gpt_oss")] + [("gpu", name) for name in MIXTURES]
)
def test_mixtures_match_transformers(request, tmp_path, device, variant):
    programs = request.getfixturevalue(device)
    model, tokens = build_mixture(variant), random_tokens(45)
    model.save_pretrained(tmp_path)
    logits = our_logits(programs, tmp_path, tokens, "cuda", chunk=40)
    assert mean_kl(reference_logits(model, tokens), logits) < 1e-4


def assert_agrees_but_for_ties(programs, folder, model, length):
    """At most of the last positions of one prompt among a few, after long steps and after short ones.

    Rounding often tips a near tie between two experts or two chunks. A mistake would show in every prompt.
    """
    model.save_pretrained(folder)
    medians = []
    for seed in range(10):
        tokens = random_tokens(length, seed)
        expected = reference_logits(model, tokens)[-30:]
        runs = [our_logits(programs, folder, tokens, "cuda", chunk=chunk)[-30:] for chunk in (80, 3)]
        medians.append(max(np.median(list(map(mean_kl, expected, logits))) for logits in runs))
        if medians[-1] < 1e-4:
            return
    pytest.fail(f"KL of {medians}")


@pytest.mark.parametrize("variant", HYBRIDS)
def test_hybrids_match_transformers_on_a_gpu(gpu, tmp_path, variant):
    assert_agrees_but_for_ties(gpu, tmp_path, build_hybrid(variant), 80)


@pytest.mark.parametrize("variant", LATENT)
def test_latent_families_match_transformers_on_a_gpu(gpu, tmp_path, variant):
    assert_agrees_but_for_ties(gpu, tmp_path, build_latent(variant), 160)  # past the longest chunk


def pooled(programs, folder, inputs, sequences):
    command = [programs / "pooled_probe", folder, str(sequences)]
    return np.array(json.loads(subprocess.check_output(command, input=json.dumps(inputs).encode()))["values"])


@pytest.mark.parametrize("ranks", [False, True], ids=["embeds", "ranks"])
@pytest.mark.parametrize("device", ["emulated", "gpu"])
def test_bert_matches_the_processor(request, bare, tmp_path, device, ranks):
    programs, inputs = request.getfixturevalue(device), ["", "Tides", "The ferry left at noon. " * 2, "Fog"]
    if ranks:
        folder = save_tiny(tmp_path, "bert", AutoModelForSequenceClassification, num_labels=1)
        inputs = [("When?", text) for text in inputs[1:]]
    else:
        folder = save_tiny_embedder(tmp_path, "bert", Pooling(64, "mean"))
    expected = pooled(bare, folder, inputs, 1)
    # Alone, the short texts go through the kernels for decoding.
    for sequences in (1, 4):
        values = pooled(programs, folder, inputs, sequences)
        assert not np.array_equal(values, expected), "the probe chose the processor"
        assert_close(values.reshape(1, -1), expected.reshape(1, -1))


@pytest.mark.parametrize("device", ["emulated", "gpu"])
@pytest.mark.parametrize("family", ["gemma3", "qwen3_vl"])
def test_images(request, tmp_path, device, family):
    model = save_vision_model(family, tmp_path)
    prompt = prompt_with_tiles(family, [(48, 48)])
    answer = our_answer(request.getfixturevalue(device), tmp_path, prompt, tmp_path, "cuda")
    assert error_of(answer, model, prompt) < 0.05
