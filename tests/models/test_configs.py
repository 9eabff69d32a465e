"""Checkpoints as people really save them: other spellings, redundant tensors, settings that we lack."""

import struct

import numpy as np
import pytest
import torch
from models.logits import Refused, mean_kl, our_logits, reference_logits
from models.tiny_checkpoints import LLAMA3, YARN, build_model, edit_json, random_tokens, write_gguf
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

TOKENS = random_tokens(80)


class Folder:
    def __init__(self, build, path, variant, **changes):
        self.build, self.path, self.weights = build, path, path / "model.safetensors"
        self.model = build_model(variant, **changes)
        self.model.save_pretrained(path)

    def logits(self, remove=(), **changes):
        """After these edits to config.json."""
        edit_json(self.path / "config.json", remove, **changes)
        return our_logits(self.build, self.path, TOKENS)

    def tensors(self):
        return {name: tensor.clone() for name, tensor in load_file(self.weights).items()}

    def save(self, tensors):
        save_file(tensors, self.weights, {"format": "pt"})

    def assert_agrees_with_transformers(self, logits):
        assert (
            mean_kl(reference_logits(AutoModelForCausalLM.from_pretrained(self.path), TOKENS), logits) < 1e-4
        )


@pytest.fixture
def folder(build, tmp_path):
    return lambda variant, **changes: Folder(build, tmp_path, variant, **changes)


@pytest.mark.parametrize(("kind", "scaling"), [("linear", {"factor": 2}), ("llama3", LLAMA3), ("yarn", YARN)])
def test_every_spelling_of_rope_scaling(folder, kind, scaling):
    llama = folder("llama")
    newest = llama.logits(rope_parameters={"rope_type": kind, "rope_theta": 250000, **scaling})
    llama.assert_agrees_with_transformers(newest)
    for key in ("type", "rope_type"):
        older = llama.logits(["rope_parameters"], rope_theta=250000, rope_scaling={key: kind, **scaling})
        assert np.array_equal(older, newest)


def test_attn_factor_is_ignored_as_in_transformers(folder):
    qwen = folder("qwen3-yarn")
    scaling = {"rope_type": "yarn", **YARN, "attn_factor": 0.5}
    logits = qwen.logits(["rope_parameters"], rope_theta=500.0, rope_scaling=scaling)
    qwen.assert_agrees_with_transformers(logits)


def test_every_tied_form_agrees(folder, build, tmp_path):
    llama = folder("llama-tied")
    tensors = llama.tensors()
    assert "lm_head.weight" not in tensors
    expected = llama.logits()
    assert np.array_equal(
        our_logits(build, write_gguf(llama.model, tmp_path / "tied.gguf"), TOKENS), expected
    )
    llama.save(tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()})
    assert np.array_equal(llama.logits(), expected)


def test_a_stored_head_that_differs_is_used_despite_the_config(folder):
    llama = folder("llama")
    llama.assert_agrees_with_transformers(llama.logits(tie_word_embeddings=True))


def test_an_untied_model_needs_its_head(folder):
    with pytest.raises(Refused, match="lacks tensor lm_head.weight"):
        folder("llama-tied").logits(tie_word_embeddings=False)


def test_a_header_of_odd_length(folder):
    llama = folder("llama")
    expected = llama.logits()
    data = llama.weights.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    assert length % 2 == 0
    llama.weights.write_bytes(
        struct.pack("<Q", length + 1) + data[8 : 8 + length] + b" " + data[8 + length :]
    )
    assert np.array_equal(llama.logits(), expected)


@pytest.mark.parametrize(
    ("variant", "prefix", "buffers"),
    [
        ("gpt2", "transformer.", ["h.0.attn.bias", "h.0.attn.masked_bias"]),
        ("llama-tied", "model.", ["layers.0.self_attn.rotary_emb.inv_freq"]),
    ],
)
def test_bare_names_and_saved_buffers(folder, variant, prefix, buffers):
    saved = folder(variant)
    expected = saved.logits()
    bare = {name.removeprefix(prefix): tensor for name, tensor in saved.tensors().items()}
    saved.save(bare | {name: torch.ones(2, 2, dtype=torch.bool) for name in buffers})
    assert np.array_equal(saved.logits(), expected)


def test_qwen_ignores_its_window_unless_asked(folder):
    qwen = folder("qwen2")
    assert np.array_equal(qwen.logits(), qwen.logits(["layer_types"], sliding_window=4, max_window_layers=0))


def test_gemma3_as_it_was_published(folder):
    gemma = folder("gemma3_text")
    expected = gemma.logits()
    older = gemma.logits(
        ["rope_parameters", "layer_types", "tie_word_embeddings", "hidden_activation"],
        rope_theta=5000.0,
        rope_local_base_freq=50.0,
        rope_scaling={"rope_type": "linear", "factor": 8.0},
        hidden_act="gelu",
    )
    gemma.assert_agrees_with_transformers(older)
    assert np.array_equal(older, expected)


@pytest.mark.parametrize(
    ("variant", "keys"),
    [
        ("gemma2", ["attn_logit_softcapping", "final_logit_softcapping", "query_pre_attn_scalar"]),
        ("gemma3_text", ["rope_parameters", "sliding_window"]),
        ("smollm3", ["rope_parameters", "no_rope_layers", "tie_word_embeddings"]),
        ("granite", ["attention_multiplier", "logits_scaling"]),
    ],
)
def test_what_a_config_leaves_out_has_its_default(folder, variant, keys):
    saved = folder(variant)
    saved.assert_agrees_with_transformers(saved.logits(keys))


@pytest.mark.parametrize("count", [64, 65])
def test_longrope_takes_its_long_factors_in_a_context_beyond_the_original(build, tmp_path, count):
    model = build_model("phi3-longrope")
    model.save_pretrained(tmp_path)
    tokens = TOKENS[:count]
    logits = our_logits(build, tmp_path, tokens)
    assert mean_kl(reference_logits(model, tokens), logits) < 1e-4
    assert np.array_equal(our_logits(build, tmp_path, tokens, chunk=1), logits)


def test_widths_that_are_not_round(folder):
    llama = folder("llama", hidden_size=52, intermediate_size=77, head_dim=10)
    llama.assert_agrees_with_transformers(llama.logits())


@pytest.mark.parametrize(
    ("variant", "changes", "cause"),
    [
        ("llama", {"model_type": "mamba"}, 'model_type is "mamba"'),
        ("llama", {"rope_scaling": {"type": "invented", "factor": 2}}, 'rope_scaling.type is "invented"'),
        ("llama", {"rope_scaling": {"type": "linear"}}, "factor is missing"),
        ("llama", {"rope_scaling": {"factor": 2}}, "rope_scaling.factor is 2"),
        (
            "llama",
            {"rope_scaling": {"mrope_section": [2, 3, 3]}},
            "mrope_section is a list, an unknown setting",
        ),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"hidden_act": "mish"}, 'hidden_act is "mish"'),
        ("llama", {"hidden_size": 2**40}, "hidden_size is 1099511627776"),
        ("llama", {"vocab_size": 10**30}, "vocab_size"),
        ("llama", {"num_hidden_layers": "3"}, "num_hidden_layers"),
        ("llama", {"head_dim": 15}, "odd width 15"),
        ("llama", {"mlp_bias": True}, "lacks tensor model.layers.0.mlp.gate_proj.bias"),
        ("llama-biases", {"mlp_bias": False}, "tensor model.layers.0.mlp.down_proj.bias has no place"),
        ("mistral", {"sliding_window": 0}, "sliding_window is 0"),
        ("qwen3-layer_types", {"layer_types": ["full_attention"]}, "layer_types"),
        ("qwen3-layer_types", {"layer_types": ["linear_attention"] * 3}, "layer_types"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("opt", {"do_layer_norm_before": False}, "do_layer_norm_before"),
        ("opt", {"word_embed_proj_dim": 32}, "word_embed_proj_dim"),
        ("phi3-longrope", {"rope_scaling": {"long_factor": [1, 2]}}, "long_factor .* 6 positive numbers"),
        ("smollm3", {"no_rope_layers": [1]}, "no_rope_layers"),
        ("gpt2", {"n_head": 3}, "n_head is 3"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
    ],
)
def test_refusals_name_their_cause(folder, variant, changes, cause):
    with pytest.raises(Refused, match=cause):
        folder(variant).logits(**changes)
