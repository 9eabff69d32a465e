"""Stored stems, exported models and folders of pictures."""

import json
import os

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file
from torch.testing import assert_close

from lumenbridge import LumenBridgeStem, load, pictures, quantize
from lumenbridge.export import OnnxRuntime, to_onnx
from lumenbridge.quantization import cosines

KINDS = [{"rank": 5, "norm": False}, {"rank": (9, 3), "kernel_size": 7, "eps": 0.01}]


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("options", KINDS)
def test_a_saved_stem_gives_the_same_bits(random_stem, tmp_path, options, int8):
    stem, pixels = random_stem(**options), torch.randn(2, 3, 16, 16)
    stem = quantize(stem, pixels) if int8 else stem
    stem.save(tmp_path / "stem")
    loaded = load(tmp_path / "stem")
    assert type(loaded) is type(stem) and loaded.config == stem.config
    assert torch.equal(loaded(pixels), stem(pixels)) and loaded(pixels).requires_grad != int8


def test_a_failed_save_keeps_the_old_file(random_stem, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "stem").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space left on device: .*stem"):
        random_stem().save(tmp_path / "stem")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.pop("format"), "is not a LumenBridge stem"),
        (lambda header, _: header.update(version="2"), "has format version '2', and this release reads '1'"),
        (lambda header, _: header.update(config="[]"), "has damaged settings"),
        (lambda header, _: header.update(config=header["config"].replace("40", "9999999")), "holds bias as"),
        (lambda header, _: header.update(config=json.dumps({"extra": 1})), "has damaged settings"),
        (lambda _, tensors: tensors.pop("bias"), "lacks the tensor 'bias'"),
        (lambda _, tensors: tensors.update(more=torch.ones(1)), "has an unknown tensor 'more'"),
        (lambda _, tensors: tensors["pointwise"].fill_(-128), "holds -128 in pointwise"),
    ],
)
def test_a_changed_file_is_refused(random_stem, tmp_path, change, message):
    quantize(random_stem(), torch.randn(1, 3, 8, 8)).save(tmp_path / "stem")
    with safe_open(tmp_path / "stem", "pt") as file:
        header, names = file.metadata(), file.keys()
        tensors = {name: file.get_tensor(name).clone() for name in names}
    change(header, tensors)
    save_file(tensors, tmp_path / "changed", header)
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "changed")


def test_a_pickle_or_half_a_file_is_refused(random_stem, tmp_path):
    torch.save(random_stem().state_dict(), tmp_path / "pickle")
    (tmp_path / "half").write_bytes(random_stem().serialize()[:-100])
    for name in ("pickle", "half"):
        with pytest.raises(ValueError, match="is damaged, or is not a LumenBridge stem"):
            load(tmp_path / name)


@pytest.mark.parametrize("options", KINDS)
@torch.no_grad()
def test_onnx_computes_the_same_tokens_for_any_batch(random_stem, options):
    stem, pixels = random_stem(**options), torch.randn(5, 3, 18, 24)
    small = quantize(stem, pixels)
    whole, quantized = to_onnx(stem, (18, 24)), to_onnx(small, (18, 24))
    for model in (whole, quantized):
        onnx.checker.check_model(model, full_check=True)
    assert_close(
        torch.tensor(ReferenceEvaluator(whole).run(None, {"pixels": pixels.numpy()})[0]), stem(pixels)
    )
    for batch in (pixels[:1], pixels):
        assert_close(OnnxRuntime(whole.SerializeToString(), 1)(batch), stem(batch))
        tokens = OnnxRuntime(quantized.SerializeToString(), 1)(batch)
        assert (tokens - small(batch)).abs().median() < 1e-5  # a value on a tie may round the other way
        assert cosines(tokens, stem(batch)).mean() > 0.999


def test_int8_onnx_keeps_to_what_tensorrt_takes(random_stem):
    graph = to_onnx(quantize(random_stem(), torch.randn(1, 3, 8, 8))).graph
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    makers = {output: node.op_type for node in graph.node for output in node.output}
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            scale, zero = constants[node.input[1]], constants[node.input[2]]
            assert (scale > 0).all() and zero.dtype == np.int8 and not zero.any()
            assert scale.ndim == 0 or node.input[0] in constants
    products = [node for node in graph.node if node.op_type in ("Conv", "MatMul")][1:]  # after the colour mix
    assert [makers[name] for node in products for name in node.input] == ["DequantizeLinear"] * 8


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.zeros(1, 3, 8, 8), "all zero"),
        (torch.full((1, 3, 8, 8), torch.inf), "not finite"),
        (torch.ones(1, 3, 8, 8, dtype=torch.uint8), "must be floats"),
        (torch.ones(0, 3, 8, 8), r"not \[0, 3, 8, 8\]"),
        (torch.ones(1, 3, 2, 8), "hold a patch"),
    ],
)
def test_useless_calibration_is_refused(images, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quantize(LumenBridgeStem(8, 4), images)


@torch.no_grad()
def test_dead_weights_and_flat_pictures_quantise(random_stem):
    stem, pixels = random_stem(), torch.rand(2, 3, 16, 16)
    stem.depthwise[:, 1] = stem.pointwise[2] = stem.pointwise[:, 3] = 0
    pixels[0] = 0
    assert cosines(quantize(stem, torch.ones(1, 3, 4, 4))(pixels), stem(pixels)).min() > 0.99


def test_pictures_are_read_as_a_person_sees_them(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (6, 2), "red").save(tmp_path / "turned.png", exif=exif)
    Image.new("RGBA", (2, 6), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((6, 2), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    Image.new("CMYK", (2, 6), (0, 255, 255, 0)).save(tmp_path / "ink.JPG", quality=100)
    (tmp_path / "notes.txt").write_text("no picture")
    found = {path.stem: pictures.open_picture(path) for path in pictures.find_pictures(tmp_path)}
    assert {each.size for each in found.values()} == {(2, 6)}
    colours = {"clear": (255, 255, 255), "deep": (128, 128, 128), "ink": (255, 0, 0), "turned": (255, 0, 0)}
    assert {name: each.getpixel((0, 0)) for name, each in found.items()} == colours
