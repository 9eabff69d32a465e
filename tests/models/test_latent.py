"""DeepSeek-V3, DeepSeek-V4 and GLM, from both formats, against transformers."""

import functools
import json
import re
import shutil

import gguf
import numpy as np
import pytest
import torch
from models.logits import Refused, mean_kl, our_logits, reference_logits
from models.test_quantised_safetensors import fp8
from models.tiny_checkpoints import edit_json, random_tokens, rope
from models.tiny_latent import (
    GGUF_VARIANTS,
    VARIANTS,
    YARN,
    build_model,
    gguf_contents,
    logits_with_a_16_bit_cache,
    write_gguf,
)
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

MAX_KL = 1e-6
TOKENS = random_tokens(270)  # two of the longest chunks, and many more short ones than are chosen
FAMILIES = ["deepseek_v3", "deepseek_v4", "glm5_next"]
FP8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [48, 64]}

model_of = functools.cache(build_model)


@functools.cache
def expected(model, seed=0, length=None):
    return logits_with_a_16_bit_cache(model, random_tokens(length or len(TOKENS), seed))


def assert_agrees(build, path, model, backend="cpu", length=None):
    """At every position of one prompt among a few.

    Rounding still tips a tie in about one prompt of ten, on any processor. A mistake would show in all.
    """
    errors = []
    for seed in range(5):
        ours = our_logits(build, path, random_tokens(length or len(TOKENS), seed), backend)
        errors.append(mean_kl(expected(model, seed, length), ours))
        if errors[-1] < MAX_KL:
            return
    pytest.fail(f"KL of {errors}")


def save(variant, folder, **options):
    model_of(variant).save_pretrained(folder, **options)
    return folder


def edit_tensors(folder, edit):
    save_file(edit(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"})


def edit_settings(folder, remove=(), **changes):
    """Those of the language model."""
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    text.update(changes)
    for key in remove:
        del text[key]
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_folder(build, tmp_path, variant, backend):
    save(variant, tmp_path, save_original_format=backend == "cpu")
    assert_agrees(build, tmp_path, model_of(variant), backend)


@pytest.mark.parametrize("family", FAMILIES)
def test_most_positions_agree_with_an_unrounded_cache(build, tmp_path, family):
    theirs, ours = (
        reference_logits(model_of(family), TOKENS),
        our_logits(build, save(family, tmp_path), TOKENS),
    )
    assert np.median([mean_kl(*both) for both in zip(theirs, ours, strict=True)]) < 1e-4


@pytest.mark.parametrize(
    ("variant", "splits_heads"), [*((variant, True) for variant in GGUF_VARIANTS), ("deepseek_v3", False)]
)
def test_gguf(build, tmp_path, variant, splits_heads):
    path = write_gguf(tmp_path / "tiny.gguf", *gguf_contents(model_of(variant), splits_heads))
    assert_agrees(build, path, model_of(variant))


@pytest.mark.parametrize("quant", ["", "Q4_0"])
@pytest.mark.parametrize("variant", [*FAMILIES, "deepseek_v4-odd", "glm5_next-sharing"])
def test_chunks_change_no_bit(build, tmp_path, variant, quant):
    whole = our_logits(build, save(variant, tmp_path), TOKENS, quant=quant, chunk=len(TOKENS))
    for chunk in (1, 37):
        assert np.array_equal(whole, our_logits(build, tmp_path, TOKENS, quant=quant, chunk=chunk))


@pytest.mark.parametrize(
    ("variant", "mistake"),
    [
        ("deepseek_v3", rope("yarn", **YARN, mscale=1.0, mscale_all_dim=1.0)),
        ("deepseek_v3", {"topk_group": 3}),
        ("deepseek_v4", {"sliding_window": 10}),
        ("deepseek_v4", {"index_topk": 13}),
        ("deepseek_v4", {"hc_sinkhorn_iters": 2}),
        ("deepseek_v4", {"hc_eps": 1e-6}),
        ("deepseek_v4", {"swiglu_limit": 2.0}),
        ("glm5_next", {"index_topk": 52}),
        ("glm5_next", {"linear_lower_bound": -4.0}),
    ],
)
def test_a_small_mistake_would_show(variant, mistake):
    wrong = logits_with_a_16_bit_cache(build_model(variant, **mistake), TOKENS[:70])
    assert mean_kl(expected(model_of(variant))[:70], wrong) > 10 * MAX_KL


def check_quantised_folder(build, folder, quantise, config):
    """`quantise` gives a tensor's stored parts and the numbers that they stand for, or None to leave it."""
    torch.manual_seed(0)
    floats = load_file(folder / "model.safetensors")
    stored = dict(floats)
    for name, tensor in floats.items():
        if quantised := quantise(name, tensor):
            parts, floats[name] = quantised
            stored |= {name.replace("weight", part): value.contiguous() for part, value in parts.items()}
    edit_tensors(
        folder,
        lambda _: {
            name: tensor.float().contiguous() if tensor.is_floating_point() else tensor
            for name, tensor in floats.items()
        },
    )
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")

    edit_tensors(folder, lambda _: stored)
    edit_json(folder / "config.json", quantization_config=config)
    assert_agrees(build, folder, model, "reference", 60)


def test_deepseek_v3_as_published(build, tmp_path):
    save("deepseek_v3", tmp_path)
    scaling = {"type": "yarn", **YARN, "mscale": 1.0, "mscale_all_dim": 1.0, "beta_fast": 32, "beta_slow": 1}
    edit_settings(
        tmp_path,
        ["rope_parameters", "rope_interleave", "head_dim"],
        rope_theta=500,
        rope_scaling=scaling,
        scoring_func="sigmoid",
        topk_method="noaux_tc",
    )
    further = {f"model.layers.3.{part}.weight": torch.ones(64) for part in ("enorm", "input_layernorm")}
    edit_tensors(tmp_path, lambda tensors: tensors | further)
    check_quantised_folder(build, tmp_path, lambda name, tensor: "_proj" in name and fp8(tensor, FP8), FP8)


def test_deepseek_v4_as_published(build, tmp_path):
    def deepseeks_name(name):
        name = name.removeprefix("model.").replace("embed_tokens", "embed").replace("hc_head.hc_", "hc_head_")
        return name.replace(".attn.norm.", ".attn.kv_norm.")

    def quantise(name, tensor):
        outputs, inputs = tensor.shape[0], tensor.shape[-1]
        if ".experts." in name:
            codes, grid = torch.randint(-128, 128, (outputs, inputs // 2)).char(), (outputs, inputs // 32)
        elif re.search(r"\.(wq_a|wq_b|attn\.wkv|wo_a|wo_b|w1|w2|w3)\.", name):
            codes, grid = (tensor * 32).to(torch.float8_e4m3fn), (outputs // 64, inputs // 64)
        else:
            return None
        scales = torch.randint(121, 123, grid, dtype=torch.uint8).view(torch.float8_e8m0fnu)
        return {"weight": codes, "scale": scales}, Fp8Dequantize(None)._dequantize_one(
            codes, scales, torch.float32
        )

    save("deepseek_v4", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(VARIANTS["deepseek_v4"] | {"model_type": "deepseek_v4"}))
    further = {"mtp.0.norm.weight": torch.ones(64)}
    edit_tensors(
        tmp_path, lambda tensors: {deepseeks_name(name): tensors[name] for name in tensors} | further
    )
    config = FP8 | {"weight_block_size": [64, 64], "scale_fmt": "ue8m0"}
    check_quantised_folder(build, tmp_path, quantise, config)


@pytest.mark.parametrize("sharing", [{"index_topk_pattern": "FFSF"}, {"index_topk_freq": 2}])
def test_glm_with_its_older_settings(build, tmp_path, sharing):
    save("glm5_next-sharing", tmp_path)
    linear = {"head_dim": 16, "num_heads": 4, "gate_lower_bound": None, "safe_gate": False}
    newer = ["linear_head_dim", "linear_num_heads", "linear_lower_bound", "indexer_types"]
    edit_settings(tmp_path, newer, linear_attn_config=linear, **sharing)
    assert_agrees(build, tmp_path, model_of("glm5_next-sharing"))


@pytest.mark.parametrize(("family", "part"), [("deepseek_v3", "attn_kv_b"), ("deepseek_v4", "_ape")])
def test_quantised_tensors_that_are_needed_as_floats(build, tmp_path, family, part):
    architecture, fields, tensors = gguf_contents(model_of(family), splits_heads=False)
    kind = gguf.GGMLQuantizationType.Q4_0
    blocks = {name: gguf.quants.quantize(tensors[name], kind) for name in tensors if part in name}
    assert blocks
    logits = []
    for store in (lambda data: (kind, data), lambda data: gguf.quants.dequantize(data, kind)):
        changed = tensors | {name: store(data) for name, data in blocks.items()}
        path = write_gguf(tmp_path / "tiny.gguf", architecture, fields, changed)
        logits.append(our_logits(build, path, TOKENS[:40], "reference"))
    assert np.array_equal(*logits)


def test_a_ggufs_layer_for_further_tokens_is_ignored(build, tmp_path):
    architecture, fields, tensors = gguf_contents(model_of("glm5_next"))
    fields |= {"block_count": 5, "nextn_predict_layers": 1, "attention.head_count_kv": [0, 1, 0, 1, 1]}
    tensors |= {f"blk.4.{part}.weight": np.ones(64, np.float32) for part in ("attn_norm", "nextn.eh_proj")}
    path = write_gguf(tmp_path / "tiny.gguf", architecture, fields, tensors)
    assert_agrees(build, path, model_of("glm5_next"))


def test_unsloths_glm(build, tmp_path):
    _, fields, tensors = gguf_contents(model_of("glm5_next"))
    fields |= dict.fromkeys(["attention.indexer.kpool_select_tail", "attention.indexer.types"])
    fields["expert_shared_feed_forward_length"] = fields["expert_feed_forward_length"]
    assert_agrees(
        build, write_gguf(tmp_path / "tiny.gguf", "glm5next", fields, tensors), model_of("glm5_next")
    )


@pytest.mark.parametrize(("layers", "implied", "other"), [(61, (8, 4), (1, 1)), (2, (1, 1), (8, 4))])
def test_groups_that_a_gguf_does_not_state(build, tmp_path, layers, implied, other):
    sizes = {"num_hidden_layers": layers, "first_k_dense_replace": layers - 1, "moe_intermediate_size": 32}
    model = build_model("deepseek_v3", **sizes, n_routed_experts=256, num_experts_per_tok=8)
    architecture, fields, tensors = gguf_contents(model)

    def logits(groups, chosen):
        stated = fields | {"expert_group_count": groups, "expert_group_used_count": chosen}
        return our_logits(
            build, write_gguf(tmp_path / "tiny.gguf", architecture, stated, tensors), TOKENS[:8]
        )

    right = logits(*implied)
    assert np.array_equal(right, logits(None, None))
    assert np.array_equal(right, logits(0, 0))
    assert not np.array_equal(right, logits(*other))


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("deepseek_v3", {"scoring_func": "softmax"}, "scoring_func"),
        ("deepseek_v3", {"n_group": 3}, "does not divide the 8 experts"),
        ("deepseek_v3", {"topk_group": 1}, "topk_group is 1, but must be from 2 to 4"),
        ("deepseek_v3", {"v_head_dim": 16, "qk_nope_head_dim": 40}, "v_head_dim .* multiple of 32"),
        ("deepseek_v3", {"kv_lora_rank": 32}, "kv_b_proj.weight has shape"),
        ("deepseek_v4", {"layer_types": None, "compress_ratios": [0, 4, 8, 4]}, "0, 4 or 128"),
        ("deepseek_v4", {"layer_types": ["full_attention"] * 4}, 'may not hold "full_attention"'),
        ("deepseek_v4", {"o_groups": 3}, "does not divide the 4 heads"),
        ("deepseek_v4", {"index_head_dim": 8}, "index_head_dim is 8, but must be from 16"),
        ("deepseek_v4", {"hc_mult": 9}, "hc_mult"),
        ("glm5_next", {"index_topk": 50}, "multiple of 4"),
        ("glm5_next", {"index_kpool_always_select_tail": False}, "always_select_tail"),
        ("glm5_next", {"indexer_types": ["shared"] * 4}, "layer 1 shares the indexer of an earlier layer"),
    ],
)
def test_settings_that_are_refused(build, tmp_path, family, settings, message):
    edit_settings(save(family, tmp_path), **settings)
    with pytest.raises(Refused, match=message):
        our_logits(build, tmp_path, [1])


@pytest.mark.parametrize(
    ("experts", "message"),
    [([0, 1, 8], "token 7 to expert 8, but there are 8"), ([-1, 1, 2], "expert -1"), ([5, 1, 5], "5 twice")],
)
def test_a_bad_table_of_experts_is_refused(build, tmp_path, experts, message):
    architecture, fields, tensors = gguf_contents(model_of("deepseek_v4"))
    table = tensors["blk.0.ffn_gate_tid2eid.weight"] = tensors["blk.0.ffn_gate_tid2eid.weight"].copy()
    table[7] = experts
    with pytest.raises(Refused, match=message):
        our_logits(build, write_gguf(tmp_path / "tiny.gguf", architecture, fields, tensors), [1])


def test_a_gguf_of_deepseek_v2_is_refused(build, tmp_path):
    architecture, fields, tensors = gguf_contents(model_of("deepseek_v3"))
    path = write_gguf(tmp_path / "tiny.gguf", architecture, fields | {"expert_gating_func": None}, tensors)
    with pytest.raises(Refused, match='expert_gating_func is "softmax"'):
        our_logits(build, path, [1])


# Its products round their inputs, so near ties may fall either way. The third step is replayed from a graph.
@pytest.mark.parametrize(
    ("family", "changes"),
    [("deepseek_v3", {}), ("deepseek_v4", {"index_topk": 1}), ("glm5_next", {"index_topk": 4})],
)
def test_on_the_emulated_gpu(build, tmp_path, family, changes):
    shutil.copy(build / "logits_probe", tmp_path)
    shutil.copy(build / "libturing_emulated_module.so", tmp_path / "libturing_cuda.so")
    model = build_model(family, **changes)
    model.save_pretrained(tmp_path / "model")
    ours = our_logits(tmp_path, tmp_path / "model", TOKENS[:15], "cuda", chunk=5)
    errors = [mean_kl(*both) for both in zip(reference_logits(model, TOKENS[:15]), ours, strict=True)]
    assert np.median(errors[10:]) < 1e-4
