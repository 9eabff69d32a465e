"""Hybrids and mixtures as Ollama's own converter lays them out, against transformers."""

import numpy as np
import pytest
from models.logits import Refused, mean_kl, our_logits, reference_logits
from models.tiny_checkpoints import random_tokens
from models.tiny_hybrids import GGUF_VARIANTS, RECURS, build_hybrid, build_hybrid_reader, write_hybrid_gguf
from models.tiny_mixtures import build_mixture, save_reader_with_experts, write_mixture_gguf
from models.tiny_vision import error_of, our_answer, prompt_with_tiles
from models.vision_gguf import MARKERS, add_sizes, add_vocabulary, language_model_of, ollama_tensors

MAX_KL = 1e-4
TOLERANCE = 0.01  # of a log-probability
TOKENS = random_tokens(60)


def set_fields(writer, changes):
    """None removes a field."""
    adders = {bool: writer.add_bool, int: writer.add_uint32, list: writer.add_array}
    for key, value in changes.items():
        writer.kv_data[0].pop(f"{writer.arch}.{key}", None)
        if value is not None:
            adders[type(value)](f"{writer.arch}.{key}", value)


def add_tower(writer, model):
    add_vocabulary(writer, MARKERS["qwen3_vl"])
    add_sizes(writer, model, f"{writer.arch}.vision.")
    taps = list(getattr(model.config.vision_config, "deepstack_visual_indexes", []))
    set_fields(writer, {"vision.deepstack_visual_indexes": taps or None, "vision.shortest_edge": 256})
    for name, values in ollama_tensors(model):
        writer.add_tensor(name, np.ascontiguousarray(values))


def write_hybrid(model, path, changes=()):
    config = model.config.get_text_config()

    def edit(writer, tensors):
        heads = [0 if kind == RECURS else config.num_key_value_heads for kind in config.layer_types]
        fields = {"block_count": len(heads), "attention.head_count_kv": heads}
        fields |= dict.fromkeys(["nextn_predict_layers", "attention.recurrent_layers", "vocab_size"])
        if writer.arch != "qwen35":
            fields |= {"norm_top_k_prob": True, "feed_forward_length": 0}
        if writer.arch != "qwen3next":
            sections = ["mrope_sections", "rope.mrope_section", "rope.dimension_sections"]
            fields |= dict.fromkeys(sections, config.rope_parameters["mrope_section"])
            fields |= {"ssm.v_head_reordered": True, "rope.mrope_interleaved": True}
            fields |= {f"{name}_token_id": 5 for name in ["image", "vision_start", "vision_end"]}
        set_fields(writer, fields | dict(changes))
        for name in list(tensors):
            own = name.replace(f"blk.{len(heads)}.", "mtp.layers.0.").replace("ssm_dt.bias", "ssm_dt")
            tensors[own] = tensors.pop(name)
        if config is not model.config:
            add_tower(writer, model)

    return write_hybrid_gguf(model, path, edit=edit)


def write_gpt_oss(model, path, renames=()):
    def edit(writer):
        set_fields(
            writer, dict.fromkeys(["rope.scaling.type", "expert_feed_forward_length", "feed_forward_length"])
        )
        writer.kv_data[0] = {
            key.replace("gpt-oss", "gptoss"): value for key, value in writer.kv_data[0].items()
        }
        writer.kv_data[0]["general.architecture"].value = "gptoss"
        own = {"attn_output": "attn_out", "sinks.weight": "sinks", "post_attention_norm": "ffn_norm"}
        for old, new in (own | dict(renames)).items():
            writer.tensors[0] = {name.replace(old, new): tensor for name, tensor in writer.tensors[0].items()}

    return write_mixture_gguf(model, path, edit=edit)


def assert_reads_images(build, path, model):
    prompt = prompt_with_tiles("qwen3_vl", [(40, 72)])
    assert error_of(our_answer(build, path, prompt, path.parent), model, prompt) < TOLERANCE


@pytest.mark.parametrize("variant", GGUF_VARIANTS)
def test_hybrids(build, tmp_path, variant):
    model = build_hybrid(variant)
    ours = our_logits(build, write_hybrid(model, tmp_path / "blob"), TOKENS)
    assert mean_kl(reference_logits(model, TOKENS), ours) < MAX_KL


def test_qwen3_5_with_its_encoder(build, tmp_path):
    model = build_hybrid_reader("qwen3_5")
    assert_reads_images(build, write_hybrid(model, tmp_path / "blob"), model)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ssm.v_head_reordered", False),
        ("rope.mrope_interleaved", False),
        ("norm_top_k_prob", False),
        ("attention.head_count_kv", [0, 2, 1]),
    ],
)
def test_a_hybrid_that_computes_otherwise_is_refused(build, tmp_path, key, value):
    path = write_hybrid(build_hybrid("qwen3_5_moe_text"), tmp_path / "blob", {key: value})
    with pytest.raises(Refused, match=f"qwen35moe.{key} is"):
        our_logits(build, path, [1])


def test_qwen3_next_under_the_name_of_qwen3_5_is_refused(build, tmp_path):
    absent = ["mrope_sections", "rope.mrope_section", "rope.dimension_sections", "ssm.v_head_reordered"]
    path = write_hybrid(build_hybrid("qwen3_5_moe_text"), tmp_path / "blob", dict.fromkeys(absent))
    with pytest.raises(Refused, match="dimension_sections is missing"):
        our_logits(build, path, [1])


def test_qwen3_vl_with_experts(build, tmp_path):
    model = save_reader_with_experts(tmp_path / "folder")

    def edit(writer):
        sections = model.config.text_config.rope_parameters["mrope_section"]
        set_fields(writer, {"rope.mrope_section": sections, "norm_top_k_prob": True})
        add_tower(writer, model)

    assert_reads_images(
        build, write_mixture_gguf(language_model_of(model), tmp_path / "blob", edit=edit), model
    )


def test_gpt_oss(build, tmp_path):
    model = build_mixture("gpt_oss")
    ours = our_logits(build, write_gpt_oss(model, tmp_path / "blob"), TOKENS)
    assert mean_kl(reference_logits(model, TOKENS), ours) < MAX_KL


@pytest.mark.parametrize(("apart", "joined"), [("attn_q.", "attn_qkv."), ("ffn_up_exps", "ffn_gate_up_exps")])
def test_gpt_oss_with_joined_tensors_is_refused(build, tmp_path, apart, joined):
    with pytest.raises(Refused, match=f"{joined}.* first layout of gptoss"):
        our_logits(build, write_gpt_oss(build_mixture("gpt_oss"), tmp_path / "blob", {apart: joined}), [1])
