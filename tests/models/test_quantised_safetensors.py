"""FP8, AWQ, GPTQ and compressed-tensors checkpoints, against transformers on dequantised weights."""

import numpy as np
import pytest
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.lifecycle.forward import fake_quantize
from models.logits import Refused, mean_kl, our_logits, reference_logits
from models.tiny_checkpoints import build_model, edit_json, random_tokens
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

TOKENS = random_tokens(40)
# Rows of 320 end in half a group of 128, and in half a block of scales.
SIZES = {"hidden_size": 256, "intermediate_size": 320, "num_hidden_layers": 2}
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
UP = "model.layers.0.mlp.up_proj"


def linears(model):
    return {name: module for name, module in model.named_modules() if name.endswith("_proj")}


def pack(codes, bits, order=None):
    """Along the last axis, lowest bits first."""
    fields = (
        codes.numpy().astype(np.uint32).reshape(*codes.shape[:-1], -1, 32 // bits)[..., order or slice(None)]
    )
    words = np.bitwise_or.reduce(fields << np.arange(0, 32, bits, dtype=np.uint32), axis=-1)
    return torch.tensor(words.view(np.int32))


def integers(weight, config):
    """Random codes, zeros and scales for a module, and the weights that they stand for."""
    (outputs, inputs), bits = weight.shape, config["bits"]
    group_of = torch.arange(inputs) // (config["group_size"] if config["group_size"] > 0 else inputs)
    grid = (int(group_of[-1]) + 1, outputs)
    codes, zeros = torch.randint(2**bits, (inputs, outputs)), torch.randint(2**bits, grid)
    scales = ((torch.rand(grid) + 0.5) * 0.15 / 2**bits).half()
    if config["quant_method"] == "awq":
        parts = {"qweight": pack(codes, 4, AWQ_ORDER), "qzeros": pack(zeros, 4, AWQ_ORDER)}
    else:
        stored_zeros = zeros if config.get("checkpoint_format") == "gptq_v2" else (zeros - 1) % 2**bits
        parts = {
            "qweight": pack(codes.T, bits).T,
            "qzeros": pack(stored_zeros, bits),
            "g_idx": group_of.int(),
        }
    return parts | {"scales": scales}, (scales[group_of].float() * (codes - zeros[group_of])).T


def fp8(weight, config):
    block = config["weight_block_size"] or weight.shape
    grid = [-(-size // side) for size, side in zip(weight.shape, block, strict=True)]
    codes = (
        (torch.randn(grid[0] * block[0], grid[1] * block[1]) ** 3 * 4)
        .clamp(-448, 448)
        .to(torch.float8_e4m3fn)
    )
    scales = (torch.rand(grid) + 0.5) * 0.005
    whole = Fp8Dequantize(None)._dequantize_one(codes, scales)
    part = (slice(weight.shape[0]), slice(weight.shape[1]))
    if not config["weight_block_size"]:
        return {
            "weight": codes,
            "weight_scale_inv": scales.squeeze(),
            "activation_scale": torch.tensor(1.0),
        }, whole
    return {"weight": codes[part], "weight_scale_inv": scales}, whole[part]


def write_quantised(folder, config, variant="qwen2"):
    """Returns the model with the weights that the folder stands for."""
    torch.manual_seed(0)
    model = build_model(variant, **SIZES)
    model.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    for name, module in linears(model).items():
        quantise = fp8 if config["quant_method"] == "fp8" else integers
        parts, module.weight.data = quantise(tensors.pop(f"{name}.weight"), config)
        if config["quant_method"] == "gptq" and module.bias is None:
            parts["bias"] = torch.zeros(module.out_features, dtype=torch.float16)
        tensors |= {f"{name}.{part}": tensor.contiguous() for part, tensor in parts.items()}
    save_file(tensors, folder / "model.safetensors")
    edit_json(folder / "config.json", quantization_config=config)
    return model


def assert_same_model(build, folder, model):
    """The reference back end rounds nothing, so it shows a loss in the weights; the CPU rounds its inputs."""
    expected = reference_logits(model, TOKENS)
    assert mean_kl(expected, our_logits(build, folder, TOKENS, "reference")) < 1e-5
    assert mean_kl(expected, our_logits(build, folder, TOKENS)) < 1e-2


AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM", "zero_point": True}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": False}
FP8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}


@pytest.mark.parametrize(
    "config",
    [
        AWQ,
        AWQ | {"group_size": 128},
        GPTQ,
        GPTQ | {"checkpoint_format": "gptq_v2", "group_size": 32},
        GPTQ | {"bits": 8},
        GPTQ | {"group_size": -1, "desc_act": True},
        FP8,
        FP8 | {"weight_block_size": None, "activation_scheme": "static"},
    ],
)
def test_weights_run_as_stored(build, tmp_path, config):
    assert_same_model(build, tmp_path, write_quantised(tmp_path, config))


@pytest.mark.parametrize(
    "weights",
    [
        {"type": "float", "num_bits": 8, "strategy": "tensor"},
        {"type": "float", "num_bits": 8, "strategy": "channel"},
        {"type": "float", "num_bits": 8, "strategy": "block", "block_structure": [64, 128]},
        {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 128},
        {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": False},
        {"type": "int", "num_bits": 8, "strategy": "channel"},
    ],
)
def test_what_compressed_tensors_writes(build, tmp_path, weights):
    torch.manual_seed(0)
    model, expected = (build_model("llama-wide", num_hidden_layers=2) for _ in range(2))
    scheme = {"targets": ["Linear"], "weights": weights}
    apply_quantization_config(model, QuantizationConfig(config_groups={"all": scheme}, ignore=["lm_head"]))
    for name, module in linears(model).items():
        levels = 448 if weights["type"] == "float" else 2 ** (weights["num_bits"] - 1)
        module.weight_scale.data = ((torch.rand(module.weight_scale.shape) + 1) * 0.2 / levels).bfloat16()
        zeros = getattr(module, "weight_zero_point", None)
        if not weights.get("symmetric", True):
            zeros.data = torch.randint(-3, 3, zeros.shape, dtype=zeros.dtype)
        exact = fake_quantize(
            module.weight, module.weight_scale.float(), zeros, module.quantization_scheme.weights
        )
        module.weight.data = linears(expected)[name].weight.data = exact
    layout = "float-quantized" if weights["type"] == "float" else "pack-quantized"
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format=layout)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    assert f"{UP}.weight_scale" in load_file(tmp_path / "model.safetensors")
    assert_same_model(build, tmp_path, expected)


def compressed(layout, **weights):
    groups = {"group_0": {"weights": {"num_bits": 4, "type": "int"} | weights}}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": groups}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"quant_method": "bitsandbytes"}, 'quant_method is "bitsandbytes", which is not supported'),
        (AWQ | {"version": "gemv"}, 'version is "gemv"'),
        (GPTQ | {"desc_act": True}, "desc_act is true, but act-order"),
        (GPTQ | {"bits": 3}, "bits is 3"),
        (GPTQ | {"group_size": 16}, "group_size is 16"),
        (
            GPTQ | {"group_size": 64},
            r"scales has shape \[3, 256\], but the quantization_config calls for \[5, 256",
        ),
        (GPTQ | {"checkpoint_format": "marlin"}, 'checkpoint_format is "marlin"'),
        (AWQ, "has 40 inputs; quantised, it needs a multiple of 32"),
        (FP8 | {"fmt": "e5m2"}, 'fmt is "e5m2"'),
        (FP8 | {"weight_block_size": [1, 32]}, "weight_block_size"),
        (compressed("nvfp4-pack-quantized"), "nvfp4-pack-quantized"),
        (compressed("pack-quantized", actorder="group"), "act-order"),
        (compressed("pack-quantized") | {"transform_config": {"v": {"type": "hadamard"}}}, "hadamard"),
    ],
)
def test_settings_that_are_refused(build, tmp_path, config, message):
    write_quantised(tmp_path, GPTQ)
    edit_json(tmp_path / "config.json", quantization_config=config)
    with pytest.raises(Refused, match=message):
        our_logits(build, tmp_path, TOKENS)


@pytest.mark.parametrize(
    ("config", "part", "change", "message"),
    [
        (GPTQ, "g_idx", lambda indices: indices.flip(0), "g_idx puts its inputs in act-order"),
        (GPTQ, "bias", lambda bias: bias + 1, "bias has no place"),
        (GPTQ, "scales", lambda scales: scales.float(), "scales has element type F32"),
        (AWQ, "scales", lambda scales: scales / 0, "has the scale inf"),
        (AWQ, "qzeros", lambda zeros: zeros[1:], "qzeros has shape"),
        (AWQ, "qweight", lambda codes: codes.flatten(), "impossible shape"),
        (FP8, "weight", lambda codes: (codes.float() * np.nan).to(codes.dtype), "not a number"),
        (FP8, "weight_scale_inv", lambda scales: scales[:2].clone(), "weight_scale_inv has shape"),
    ],
)
def test_tensors_that_are_refused(build, tmp_path, config, part, change, message):
    write_quantised(tmp_path, config)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors[f"{UP}.{part}"] = change(tensors[f"{UP}.{part}"])
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(Refused, match=message):
        our_logits(build, tmp_path, TOKENS)
