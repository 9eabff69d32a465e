"""Every family that reads images, from a tile's pixels to the reply's log-probabilities."""

import json

import numpy as np
import pytest
from models.logits import Refused
from models.tiny_checkpoints import edit_json
from models.tiny_vision import (
    CONFIGS,
    IMAGE_TOKEN,
    SIGLIP,
    Prompt,
    build_vision_model,
    error_of,
    image_processor,
    our_answer,
    prompt_with_tiles,
    save_vision_model,
)
from safetensors.torch import load_file, save_file

TOLERANCE = 0.01  # keys and values are 16-bit floats


@pytest.fixture(scope="module", params=CONFIGS)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return request.param, folder, save_vision_model(request.param, folder)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_agrees_with_transformers(build, saved, tmp_path, backend):
    family, folder, model = saved
    prompt = prompt_with_tiles(family)
    answer = our_answer(build, folder, prompt, tmp_path, backend)
    assert error_of(answer, model, prompt) < TOLERANCE
    # The first picture still matters at the end.
    prompt.tiles[0][1][:8] = 0
    assert error_of(answer, model, prompt) > 2 * TOLERANCE


def test_the_size_of_steps_and_pieces_changes_no_bit(build, saved, tmp_path):
    family, folder, _ = saved
    answers = [
        our_answer(build, folder, prompt_with_tiles(family), tmp_path, rows=rows) for rows in (17, 512)
    ]
    assert np.array_equal(*answers)


def test_text_alone(build, saved, tmp_path):
    _, folder, model = saved
    prompt = Prompt(list(range(3, 60)), [])
    assert error_of(our_answer(build, folder, prompt, tmp_path), model, prompt) < TOLERANCE


def test_quantised(build, saved, tmp_path):
    family, folder, model = saved
    prompt = prompt_with_tiles(family)
    assert (
        TOLERANCE < error_of(our_answer(build, folder, prompt, tmp_path, quant="Q8_0"), model, prompt) < 0.5
    )


@pytest.mark.parametrize("family", ["gemma3", "qwen3_vl"])
def test_the_names_of_transformers_5(build, tmp_path, family):
    model = save_vision_model(family, tmp_path, save_original_format=False)
    processor = tmp_path / "preprocessor_config.json"
    (tmp_path / "processor_config.json").write_text(
        json.dumps({"image_processor": json.loads(processor.read_text())})
    )
    processor.unlink()
    prompt = prompt_with_tiles(family)
    assert error_of(our_answer(build, tmp_path, prompt, tmp_path), model, prompt) < TOLERANCE


@pytest.mark.parametrize("size", [(8, 8), (8, 400), (200, 8)])
def test_thin_tiles(build, tmp_path, size):
    model = save_vision_model("qwen3_vl", tmp_path)
    prompt = prompt_with_tiles("qwen3_vl", [size])
    assert error_of(our_answer(build, tmp_path, prompt, tmp_path), model, prompt) < TOLERANCE


def test_the_shape_of_the_larger_smolvlms(build, tmp_path):
    """27 patches a side leave some pixels over, and the language model has Llama's default of 32 heads."""
    text = CONFIGS["smolvlm"]["text_config"] | {"num_attention_heads": 32, "head_dim": 8}
    model = build_vision_model("smolvlm", text_config=text, vision_config=SIGLIP | {"image_size": 111})
    model.save_pretrained(tmp_path)
    image_processor("smolvlm").save_pretrained(tmp_path)
    edit_json(
        tmp_path / "config.json", text_config={key: value for key, value in text.items() if value != 32}
    )
    pixels = np.random.default_rng(0).integers(256, size=(111, 111, 3), dtype=np.uint8)
    prompt = Prompt([5, *[IMAGE_TOKEN] * 81, 6], [(1, pixels)])
    assert error_of(our_answer(build, tmp_path, prompt, tmp_path), model, prompt) < TOLERANCE


def test_a_checkpoint_without_its_encoder_still_reads_text(build, tmp_path):
    model = save_vision_model("gemma3", tmp_path)
    weights = tmp_path / "model.safetensors"
    save_file(
        {name: tensor.clone() for name, tensor in load_file(weights).items() if "language_model" in name},
        weights,
    )
    prompt = Prompt(list(range(3, 60)), [])
    assert error_of(our_answer(build, tmp_path, prompt, tmp_path), model, prompt) < TOLERANCE
    with pytest.raises(Refused, match="the model does not read images"):
        our_answer(build, tmp_path, prompt_with_tiles("gemma3"), tmp_path)


@pytest.mark.parametrize(
    ("family", "file", "changes", "cause"),
    [
        (
            "idefics3",
            "config.json",
            {"scale_factor": 5},
            "scale_factor is 5, which does not suit 12 by 12 patches",
        ),
        ("gemma3", "config.json", {"mm_tokens_per_image": 20}, "mm_tokens_per_image is 20"),
        (
            "gemma3",
            "preprocessor_config.json",
            {"image_std": [1, 0, 1]},
            r"image_std \(in preprocessor_config",
        ),
    ],
)
def test_impossible_settings_are_named(build, tmp_path, family, file, changes, cause):
    save_vision_model(family, tmp_path)
    edit_json(tmp_path / file, **changes)
    with pytest.raises(Refused, match=cause):
        our_answer(build, tmp_path, prompt_with_tiles(family), tmp_path)
