"""Factorised patch embeddings, against the layers of transformers that they replace."""

import json

import pytest
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import save_file
from torch.nn import functional as F
from torch.testing import assert_close

from lumenbridge import LumenBridgeStem, pictures, quantize, replace_patch_embedding
from lumenbridge.quantization import cosines

TINY = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TINY |= {"image_size": 24, "patch_size": 6, "initializer_range": 0.3}
WEIGHT = "embeddings.patch_embedding.weight"


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.fixture(scope="module")
def vit(vit_folder, photographs):
    """Pixels to calibrate on, others to judge on, and the real ViT's tokens for those."""
    config = LumenBridgeStem(image_mean=[0.5] * 3, image_std=[0.5] * 3).config
    calibration = pictures.crops(photographs("motorcycle_left.png", "ihc.png"), config, count=8)
    pixels = pictures.crops(photographs("astronaut.png", "coffee.png", "rocket.jpg"), config, count=6)
    with safe_open(vit_folder / "model.safetensors", "pt") as file:
        layer = [
            file.get_tensor(f"vit.embeddings.patch_embeddings.projection.{each}")
            for each in ("weight", "bias")
        ]
    return calibration, pixels, F.conv2d(pixels, *layer, stride=16).flatten(2).mT


@pytest.mark.parametrize("rank", [36, (36, 36)])
@pytest.mark.parametrize(("family", "shard"), [("ViT", "1GB"), ("SiglipVision", "4KB")])
def test_a_model_is_unchanged_at_full_rank(tmp_path, family, shard, rank):
    model = getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**TINY)).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_()
    model.save_pretrained(tmp_path, max_shard_size=shard)
    assert (tmp_path / "model.safetensors.index.json").exists() == (shard == "4KB")
    pixels = torch.randn(2, 3, 24, 24)
    expected = model(pixels).last_hidden_state

    replace_patch_embedding(model, LumenBridgeStem.from_pretrained(tmp_path, rank=rank))
    assert_close(model(pixels).last_hidden_state, expected, atol=1e-4, rtol=0)
    replace_patch_embedding(model, LumenBridgeStem.from_pretrained(tmp_path, rank=2))
    assert error(model(pixels).last_hidden_state, expected) > 0.1


def test_the_real_vit_at_each_rank(vit_folder, vit):
    _, pixels, expected = vit
    found = {
        rank: error(LumenBridgeStem.from_pretrained(vit_folder, rank=rank)(pixels), expected)
        for rank in (64, None, 256)
    }
    assert found[256] < 1e-5 and found[None] < 0.02 and 2 * found[None] < found[64] < 0.2


def test_the_real_vit_in_int8(vit_folder, vit):
    calibration, pixels, expected = vit
    stem = LumenBridgeStem.from_pretrained(vit_folder, images=calibration)
    small = quantize(stem, calibration)
    assert sum(small.config.ranks) == 192 and small.config.image_std == (0.5, 0.5, 0.5)
    assert cosines(small(pixels), expected).mean() > 0.9995
    assert len(small.serialize()) < 0.27 * len(stem.serialize())
    # Nothing clips when pictures have what the calibration lacked.
    grey = quantize(stem, calibration.mean(dim=1, keepdim=True).expand(-1, 3, -1, -1))
    assert cosines(grey(pixels), expected).mean() > 0.995


def test_images_fit_it_to_their_kind(tmp_path):
    weight = torch.randn(32, 3, 4, 4)
    save_file({WEIGHT: weight}, tmp_path / "model.safetensors")
    stripes = 3 + torch.randn(64, 3, 8, 1) * torch.tensor([1.0, -1.0] * 4)
    expected = F.conv2d(stripes[32:], weight, stride=4).flatten(2).mT
    fitted, general = (
        LumenBridgeStem.from_pretrained(tmp_path, rank=4, images=each) for each in (stripes[:32], None)
    )
    assert error(fitted(stripes[32:]), expected) < 0.05 < 0.2 < error(general(stripes[32:]), expected)


def test_a_hub_model_is_read_by_ranges(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    stem = LumenBridgeStem.from_pretrained("HuggingFaceTB/SmolVLM-256M-Instruct", rank=(4, 1))
    assert stem(torch.rand(1, 3, 32, 32)).isfinite().all() and stem.config.d_model == 768
    assert stem.config.image_mean == (0.5, 0.5, 0.5) and not list(tmp_path.rglob("*.safetensors"))


def test_the_processors_normalisation_is_kept(tmp_path):
    save_file({WEIGHT: torch.randn(8, 3, 2, 2).bfloat16()}, tmp_path / "model.safetensors")
    for settings, expected in [
        ({"image_mean": [0.4, 0.5, 0.6], "image_std": 0.25}, ((0.4, 0.5, 0.6), (0.25,) * 3)),
        ({"image_mean": 0, "image_std": 2}, ((0,) * 3, (2,) * 3)),
        ({"do_normalize": False, "image_std": 0.25}, ((0,) * 3, (1,) * 3)),
    ]:
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
        config = LumenBridgeStem.from_pretrained(tmp_path).config
        assert (config.image_mean, config.image_std) == expected


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"embed_tokens.weight": torch.ones(4, 4)}, "it has no patch embeddings like those of ViT or SigLIP"),
        ({f"a.{WEIGHT}": torch.ones(1), f"b.{WEIGHT}": torch.ones(1)}, "it has 2 patch embeddings"),
        ({WEIGHT: torch.ones(8, 48)}, r"is \[8, 48\], not \[width, 3, patch, patch\]"),
        ({WEIGHT: torch.ones(8, 3, 2, 2, dtype=torch.int8)}, "has the type 'I8'"),
        ({WEIGHT: torch.full((8, 3, 2, 2), torch.nan)}, "not finite"),
    ],
)
def test_other_checkpoints_are_refused(tmp_path, tensors, message):
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=message):
        LumenBridgeStem.from_pretrained(tmp_path)


def test_damaged_checkpoints_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        LumenBridgeStem.from_pretrained(tmp_path / "absent")
    path = tmp_path / "model.safetensors"
    save_file({WEIGHT: torch.ones(8, 3, 2, 2)}, path)
    whole = path.read_bytes()
    for content, message in [
        (whole[:-1], "cut short"),
        (whole[:20], "damaged"),
        (b"PK\3\4" * 9, "not in the"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            LumenBridgeStem.from_pretrained(tmp_path)
    path.unlink()
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {WEIGHT: "../other"}}))
    with pytest.raises(ValueError, match="outside its folder"):
        LumenBridgeStem.from_pretrained(tmp_path)


def test_a_stem_of_another_shape_is_not_put_in():
    with pytest.raises(ValueError, match=r"are \(24, 6\), and the stem's are \(24, 4\)"):
        replace_patch_embedding(transformers.ViTModel(transformers.ViTConfig(**TINY)), LumenBridgeStem(24, 4))
