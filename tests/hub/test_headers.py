"""What is learnt of a large model from its headers, before any download."""

import json
import subprocess

import gguf
import numpy as np
import pytest
from hub.ollama_store import write_talker
from server.scripted import write_scripted_model

LARGE = 33 << 20


def padded(content):
    return content.ljust(LARGE, b"\0")


def add_long_header_and_late_settings(writer):
    writer.add_description("long " * 200_000)
    writer.add_tensor("rope_freqs.weight", np.full(32, 2, np.float32))


def add_unsupported_type(writer):
    writer.add_description("long " * 200_000)
    writer.tensors[0]["blk.0.ffn_up.weight"].dtype = gguf.GGMLQuantizationType.IQ2_XXS


def bytes_asked(hub):
    """Fails on a request for all the rest of a large file."""
    spans = [text.removeprefix("bytes=").split("-") for text in hub.ranges()]
    return sum(int(last) + 1 - int(first) for first, last in spans)


def scripted_files(folder, **changes):
    files = {path.name: path.read_bytes() for path in write_scripted_model(folder, ["a"]).iterdir()}
    files["config.json"] = json.dumps(json.loads(files["config.json"]) | changes).encode()
    return files | {"model.safetensors": padded(files["model.safetensors"])}


@pytest.fixture
def scratch(client):
    folder = client.home / "temporary"
    folder.mkdir()
    client.environment["TMPDIR"] = str(folder)
    yield folder
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "mamba"}, "m-Q4_0.gguf cannot run: the architecture mamba is not supported"),
        ({"edit": add_unsupported_type}, "blk.0.ffn_up.weight has element type IQ2_XXS"),
        ({"edit": lambda writer: writer.add_logit_scale(8)}, "llama.logit_scale is 8"),
    ],
)
def test_a_gguf_model_is_refused_by_its_header(hub, client, scratch, options, message):
    hub.publish("org/repo", {"m-Q4_0.gguf": padded(write_talker(client.home / "m", **options))})
    assert message in client.error("locate", "org/repo")
    assert bytes_asked(hub) <= 1 << 20


def test_a_safetensors_model_is_refused_by_its_header(hub, client, scratch):
    hub.publish("org/repo", scripted_files(client.home / "m", n_layer=2))
    assert "lacks tensor transformer.h.1." in client.error("locate", "org/repo")
    assert bytes_asked(hub) <= 1 << 20


@pytest.mark.parametrize("faults", [[], ["no ranges"] * 9, ["cut", 503]])
def test_a_model_that_can_run_is_downloaded(hub, client, scratch, faults):
    content = padded(write_talker(client.home / "m", edit=add_long_header_and_late_settings))
    hub.publish("org/repo", {"m.gguf": content})
    hub.faults["m.gguf"] = list(faults)
    assert client.locate("org/repo").read_bytes() == content


@pytest.mark.parametrize("kind", ["gguf", "safetensors"])
def test_a_plan_needs_no_download(build, hub, client, scratch, kind):
    def plan(model):
        command = [build / "turing", "plan", "--ram=8G", model, "--memory", "300M", "--device", "cpu"]
        return subprocess.run(command, env=client.environment, capture_output=True, check=True).stdout

    local = client.home / "m"
    hub.publish(
        "org/repo", {"m.gguf": padded(write_talker(local))} if kind == "gguf" else scripted_files(local)
    )
    assert plan("org/repo") == plan(local)
    assert bytes_asked(hub) <= 1 << 20
    assert not client.cache.exists()


@pytest.mark.parametrize(
    "config",
    [
        {"architectures": ["LlamaForCausalLMEagle3"], "num_hidden_layers": 1},
        {"speculators_model_type": "eagle3"},
    ],
)
def test_an_eagle3_head_needs_no_tokenizer(hub, client, scratch, config):
    files = {"model.safetensors": scripted_files(client.home / "m")["model.safetensors"]}
    files["config.json"] = json.dumps(config).encode()
    hub.publish("org/head", files)
    assert client.contents(client.locate("org/head")) == files
