"""Tiny random checkpoints that read images, and their answers from vision_probe and from transformers."""

import copy
import subprocess
from dataclasses import dataclass

import numpy as np
import torch
from models.logits import Refused
from models.tiny_checkpoints import GEMMA3, LLAMA_SIZES, VOCABULARY, random_tokens, randomise
from transformers import (
    AutoConfig,
    AutoModelForImageTextToText,
    Gemma3ImageProcessor,
    Idefics3ImageProcessor,
    Qwen2VLImageProcessor,
    SmolVLMImageProcessor,
)

IMAGE_TOKEN = VOCABULARY - 1
COLOURS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.25, 0.2]}
TEXT = LLAMA_SIZES | {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
# Heads of 24 are no size of the CUDA kernels, like SigLIP's of 72.
SIGLIP = {
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "image_size": 48,
    "patch_size": 4,
    "layer_norm_eps": 0.02,
}
IDEFICS3 = {
    "text_config": TEXT | {"model_type": "llama"},
    "vision_config": SIGLIP,
    "scale_factor": 3,
    "image_token_id": IMAGE_TOKEN,
}
CONFIGS = {
    "idefics3": IDEFICS3,
    "smolvlm": IDEFICS3 | {"tie_word_embeddings": True},
    # The window of 9 is shorter than an image's 16 tokens.
    "gemma3": {
        "text_config": TEXT | GEMMA3,
        "vision_config": SIGLIP | {"vision_use_head": False},
        "mm_tokens_per_image": 16,
        "image_token_index": IMAGE_TOKEN,
    },
    "qwen3_vl": {
        "text_config": TEXT
        | {
            "head_dim": 32,
            "rope_parameters": {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [7, 5, 4]},
        },
        "vision_config": {
            "hidden_size": 96,
            "intermediate_size": 160,
            "depth": 3,
            "num_heads": 4,
            "patch_size": 4,
            "out_hidden_size": 64,
            "num_position_embeddings": 49,
            "deepstack_visual_indexes": [0, 1],
        },
        "image_token_id": IMAGE_TOKEN,
    },
}


def family_of(model):
    """Of its encoder."""
    return "qwen3_vl" if model.config.model_type.startswith("qwen3") else model.config.model_type


def image_processor(family):
    if family == "qwen3_vl":
        return Qwen2VLImageProcessor(
            patch_size=4, size={"shortest_edge": 256, "longest_edge": 12800}, **COLOURS
        )
    if family == "gemma3":
        return Gemma3ImageProcessor(size={"height": 48, "width": 48}, **COLOURS)
    kind = Idefics3ImageProcessor if family == "idefics3" else SmolVLMImageProcessor
    return kind(size={"longest_edge": 96}, max_image_size={"longest_edge": 48}, **COLOURS)


def build_vision_model(family, **changes):
    config = AutoConfig.for_model(family, **copy.deepcopy(CONFIGS[family] | changes))
    model = randomise(AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval())
    for name, parameter in model.named_parameters():
        if parameter.ndim > 2:
            parameter.data = (parameter - 1) / 4  # filters, which `randomise` took for a norm's weights
        elif "norm" in name and name.endswith(".weight") and "vision_tower" in name:
            parameter.data += 1  # Gemma adds one to its own norms, but not to SigLIP's
    return model


def save_vision_model(family, folder, **options):
    model = build_vision_model(family)
    model.save_pretrained(folder, **options)
    image_processor(family).save_pretrained(folder)
    return model


@dataclass
class Prompt:
    tokens: list
    tiles: list  # of a position and [height, width, 3] bytes


def prompt_with_tiles(family, sizes=None):
    """Text and noise in turns. A size is (height, width)."""
    sizes = sizes or ([(40, 72), (112, 88)] if family == "qwen3_vl" else [(48, 48)] * 3)
    side = 8 if family == "qwen3_vl" else 12
    words = [token % IMAGE_TOKEN for token in random_tokens(7 * len(sizes) + 5)]
    prompt = Prompt(words[:5], [])
    for index, size in enumerate(sizes):
        pixels = np.random.default_rng(index).integers(256, size=(*size, 3), dtype=np.uint8)
        prompt.tiles.append((len(prompt.tokens), pixels))
        prompt.tokens += [IMAGE_TOKEN] * (size[0] * size[1] // side**2) + words[5 + 7 * index :][:7]
    return prompt


def our_answer(build, model, prompt, scratch, backend="cpu", quant="", rows=64):
    """[steps, 100] of the likeliest tokens, and of their log-probabilities."""
    lines = [len(prompt.tokens), *prompt.tokens]
    for position, pixels in prompt.tiles:
        path = scratch / f"{position}.rgb"
        path.write_bytes(pixels.tobytes())
        lines.append(f"{position} {pixels.shape[1]} {pixels.shape[0]} {path}")
    command = [build / "vision_probe", model, backend, quant, str(rows)]
    result = subprocess.run(command, input="\n".join(map(str, lines)), capture_output=True, text=True)
    if result.returncode == 1 and result.stderr.count("\n") == 1:
        raise Refused(result.stderr)
    assert result.returncode == 0, result.stderr
    numbers = np.array([line.split() for line in result.stdout.splitlines()], float)
    return numbers[:, ::2].astype(int), numbers[:, 1::2]


def error_of(answer, model, prompt):
    """The largest difference from transformers' log-probabilities, as it continues with the same tokens."""
    likeliest, logprobs = answer
    family = family_of(model)
    tokens = torch.tensor([prompt.tokens + likeliest[:-1, 0].tolist()])
    inputs = {}
    if prompt.tiles:
        pixels = [pixels for _, pixels in prompt.tiles]
        whole = {"do_image_splitting": False, "max_image_size": {"longest_edge": len(pixels[0])}}
        options = whole if family in ("idefics3", "smolvlm") else {}
        inputs = dict(image_processor(family)([pixels], do_resize=False, return_tensors="pt", **options))
        inputs.pop("num_crops", None)
        kinds = {"gemma3": "token_type_ids", "qwen3_vl": "mm_token_type_ids"}
        if family in kinds:
            inputs[kinds[family]] = (tokens == IMAGE_TOKEN).long()
    with torch.no_grad():
        expected = model(tokens, **inputs, use_cache=False).logits[0, -len(likeliest) :].log_softmax(-1)
    return np.abs(np.take_along_axis(expected.numpy(), likeliest, 1) - logprobs).max()
