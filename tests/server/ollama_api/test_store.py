"""Listing, describing, loading and downloading models."""

import json
import re
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import ollama
import pytest
from hub.mock_hub import folder_model, weights
from server.mutations import mutations
from server.serving import CHAT, wait_until


@pytest.fixture(scope="module")
def lantern_files(scripted_folders):
    return {path.name: path.read_bytes() for path in scripted_folders["lantern"].iterdir()}


def entry(models, name):
    return next((model for model in models.models if model.model == name), None)


def test_clients_recognise_the_server(server):
    assert server.http.get("/").text == "Ollama is running"
    assert [server.http.head(path).status_code for path in ("/", "/api/version", "/api/tags")] == [200] * 3
    assert tuple(map(int, server.http.get("/api/version").json()["version"].split("."))) >= (0, 6, 4)


def test_tags_and_show_agree_with_the_models_files(client, hub_folder):
    folder = hub_folder(CHAT)
    config = json.loads((folder / "config.json").read_text())
    shown = client.show(CHAT)
    assert shown.capabilities == ["completion", "tools"]
    assert shown.template == json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    assert shown.modelinfo == {
        "general.architecture": "llama",
        "general.basename": "SmolLM2-135M-Instruct",
        "general.parameter_count": 134_515_008,
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.block_count": config["num_hidden_layers"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.vocab_size": config["vocab_size"],
    }
    assert f"num_ctx {config['max_position_embeddings']}" in shown.parameters.splitlines()

    listed = entry(client.list(), CHAT)
    assert (listed.name, listed.modified_at, listed.details) == (CHAT, shown.modified_at, shown.details)
    assert listed.size >= (folder / "model.safetensors").stat().st_size
    assert re.fullmatch("[0-9a-f]{64}", listed.digest) and listed.digest == entry(client.ps(), CHAT).digest
    details = listed.details
    assert (details.format, details.parameter_size, details.quantization_level) == (
        "safetensors",
        "134.52M",
        "BF16",
    )


def test_continue_can_tell_that_a_model_takes_a_suffix(own_server):
    shown = own_server.post("/api/show", name="coder").json()
    assert shown["capabilities"] == ["completion", "insert"] and ".Suffix" in shown["template"]


def test_a_pulled_model_is_listed_loaded_and_unloaded(own_server, own_client, mock_hub, lantern_files, home):
    name = "org/lantern"
    mock_hub.publish(name, lantern_files)
    with pytest.raises(ollama.ResponseError, match="not found"):
        own_client.chat(name)
    lines = list(own_client.pull(f"hf.co/{name}", stream=True))
    files = {line.digest: line for line in lines if line.digest}
    assert [line.status for line in lines if not line.digest][-4:] == [
        "pulling manifest",
        "verifying sha256 digest",
        "writing manifest",
        "success",
    ]
    assert sorted(line.completed for line in files.values()) == sorted(map(len, lantern_files.values()))
    assert all(line.status == f"pulling {line.digest[7:19]}" for line in files.values())
    for served in (name, f"{name}/high", "telltale/low"):
        assert own_client.pull(served).status == "success"

    assert own_client.show(name).details.family == entry(own_client.list(), name).details.family == "gpt2"
    assert entry(own_client.ps(), name) is None
    for keep_alive, seconds in [
        (None, 300),
        (7200, 7200),
        ("1.5h30m", 7200),
        ("600000ms", 600),
        ("900", 900),
    ]:
        before = datetime.now(UTC)
        assert own_client.generate(name, keep_alive=keep_alive).done_reason == "load"
        loaded = entry(own_client.ps(), name)
        assert (
            before - timedelta(seconds=1)
            <= loaded.expires_at - timedelta(seconds=seconds)
            <= datetime.now(UTC)
        )
    assert (loaded.context_length, loaded.size_vram) == (256, 0) and loaded.size > 0
    assert own_client.chat(name, keep_alive="-1m").done_reason == "load"
    assert entry(own_client.ps(), name).expires_at.year > 2200
    replies = [
        own_server.http.get("/api/tags"),
        own_server.http.get("/api/ps"),
        own_server.post("/api/show", model=name),
    ]
    assert all(str(home) not in reply.text for reply in replies)

    assert own_client.chat(name, keep_alive=0).done_reason == "unload"
    assert entry(own_client.ps(), name) is None
    assert own_client.generate(f"hf.co/{name}:latest", "a", keep_alive="0s").response == "red lantern glows"
    wait_until(lambda: entry(own_client.ps(), name) is None)


def test_a_broken_model_is_listed_and_its_path_is_not_told(own_client, mock_hub, home):
    mock_hub.publish("org/broken", folder_model())
    own_client.pull("org/broken")
    assert entry(own_client.list(), "org/broken").details.family == ""
    with pytest.raises(ollama.ResponseError, match="cannot read org/broken: model.safetensors") as caught:
        own_client.show("org/broken")
    assert home.name not in caught.value.error


@pytest.mark.parametrize(
    "name", ["llama3.2", "qwen3:8b", "library/llama3", "registry.ollama.ai/library/x", "../a/b"]
)
def test_only_hub_ids_are_pulled(own_server, mock_hub, name):
    asked = len(mock_hub.requests)
    response = own_server.post("/api/pull", model=name)
    assert response.status_code == 400 and "hf.co/ORG/REPO" in response.json()["error"]
    assert len(mock_hub.requests) == asked


def test_a_pull_of_what_is_served_succeeds_and_of_a_path_fails(own_client, home):
    assert own_client.pull("coder:latest").status == "success"
    with pytest.raises(ollama.ResponseError, match="not a Hugging Face id"):
        own_client.pull(str(home))


def test_a_failed_pull_says_why(own_client, mock_hub):
    with pytest.raises(ollama.ResponseError, match="org/absent was not found"):
        own_client.pull("org/absent")
    mock_hub.publish("org/damaged", folder_model({"model.safetensors": weights("damaged")}))
    mock_hub.faults["model.safetensors"] = ["corrupt", "corrupt"]
    lines = own_client.pull("org/damaged", stream=True)
    assert next(lines).status == "pulling manifest"
    with pytest.raises(ollama.ResponseError, match="arrived damaged"):
        list(lines)


def test_pulls_are_bounded_and_stop_when_their_clients_leave(own_server, own_client, mock_hub):
    size = 8 << 20
    mock_hub.publish("org/large", folder_model({"model.safetensors": weights("large", size)}))
    mock_hub.faults["model.safetensors"] = ["hold"]
    left = own_server.metric("turing_http_responses_total", status="499")
    with ExitStack() as clients:
        for waiting in range(4):  # the first downloads, and the others see how far it has come
            lines = own_client.pull("org/large", stream=True)
            clients.callback(lines.close)
            next(line for line in lines if line.total == size and (line.completed or not waiting))
        refusal = own_server.post("/api/pull", model="org/large")
        assert refusal.status_code == 429 and "retry-after" in refusal.headers
    wait_until(
        lambda: own_server.metric("turing_http_responses_total", status="499") >= left + 4
    )  # the stalled one too
    mock_hub.release.set()
    assert entry(own_client.list(), "org/large") is None

    assert own_client.pull("org/large").status == "success"
    assert re.fullmatch(r"bytes=[1-9]\d*-", mock_hub.ranges()[-1])


def test_the_routes_that_are_missing_say_so(client, tmp_path):
    (tmp_path / "blob").write_text("a")
    calls = [
        lambda: client.create("new", from_="lantern"),
        lambda: client.create_blob(tmp_path / "blob"),
        lambda: client.copy("lantern", "new"),
        lambda: client.push("lantern"),
        lambda: client.delete("lantern"),
    ]
    for call in calls:
        with pytest.raises(ollama.ResponseError, match="^this server (cannot|does not)") as caught:
            call()
        assert caught.value.status_code == 501


@pytest.mark.parametrize("route", ["show", "pull"])
def test_no_mutated_request_is_a_server_error(own_server, route):
    request = {"model": "coder", "name": "coder", "stream": False}
    statuses = {
        own_server.http.post(f"/api/{route}", content=body).status_code for body in mutations(request, 60)
    }
    assert {200, 400} <= statuses <= {200, 400, 404}
