"""What a model needs to read images comes with it."""

import json
import subprocess

import pytest
from hub.mock_hub import folder_model, gguf_files
from models.tiny_vision import build_vision_model, save_vision_model
from models.vision_gguf import write_language_model, write_projector

REPOSITORY = gguf_files("m-Q4_K_M.gguf", "m-Q8_0.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf")
PROCESSOR = {"preprocessor_config.json": b'{"resample": 1}', "processor_config.json": b"{}"}
VISION = folder_model(PROCESSOR | {"config.json": b'{"model_type": "idefics3"}'})


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def test_the_projector_comes_and_goes_with_its_models(hub, client):
    hub.publish("org/repo", REPOSITORY)
    folder = client.locate("org/repo").parent
    assert names_in(folder) == {"m-Q4_K_M.gguf", "mmproj-F16.gguf"}
    assert client.list() == {"org/repo:Q4_K_M": 100_000}
    client.locate("org/repo:Q8_0")
    assert client.remove("org/repo:Q4_K_M") == 50_000
    assert client.remove("org/repo:Q8_0") == 100_000
    assert not client.folder.exists()


def test_another_models_projector_is_left_on_the_hub(hub, client):
    hub.publish("org/repo", gguf_files("a-Q4_0.gguf", "b-Q8_0.gguf", "mmproj-b-f16.gguf"))
    assert names_in(client.locate("org/repo:Q4_0").parent) == {"a-Q4_0.gguf"}


@pytest.mark.parametrize("copy", ["m-Q4_K_M.gguf", "small-Q4_0.gguf"])
def test_a_converted_pair_leaves_its_source_its_projector(hub, client, copy):
    hub.publish("org/repo", gguf_files("m-F16.gguf", "mmproj-F16.gguf", copy, f"mmproj-{copy}"))
    assert names_in(client.locate("org/repo:F16").parent) == {"m-F16.gguf", "mmproj-F16.gguf"}


def test_a_model_without_its_projector_runs_offline_and_is_completed_online(hub, client):
    hub.publish("org/repo", REPOSITORY)
    model = client.locate("org/repo")
    (model.parent / "mmproj-F16.gguf").unlink()
    assert client.locate("org/repo", HF_HUB_OFFLINE="1") == client.find("org/repo") == model
    assert client.locate("org/repo") == model
    assert (model.parent / "mmproj-F16.gguf").exists()


@pytest.mark.parametrize("is_listed", [True, False])
def test_the_processors_settings_are_fetched_also_later(hub, client, is_listed):
    hub.publish("org/repo", VISION | {"special_tokens_map.json": b"{}"})
    folder = client.locate("org/repo")
    assert names_in(folder) >= PROCESSOR.keys()
    for name in PROCESSOR:
        (folder / name).unlink()
    if not is_listed:
        next((client.folder / "trees").iterdir()).unlink()
    assert names_in(client.locate("org/repo")) >= PROCESSOR.keys()


def test_a_text_model_needs_no_processor(hub, client):
    hub.publish("org/repo", folder_model(PROCESSOR))
    assert not names_in(client.locate("org/repo")) & PROCESSOR.keys()


@pytest.mark.parametrize("kind", ["gguf", "safetensors"])
def test_a_plan_counts_the_encoder_from_headers(build, hub, client, kind):
    def plan(model, *flags):
        command = [build / "turing", "plan", "--ram=8G", model, "--memory=2G", "--device=cpu", *flags]
        return subprocess.run(command, env=client.environment, capture_output=True, check=True).stdout

    local = folder = client.home / "m"
    folder.mkdir()
    if kind == "gguf":
        model = build_vision_model("qwen3_vl")
        write_projector(model, folder / "mmproj-F32.gguf")
        local = write_language_model(model, folder / "m-F32.gguf")
    else:
        save_vision_model("qwen3_vl", folder)
        (folder / "tokenizer.json").write_text(json.dumps({}))
    hub.publish("org/repo", client.contents(folder))
    assert plan("org/repo") == plan(local) != plan("org/repo", "--mmproj=none")
    assert not client.cache.exists()
