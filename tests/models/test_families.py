"""Every family and variant, from both formats, against transformers."""

import gguf
import numpy as np
import pytest
import torch
from models.logits import mean_kl, our_logits, reference_logits
from models.tiny_checkpoints import GGUF_VARIANTS, VARIANTS, build_model, random_tokens, write_gguf
from transformers import AutoModelForCausalLM, AutoTokenizer

MAX_KL = 1e-4
TOKENS = random_tokens(150)
TEXT = (
    "The lighthouse keeper counted 217 steps every evening. «Où est la clé ?», asked his niece, who had\n"
    "come from Nantes to study the tides.\n\n"
    "def period(length, g=9.81):\n    return 2 * pi * sqrt(length / g)\n"
    "By morning the fog had lifted, and the ferry, three hours late, was finally tied up at the pier."
)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_folder(build, tmp_path, variant, backend):
    model = build_model(variant)
    model.save_pretrained(tmp_path)
    assert mean_kl(reference_logits(model, TOKENS), our_logits(build, tmp_path, TOKENS, backend)) < MAX_KL


@pytest.mark.parametrize("variant", GGUF_VARIANTS)
def test_gguf(build, tmp_path, variant):
    model = build_model(variant)
    path = write_gguf(model, tmp_path / "tiny.gguf")
    assert mean_kl(reference_logits(model, TOKENS), our_logits(build, path, TOKENS)) < MAX_KL


@pytest.mark.parametrize(
    ("variant", "mistake"),
    [
        ("llama", {"rms_norm_eps": 1e-5}),
        ("llama-linear", VARIANTS["llama-yarn"]),
        ("llama-llama3", {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}),
        ("mistral-window", {"sliding_window": 12}),
        ("qwen2-window", {"max_window_layers": 2}),
        ("gemma2", {"attn_logit_softcapping": 2.0}),
        ("gemma2", {"final_logit_softcapping": 4.0}),
        ("gemma3_text", {"sliding_window": 10}),
        ("gemma3_text", {"query_pre_attn_scalar": 16}),
        ("granite", {"attention_multiplier": 0.25}),
        ("granite", {"residual_multiplier": 0.5}),
        ("smollm3", {"no_rope_layer_interval": 5}),
        ("gpt2", {"layer_norm_epsilon": 1e-5}),
    ],
)
def test_a_small_mistake_would_show(variant, mistake):
    right, wrong = build_model(variant), build_model(variant, **mistake)
    assert mean_kl(reference_logits(right, TOKENS), reference_logits(wrong, TOKENS)) > 10 * MAX_KL


@pytest.mark.parametrize("variant", ["llama", "gpt2"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sharded_16_bit_folder(build, tmp_path, variant, dtype):
    model = build_model(variant)
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
    model.save_pretrained(tmp_path, max_shard_size="60KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert mean_kl(reference_logits(model.float(), TOKENS), our_logits(build, tmp_path, TOKENS)) < MAX_KL


def test_split_gguf(build, tmp_path):
    model = build_model("llama-llama3")
    first = write_gguf(model, tmp_path / "tiny.gguf", split_max_tensors=9, small_first_shard=True)
    assert len(list(tmp_path.glob("*.gguf"))) > 2
    assert mean_kl(reference_logits(model, TOKENS), our_logits(build, first, TOKENS)) < MAX_KL


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q5_0", "Q4_0"])
def test_gguf_runs_as_stored(build, tmp_path, kind):
    """The reference back end does not round activations, so only the file's own rounding is left."""
    kind = gguf.GGMLQuantizationType[kind]
    model = build_model("llama")
    path = write_gguf(model, tmp_path / "tiny.gguf", kind)
    for matrix in (parameter for parameter in model.parameters() if parameter.ndim == 2):
        matrix.data = torch.tensor(gguf.dequantize(gguf.quantize(matrix.detach().numpy(), kind), kind))
    assert mean_kl(reference_logits(model, TOKENS), our_logits(build, path, TOKENS, "reference")) < MAX_KL


# Where a block's scales lie, and values that keep its numbers small.
BLOCK_SCALES = {
    "Q4_1": (0, np.float16([0.01, -0.075])),
    "Q5_1": (0, np.float16([0.005, -0.075])),
    "Q2_K": (80, np.float16([4e-3, 6e-3])),
    "Q3_K": (108, np.float16([1e-3])),
    "Q5_K": (0, np.float16([1e-4, 1.5e-3])),
    "IQ4_NL": (0, np.float16([6e-4])),
    "IQ4_XS": (0, np.float16([4e-5])),
    "MXFP4": (0, np.uint8([121])),
}


def store_random_blocks(model, ending, kind):
    """Gives the parameters whose names have `ending` the numbers of random blocks, and returns the blocks."""
    random, kind, blocks = np.random.default_rng(0), gguf.GGMLQuantizationType[kind], {}
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    for name, parameter in model.named_parameters():
        if name.endswith(ending):
            stored = random.integers(256, size=(parameter.numel() // block_size, block_bytes), dtype=np.uint8)
            at, scales = BLOCK_SCALES[kind.name]
            stored[:, at : at + scales.nbytes] = scales.view(np.uint8)
            blocks[name] = kind, stored.reshape(len(parameter), -1)
            parameter.data = torch.tensor(gguf.dequantize(blocks[name][1], kind))
    return blocks


@pytest.mark.parametrize("kind", BLOCK_SCALES)
def test_types_that_we_only_read(build, tmp_path, kind):
    model = build_model("llama-wide")
    blocks = store_random_blocks(model, ("v_proj.weight", "up_proj.weight", "gate_proj.weight"), kind)
    path = write_gguf(model, tmp_path / "blocks.gguf", blocks=blocks)
    assert mean_kl(reference_logits(model, TOKENS), our_logits(build, path, TOKENS)) < 1e-3


@pytest.mark.parametrize(("variant", "changes"), [("llama-wide", {}), ("gpt2", {"n_embd": 256})])
def test_quantising_on_load_loses_less_with_more_bits(build, tmp_path, variant, changes):
    model = build_model(variant, **changes)
    model.save_pretrained(tmp_path)
    expected = reference_logits(model, TOKENS)
    quants = ["f16", "BF16", "q8_0", "Q6_K", "Q5_0", "Q4_K_M", "Q4_K", "Q4_0"]
    if variant == "gpt2":
        quants.remove("Q4_K")  # which differs from Q4_K_M in one matrix here, by less than chance does
    losses = [mean_kl(expected, our_logits(build, tmp_path, TOKENS, quant=quant)) for quant in quants]
    assert losses == sorted(set(losses))
    assert losses[0] < MAX_KL and losses[-1] < 0.25


@pytest.mark.parametrize("repository", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_real_model(build, hub_folder, tmp_path, repository):
    folder = hub_folder(repository)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = AutoTokenizer.from_pretrained(folder).encode(TEXT)
    expected = reference_logits(model, tokens)
    path = write_gguf(model, tmp_path / "real.gguf")
    losses = [mean_kl(expected, our_logits(build, source, tokens)) for source in (folder, path)]
    path.unlink()
    print(f"{repository}: mean KL over {len(tokens)} tokens, from safetensors and GGUF: {losses}")
    assert max(losses) < MAX_KL
