"""The `lumenbridge` command. TensorRT is a mock here, which shows only what it is asked."""

import json
import shutil
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch

from lumenbridge import LumenBridgeStem, QuantizedStem, load
from lumenbridge.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, photographs):
    """Runs a command line in a folder that holds `photos/` and `float.safetensors`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos" / "more").mkdir(parents=True)
    for path, folder in zip(photographs("chelsea.png", "rocket.jpg"), ("photos", "photos/more"), strict=True):
        shutil.copy(path, folder)
    LumenBridgeStem(64, 8).save("float.safetensors")

    def run(line):
        main(line.split())
        return capsys.readouterr().out

    return run


def test_a_checkpoint_is_quantised_exported_and_timed(run, vit_folder, tmp_path):
    (tmp_path / "vit").symlink_to(vit_folder)
    report = json.loads(run("quantize vit --images photos --size 64 -o int8.safetensors --json"))
    assert isinstance(load("int8.safetensors"), QuantizedStem)
    assert (
        report["int8_bytes"] == (tmp_path / "int8.safetensors").stat().st_size < 0.27 * report["float_bytes"]
    )
    assert 0.99 < report["least_cosine"] < report["mean_cosine"] < 1 and report["mean_cosine"] > 0.999

    exported = json.loads(run("export int8.safetensors --size 32x48 -o int8.onnx --json"))
    assert exported["precision"] == "INT8" and exported["mean_cosine"] > 0.9999
    assert exported["bytes"] < 0.27 * report["float_bytes"]
    for line, runtime in [
        ("int8.onnx", "onnxruntime"),
        ("int8.safetensors --size 32x48", "native"),
        ("new --rank 4,2 --size 32x48 --runtime onnxruntime", "onnxruntime"),
    ]:
        timed = json.loads(run(f"bench {line} --batch 1 3 --seconds 0.01 --threads 1 --json"))
        assert (timed["runtime"], timed["size"]) == (runtime, [32, 48])
        assert [row["batch"] for row in timed["batches"]] == [1, 3]


def test_reports_are_readable(run):
    assert "Calibrated on 128 crops of 2 pictures" in run(
        "quantize float.safetensors --images photos --size 16 -o a"
    )
    assert "float, for any batch" in run("export float.safetensors -o a.onnx")
    assert "images/s" in run("bench a --batch 1 --seconds 0.01")
    with pytest.raises(SystemExit, match="a is INT8 already"):
        run("quantize a --images photos -o b")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("quantize float.safetensors --images absent -o out", "absent is not a folder of pictures"),
        ("quantize float.safetensors --images empty -o out", "empty holds no pictures"),
        ("quantize float.safetensors --images broken -o out", "cannot read the picture broken/a.png"),
        ("quantize float.safetensors --images photos -o float.safetensors", "is the input too"),
        ("quantize float.safetensors --images photos --rank 4 -o out", "--rank is for a checkpoint"),
        ("export absent.safetensors -o out", "absent.safetensors is not a file"),
        ("export float.safetensors -o absent/out", "its folder does not exist"),
        ("export float.safetensors -o empty", "it is not a regular file"),
        ("export float.safetensors --size 7 -o out", "images of 7x7 hold no patch"),
        ("export float.safetensors --images photos -o out", "for INT8, export what `quantize` wrote"),
        ("export empty -o out", "model.safetensors"),
        ("bench broken/a.onnx", "ONNX Runtime cannot load the model"),
        ("bench broken/a.onnx --size 64", "has its size, rank and runtime already"),
        ("build-engine broken/a.onnx --batches 4 2 8 -o out", "must be in that order"),
        ("build-engine broken/a.onnx -o out", r"cannot load TensorRT .* \"\.\[vision,tensorrt\]\""),
    ],
)
def test_errors_are_one_line_and_write_nothing(run, tmp_path, monkeypatch, line, message):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    for folder in ("empty", "broken"):
        (tmp_path / folder).mkdir()
    for name in ("a.png", "a.onnx"):
        (tmp_path / "broken" / name).write_text("neither")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    with pytest.raises(SystemExit, match=f"^lumenbridge: .*{message}.*$"):
        run(line)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.fixture
def tensorrt(monkeypatch):
    mock = MagicMock()
    monkeypatch.setitem(sys.modules, "tensorrt", mock)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    return mock


def test_an_engine_gets_its_profile(run, tensorrt, tmp_path):
    builder = tensorrt.Builder()
    network, profile = builder.create_network(), builder.create_optimization_profile()
    network.num_inputs = 1
    network.get_input.return_value = SimpleNamespace(name="pixels", shape=(-1, 3, 32, 48))
    builder.build_serialized_network.return_value = memoryview(b"plan")
    (tmp_path / "a.onnx").write_bytes(b"model")

    run("build-engine a.onnx --batches 1 4 16 -o a.engine")
    profile.set_shape.assert_called_once_with("pixels", (1, 3, 32, 48), (4, 3, 32, 48), (16, 3, 32, 48))
    builder.create_builder_config().add_optimization_profile.assert_called_once_with(profile)
    assert (tmp_path / "a.engine").read_bytes() == b"plan"

    builder.build_serialized_network.return_value = None
    with pytest.raises(SystemExit, match="could not build the engine"):
        run("build-engine a.onnx -o a.engine")
    tensorrt.OnnxParser().configure_mock(
        num_errors=1, parse=lambda _: False, get_error=lambda _: "no such node"
    )
    with pytest.raises(SystemExit, match="cannot read the ONNX model: no such node"):
        run("build-engine a.onnx -o a.engine")
    assert (tmp_path / "a.engine").read_bytes() == b"plan"


def test_a_batch_outside_an_engines_profile_is_refused(run, tensorrt, tmp_path):
    engine = tensorrt.Runtime().deserialize_cuda_engine()
    engine.configure_mock(num_io_tensors=2, get_tensor_name=["pixels", "tokens"].__getitem__)
    engine.get_tensor_profile_shape.return_value = [(batch, 3, 8, 16) for batch in (1, 2, 4)]
    (tmp_path / "a.engine").write_bytes(b"plan")
    with pytest.raises(SystemExit, match=r"batches of 1 to 4 images of 8x16, not \[5, 3, 8, 16\]"):
        run("bench a.engine --batch 5")
