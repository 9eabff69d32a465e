"""The cache: shared with huggingface_hub, updated, listed and removed from."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hub.mock_hub import blob_hash, folder_model, gguf_files, weights
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.utils import WeakFileLock

FOLDER = folder_model()
FOLDER_BYTES = sum(map(len, FOLDER.values()))
GGUF = gguf_files(
    "m-Q4_K_M.gguf", "m-Q8_0.gguf", "F16/m-F16-00001-of-00002.gguf", "F16/m-F16-00002-of-00002.gguf"
)
SIZE = len(weights(""))


@pytest.fixture
def theirs(hub, client):
    """huggingface_hub's arguments for the same hub and cache."""
    return {"repo_id": "org/repo", "endpoint": hub.url, "cache_dir": client.cache, "token": False}


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HUGGINGFACE_HUB_CACHE": "old"}, "old"),
        ({"HUGGINGFACE_HUB_CACHE": "old", "HF_HUB_CACHE": "new"}, "new"),
    ],
)
def test_where_the_cache_is(hub, client, variables, cache):
    hub.publish("org/repo", FOLDER)
    assert client.locate("org/repo", **variables).parents[2] == client.home / cache


def test_huggingface_hub_uses_what_we_wrote(hub, client, theirs):
    hub.publish("org/repo", FOLDER | GGUF)
    folder, part = client.locate("org/repo"), client.locate("org/repo:F16")
    assert Path(snapshot_download(**theirs, local_files_only=True)) == folder
    assert Path(hf_hub_download(**theirs, filename=f"F16/{part.name}", local_files_only=True)) == part
    scan = scan_cache_dir(client.cache)
    assert (scan.warnings, scan.size_on_disk) == ([], FOLDER_BYTES + 2 * SIZE)
    moved = client.cache.rename(client.home / "moved")
    assert (moved / part.relative_to(client.cache)).is_file()


def test_we_use_what_huggingface_hub_wrote(hub, client, theirs):
    hub.publish("org/repo", FOLDER | GGUF)
    folder = Path(snapshot_download(**theirs, ignore_patterns="F16/*"))
    hub.requests.clear()
    assert client.locate("org/repo") == folder
    assert client.locate("org/repo:q8_0") == folder / "m-Q8_0.gguf"
    assert client.list() == {"org/repo": FOLDER_BYTES, "org/repo:Q4_K_M": SIZE, "org/repo:Q8_0": SIZE}
    assert hub.requests == []


def test_files_that_huggingface_hub_found_absent_are_not_asked_for(hub, client, theirs):
    hub.publish("org/repo", FOLDER)
    for path in [*FOLDER, "special_tokens_map.json"]:
        with suppress(EntryNotFoundError):
            hf_hub_download(**theirs, filename=path)
    hub.requests.clear()
    assert client.contents(client.locate("org/repo")) == FOLDER
    assert hub.requests == []


def test_a_partial_snapshot_is_completed(hub, client, theirs):
    hub.publish("org/repo", FOLDER)
    snapshot_download(**theirs, ignore_patterns="*.jinja")
    assert "chat_template.jinja has not been" in client.error("locate", "org/repo", HF_HUB_OFFLINE="1")
    hub.requests.clear()
    assert client.contents(client.locate("org/repo")) == FOLDER
    assert hub.downloads() == ["chat_template.jinja"]


def test_an_unlisted_snapshot_is_checked_when_the_hub_allows(hub, client, theirs):
    hub.publish("org/repo", FOLDER)
    for path in ["config.json", "tokenizer.json", "model.safetensors"]:
        folder = Path(hf_hub_download(**theirs, filename=path)).parent
    hub.publish("org/repo", FOLDER | {"model.safetensors": b"newer"})
    hub.faults["revision"] = [403]
    assert client.locate("org/repo", HF_HUB_OFFLINE="1") == client.locate("org/repo") == folder
    assert len(client.contents(folder)) == 3
    assert client.contents(client.locate("org/repo")) == FOLDER


def test_huggingface_hubs_lock_is_waited_for(hub, client):
    hub.publish("org/repo", GGUF)
    lock = client.cache / ".locks" / client.folder.name / (blob_hash("m.gguf", GGUF["m-Q8_0.gguf"]) + ".lock")
    lock.parent.mkdir(parents=True)
    with WeakFileLock(lock):
        process = client.start("locate", "org/repo:Q8_0")
        assert [process.stdout.readline() for _ in range(3)] == [f"progress\tm-Q8_0.gguf\t0\t{SIZE}\n"] * 3
        assert hub.downloads() == []
    client.finish(process)
    assert hub.downloads() == ["m-Q8_0.gguf"]


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 10)])
def test_a_damaged_blob_is_fetched_again(hub, client, damage):
    hub.publish("org/repo", FOLDER)
    damage((client.locate("org/repo") / "model.safetensors").resolve())
    assert client.list() == {}
    assert client.contents(client.locate("org/repo")) == FOLDER


def test_only_pull_updates(hub, client):
    hub.publish("org/repo", FOLDER)
    old = client.locate("org/repo")
    changed = FOLDER | {"model.safetensors": weights("new")}
    hub.publish("org/repo", changed)
    hub.faults["model.safetensors"] = [403]
    client.error("pull", "org/repo")
    hub.requests.clear()
    assert (client.locate("org/repo"), hub.requests) == (old, [])
    new = client.pull("org/repo")
    assert (client.contents(new), hub.downloads()) == (changed, ["model.safetensors"])
    assert client.locate("org/repo") == new
    assert client.remove(f"org/repo@{old.name}") == SIZE
    assert client.list() == {"org/repo": FOLDER_BYTES}


def test_every_listed_name_locates_offline(hub, client):
    assert client.list() == {}
    old = hub.publish("org/repo", GGUF)
    client.locate("org/repo:Q8_0")
    client.locate("org/repo:F16")
    hub.publish("org/repo", GGUF | {"m-Q8_0.gguf": b"new"})
    client.locate("org/repo")
    hub.publish("org/two", gguf_files("a-Q4_0.gguf", "b-Q4_0.gguf"), "v1")
    client.locate("org/two:b-Q4_0.gguf@v1")
    (client.cache / "models--org--empty").mkdir()
    assert client.list() == {
        "org/repo:F16": 2 * SIZE,
        "org/repo:Q4_K_M": SIZE,
        f"org/repo:Q8_0@{old}": SIZE,
        "org/two:b-Q4_0.gguf@v1": SIZE,
    }
    for name, size in client.list().items():
        assert client.locate(name, HF_HUB_OFFLINE="1").is_file()
        assert client.remove(name) == size
    assert sorted(path.name for path in client.cache.iterdir()) == [".locks", "models--org--empty"]


def test_removing_one_model_leaves_the_others(hub, client):
    hub.publish("org/repo", FOLDER | GGUF | {"m-Q4_0.gguf": GGUF["m-Q8_0.gguf"]})
    for tag in ["", ":Q4_0", ":Q8_0", ":F16"]:
        client.locate("org/repo" + tag)
    assert "org/repo:Q4_K_M is not in the cache" in client.error("remove", "org/repo:Q4_K_M")
    assert client.remove("org/repo:q4_0") == 0
    assert client.remove("org/repo") == FOLDER_BYTES
    assert client.list() == {"org/repo:Q8_0": SIZE, "org/repo:F16": 2 * SIZE}
    assert scan_cache_dir(client.cache).warnings == []


@pytest.mark.parametrize("name", ["org/repo", "org/repo:Q8_0"])
def test_an_unfinished_download_can_be_removed(hub, client, name):
    hub.publish("org/repo", GGUF)
    hub.faults["m-Q8_0.gguf"] = ["cut", 403]
    client.error("locate", "org/repo:Q8_0")
    assert client.remove(name) == SIZE // 2
    assert not client.folder.exists()


def test_bytes_that_repositories_share_go_with_the_last(hub, client):
    stored = client.cache / "blobs/ab" / ("ab" * 32)
    stored.parent.mkdir(parents=True)
    for repository in ["org/one", "org/two"]:
        hub.publish(repository, GGUF)
        blob = client.locate(repository).resolve()
        blob.rename(stored)
        blob.symlink_to(os.path.relpath(stored, blob.parent))
    assert client.remove("org/one") == 0
    assert client.list() == {"org/two:Q4_K_M": SIZE}
    assert (client.remove("org/two"), stored.exists()) == (SIZE, False)


def test_remove_stays_inside_the_cache(hub, client):
    hub.publish("org/repo", GGUF)
    outside = client.home / "org/repo"
    outside.mkdir(parents=True)
    (outside / "own.gguf").write_bytes(b"own")
    assert "not in the cache" in client.error("remove", "org/repo")
    assert "not a Hugging Face model id" in client.error("remove", str(outside))

    link = client.locate("hf.co/org/repo")
    blob = link.resolve()
    blob.unlink()
    blob.symlink_to(outside / "own.gguf")
    (link.parent / "folder").symlink_to(outside)
    assert (client.remove("org/repo"), client.folder.exists()) == (0, False)
    assert client.contents(outside) == {"own.gguf": b"own"}

    link = client.locate("hf.co/org/repo")
    client.folder.symlink_to(shutil.move(client.folder, outside))
    assert "is a link" in client.error("remove", "org/repo")
    assert link.is_file()


def test_a_real_download_agrees_with_huggingface_hub(client, hub_folder):
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    reference = hub_folder(repository)
    client.environment = os.environ | {"HF_HUB_CACHE": str(client.cache)}
    folder = client.locate(repository)
    assert Path(snapshot_download(repository, cache_dir=client.cache, local_files_only=True)) == folder
    assert folder.name == reference.name
    assert {"config.json", "tokenizer.json", "model.safetensors"} <= set(os.listdir(folder))
    for file in folder.iterdir():
        assert file.readlink() == (reference / file.name).readlink()
        assert file.read_bytes() == (reference / file.name).read_bytes()
    assert client.list()[repository] == client.remove(repository)
