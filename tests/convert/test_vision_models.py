"""`turing convert` of models that read images."""

import resource

import gguf
import numpy as np
import pytest
from convert.folders import byte_level
from image.pictures import encoded, noise
from image.probe import Probe
from models.tiny_checkpoints import VOCABULARY, edit_json
from models.tiny_vision import error_of, our_answer, prompt_with_tiles, save_vision_model
from models.vision_gguf import MARKERS, PROJECTOR_TYPES, projector_tensors, write_as_ollama


def save_folder(family, folder):
    model = save_vision_model(family, folder)
    tokenizer = byte_level(VOCABULARY - len(MARKERS[family]))
    tokenizer.add_special_tokens(MARKERS[family])
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


@pytest.fixture(scope="module", params=PROJECTOR_TYPES)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return request.param, folder, save_folder(request.param, folder)


@pytest.mark.parametrize("quant", ["", "Q4_0"])
def test_a_tgate_gives_the_same_bits(build, convert, saved, tmp_path, quant):
    family, folder, _ = saved
    packed = convert(folder, *["--quant", quant] * bool(quant), name="m.tgate")
    prompt = prompt_with_tiles(family)
    assert np.array_equal(
        our_answer(build, packed, prompt, tmp_path), our_answer(build, folder, prompt, tmp_path, quant=quant)
    )


def test_the_mmproj_has_llama_cpps_tensors(convert, saved, tmp_path):
    family, folder, model = saved
    convert(folder)
    reader = gguf.GGUFReader(tmp_path / "mmproj-out.gguf")
    assert reader.fields["clip.projector_type"].contents() == PROJECTOR_TYPES[family]
    expected = dict(projector_tensors(model))
    if family == "qwen3_vl":
        frames = ["v.patch_embd.weight", "v.patch_embd.weight.1"]
        expected |= dict.fromkeys(frames, sum(expected[frame] for frame in frames) / 2)
    assert {tensor.name for tensor in reader.tensors} == expected.keys()
    for tensor in reader.tensors:
        np.testing.assert_array_equal(tensor.data, expected[tensor.name], tensor.name)


def test_a_picture_becomes_the_same_tiles_and_tokens(build, convert, saved, tmp_path):
    family, folder, _ = saved
    text = {"idefics3": "<image>", "gemma3": "<start_of_image>"}.get(
        family, "<|vision_start|><|image_pad|><|vision_end|>"
    )
    with Probe(build / "image_probe", tmp_path) as probe:
        for picture in (encoded(noise(300, 200)), encoded(noise(9, 9))):
            ours, written = (
                probe.ask([picture], model=model, text=text) for model in (folder, convert(folder))
            )
            assert (written.ids, written.digests) == (ours.ids, ours.digests)


def test_from_format_to_format(build, convert, saved, tmp_path):
    family, folder, model = saved
    prompt = prompt_with_tiles(family)
    path = convert(folder)
    answer = our_answer(build, path, prompt, tmp_path)
    assert error_of(answer, model, prompt) < 0.01
    packed = convert(path, name="m.tgate")
    assert np.array_equal(our_answer(build, packed, prompt, tmp_path), answer)
    assert (
        error_of(our_answer(build, convert(packed, name="back.gguf"), prompt, tmp_path), model, prompt) < 0.01
    )
    rounded = convert(convert(folder, "--quant=Q8_0", name="q.tgate"), name="q.gguf")
    assert 0.01 < error_of(our_answer(build, rounded, prompt, tmp_path), model, prompt) < 0.5


@pytest.mark.parametrize("family", ["gemma3", "qwen3_vl"])
def test_ollamas_one_file_becomes_llama_cpps_two(build, convert, tmp_path, family):
    model = save_vision_model(family, tmp_path)
    path = convert(write_as_ollama(model, tmp_path / "blob"))
    reader = gguf.GGUFReader(path)
    assert not [name for name in reader.fields if ".vision." in name or ".rope.local" in name]
    assert not [tensor for tensor in reader.tensors if tensor.name.startswith(("v.", "mm."))]
    prompt = prompt_with_tiles(family)
    assert error_of(our_answer(build, path, prompt, tmp_path), model, prompt) < 0.01


def test_what_an_mmproj_cannot_say_is_refused(convert, tmp_path):
    save_folder("idefics3", tmp_path)
    edit_json(tmp_path / "preprocessor_config.json", do_image_splitting=False)
    assert "do_image_splitting" in convert(tmp_path, status=1)
    assert not list(tmp_path.glob("*.gguf*"))
    assert list(tmp_path.glob("*.gguf*")) + [convert(tmp_path, "--mmproj=none")] == list(
        tmp_path.glob("*.gguf*")
    )


def test_another_models_mmproj_is_neither_lost_nor_adopted(convert, tmp_path):
    save_folder("idefics3", tmp_path)
    other = tmp_path / "mmproj-out.gguf"
    other.write_bytes(b"other")
    assert "mmproj-out.gguf exists" in convert(tmp_path, status=1)
    (tmp_path / "out.gguf").write_bytes(b"older")
    assert "mmproj-out.gguf exists" in convert(tmp_path, "--mmproj=none", status=1)
    assert other.read_bytes() == b"other"


def test_neither_file_is_replaced_unless_both_are_written(convert, tmp_path):
    save_folder("idefics3", tmp_path)
    older = [convert(tmp_path), tmp_path / "mmproj-out.gguf"]
    sizes = [path.stat().st_size for path in older]
    assert sizes[0] < sizes[1]
    for path in older:
        path.write_bytes(b"older")
    limit = sum(sizes) // 2
    message = convert(
        tmp_path,
        status=1,
        restore_signals=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert "mmproj-out.gguf: File too large" in message
    assert {path: path.read_bytes() for path in tmp_path.glob("*.gguf*")} == dict.fromkeys(older, b"older")
