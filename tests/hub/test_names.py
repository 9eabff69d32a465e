"""Which files a name means."""

import json

import gguf
import pytest
from hub.mock_hub import folder_model, gguf_files, weights

BITSANDBYTES = b'{"model_type": "llama", "quantization_config": {"quant_method": "bitsandbytes"}}'
MANY_TYPES = gguf_files(
    "M-7B-BF16.gguf",
    "M-7B-F16.gguf",
    "M-7B-IQ2_XXS.gguf",
    "M-7B-Q4_K_M.gguf",
    "M-7B-Q4_0_4_4.gguf",
    "M-7B-UD-Q6_K.gguf",
    "m-7b.q4_0.gguf",
    "mmproj-M-7B-F16.gguf",
    "Q8_0/M 7B+-Q8_0-00001-of-00002.gguf",
    "Q8_0/M 7B+-Q8_0-00002-of-00002.gguf",
)


@pytest.mark.parametrize(
    "prefix", ["", "hf.co/", "huggingface.co/", "https://huggingface.co/", "https://hf.co/", "huggingface/"]
)
def test_prefixes(hub, client, prefix):
    commit = hub.publish("org/repo", folder_model())
    assert client.locate(prefix + "org/repo") == client.folder / "snapshots" / commit


def test_huggingface_is_an_organisation_too(hub, client):
    commit = hub.publish("huggingface/repo", folder_model(), "refs/pr/1")
    assert client.locate("huggingface/repo@refs/pr/1").name == commit


def test_revisions(hub, client):
    hub.publish("org/repo", gguf_files("new-Q8_0.gguf"))
    commit = hub.publish("org/repo", gguf_files("old-Q8_0.gguf"), "v1")
    for suffix in [
        "@v1",
        ":q8_0@v1",
        "@v1:Q8_0",
        f"@{commit}",
        "/tree/v1",
        "/resolve/v1/old-Q8_0.gguf?download=true",
    ]:
        assert (
            client.locate("hf.co/org/repo" + suffix) == client.folder / "snapshots" / commit / "old-Q8_0.gguf"
        )
    assert client.contents(client.folder / "refs") == {"v1": commit.encode()}
    assert "org/repo has no revision v2" in client.error("locate", "org/repo@v2")


def test_a_local_path_wins(hub, client):
    hub.publish("org/repo", folder_model())
    (client.home / "org/repo").mkdir(parents=True)
    assert str(client.locate("org/repo")) == "org/repo"
    assert hub.requests == []
    assert client.locate("hf.co/org/repo").is_relative_to(client.cache)


@pytest.mark.parametrize(
    "path",
    ["", "llama", "a.gguf", "./a/b", "../b", "/a/b", "~/b", "a/b/c", "a/b.gguf", "a/b/", "models/lama"],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, client, path):
    (client.home / "models").mkdir()
    assert f"cannot open {path}: No such file" in client.error("locate", path)
    assert hub.requests == []


@pytest.mark.parametrize(
    "name",
    [
        "hf.co/repo",
        "hf.co/../repo",
        "hf.co/a--b/c",
        "org/repo@../../x",
        "org/repo:",
        "org/repo:a:b",
        "x://a/b",
    ],
)
def test_malformed_ids(hub, client, name):
    for command in ["locate", "pull", "remove"]:
        assert "is not a Hugging Face model id" in client.error(command, name)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("tag", "files"),
    [
        ("", ["M-7B-Q4_K_M.gguf"]),
        (":latest", ["M-7B-Q4_K_M.gguf"]),
        (":q4_k_m", ["M-7B-Q4_K_M.gguf"]),
        (":Q4_0", ["m-7b.q4_0.gguf"]),
        (":F16", ["M-7B-F16.gguf"]),
        (":UD-Q6_K", ["M-7B-UD-Q6_K.gguf"]),
        (":m-7b-bf16.GGUF", ["M-7B-BF16.gguf"]),
        (":Q8_0", list(MANY_TYPES)[-2:]),
        (":M 7B+-Q8_0-00002-of-00002.gguf", list(MANY_TYPES)[-2:]),
    ],
)
def test_tags(hub, client, tag, files):
    snapshot = client.folder / "snapshots" / hub.publish("org/repo", MANY_TYPES)
    assert client.locate("org/repo" + tag) == snapshot / files[0]
    assert client.contents(snapshot) == {path: MANY_TYPES[path] for path in files} | gguf_files(
        "mmproj-M-7B-F16.gguf"
    )


@pytest.mark.parametrize(
    "files",
    [
        ["m-Q8_0.gguf", "m-F16.gguf", "m-Q2_K.gguf", "m-Q4_K_S.gguf", "mmproj-Q4_K_M.gguf"],
        ["m-Q4_K_S.gguf", "m-F16.gguf", "m-Q5_K_M.gguf"],
        ["m-F16.gguf", "m-Q5_K_M.gguf"],
        ["m-Q5_K_M.gguf", "m-Q2_K.gguf"],
        ["model.gguf", "imatrix.gguf"],
        ["m_q4_k_m_imat.gguf", "m_q8_0.gguf"],
        ["m-q4_0.gguf", "m-q4_0-00001-of-00002.gguf", "m-q4_0-00002-of-00002.gguf"],
    ],
)
def test_the_default_is_a_type_that_runs(hub, client, files):
    hub.publish("org/repo", gguf_files(*files))
    assert client.locate("org/repo").name == files[0]


@pytest.mark.parametrize(
    ("files", "tag", "message"),
    [
        (MANY_TYPES, ":Q4_K", "no tag Q4_K; it has BF16, F16, IQ2_XXS, Q4_0_4_4, Q4_K_M, Q6_K, Q8_0, Q4_0\n"),
        (MANY_TYPES, ":mmproj-M-7B-F16.gguf", "is a vision projector"),
        (MANY_TYPES, ":iq2_xxs", "IQ2_XXS is not supported; org/repo also has BF16, F16, Q4_K_M,"),
        (gguf_files("m-IQ3_M.gguf"), "", "only unsupported GGUF types: IQ3_M"),
        (gguf_files("a-Q4_0.gguf", "b-Q4_0.gguf"), "", "use one as the tag: a-Q4_0.gguf, b-Q4_0.gguf"),
        (gguf_files("m-00001-of-00002.gguf"), "", "it has no m-00002-of-00002.gguf"),
        (folder_model(), ":Q4_0", "no GGUF model; drop the tag, and --quant Q4_0"),
        (gguf_files("pytorch_model.bin", "model.onnx"), "", "no model.safetensors and no GGUF model"),
        (folder_model({"config.json": None}), "", "no config.json"),
        (folder_model({"tokenizer.json": None}), "", "no tokenizer.json"),
        (folder_model({"config.json": b"{}"}), "", "no model_type"),
        (folder_model({"config.json": b'{"model_type":"mamba"}'}), "", "architecture mamba is not supported"),
        (folder_model({"config.json": b"{"}), "", "config.json is malformed"),
        (folder_model({"config.json": BITSANDBYTES}), "", 'quant_method is "bitsandbytes"'),
    ],
)
def test_refusals_come_before_any_weights(hub, client, files, tag, message):
    hub.publish("org/repo", files)
    assert message in client.error("locate", "org/repo" + tag)
    assert set(hub.downloads()) <= {"config.json"}


def test_a_small_gguf_file_is_judged_once_it_is_here(hub, client):
    files = {}
    for architecture in ["qwen3", "mamba"]:
        path = client.home / f"{architecture}.gguf"
        writer = gguf.GGUFWriter(path, architecture)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        files[path.name] = path.read_bytes() + weights(architecture)
    hub.publish("org/repo", files)
    client.locate("org/repo:qwen3")
    for _ in range(2):
        assert "architecture mamba is not supported" in client.error("locate", "org/repo:mamba")
    assert hub.downloads() == ["qwen3.gguf", "mamba.gguf"]
    assert list(client.list()) == ["org/repo:qwen3.gguf"]


def test_only_what_is_needed_is_fetched(hub, client):
    shards = {f"model-0000{i}-of-00002.safetensors": weights(str(i)) for i in (1, 2)}
    index = json.dumps({"weight_map": dict(zip("abc", [*shards, *shards], strict=False))}).encode()
    tools = {"additional_chat_templates/tool_use.jinja": b"{{ tools }}"}
    needed = folder_model({"model.safetensors": None, "model.safetensors.index.json": index} | shards | tools)
    others = [
        "consolidated.safetensors",
        "pytorch_model.bin",
        "onnx/model.onnx",
        "onnx/config.json",
        "m-Q4_K_M.gguf",
    ]
    hub.publish("org/repo", needed | gguf_files(*others))
    assert client.contents(client.locate("org/repo")) == needed
    assert sorted(hub.downloads()) == sorted(needed)


@pytest.mark.parametrize(("shard", "message"), [("../../x", "unsafe path"), ("gone", "it has no gone")])
def test_a_bad_index(hub, client, shard, message):
    index = json.dumps({"weight_map": {"a": shard}}).encode()
    hub.publish("org/repo", folder_model({"model.safetensors": None, "model.safetensors.index.json": index}))
    assert message in client.error("locate", "org/repo")


def test_find_and_pull_never_take_a_path(hub, client):
    hub.publish("org/repo", gguf_files("model-Q8_0.gguf"))
    local = client.home / "org/repo"
    local.mkdir(parents=True)
    for name in ["org/repo", "./org/repo", str(local), "org/repo/..", "org/repo@../../org", "", "org"]:
        assert client.find(name) is None
    assert "is not a Hugging Face model id" in client.error("pull", str(local))
    assert hub.requests == []

    pulled = client.pull("org/repo")
    assert pulled.is_relative_to(client.cache)
    hub.requests.clear()
    assert client.find("org/repo") == client.find("hf.co/org/repo:q8_0") == pulled
    assert client.find("org/repo:Q4_0") is None
    assert hub.requests == []


def test_every_spelling_of_a_cached_model_has_the_listed_name(hub, client):
    def name(text):
        return client.finish(client.start("name", text))[0][0]

    hub.publish("org/repo", gguf_files("model-Q8_0.gguf", "model-F16.gguf"))
    assert name("hf.co/org/repo:latest") == "org/repo"
    client.pull("org/repo")
    spellings = ["org/repo", "hf.co/org/repo:q8_0", "org/repo:model-Q8_0.gguf@main"]
    assert {name(text) for text in spellings} == set(client.list()) == {"org/repo:Q8_0"}
    assert name("org/repo:F16") == "org/repo:F16"


def embedding_model(*modules):
    listed = [("", "Transformer"), ("1_Pooling", "Pooling"), *modules]
    listing = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in listed]
    dense = {"out_features": 8, "activation_function": "torch.nn.modules.activation.Tanh"}
    return folder_model(
        {
            "config.json": b'{"model_type": "bert"}',
            "modules.json": json.dumps(listing).encode(),
            "sentence_bert_config.json": b'{"max_seq_length": 128}',
            "1_Pooling/config.json": b'{"pooling_mode_cls_token": true}',
            "2_Dense/config.json": json.dumps(dense).encode(),
            "2_Dense/model.safetensors": weights("dense"),
        }
    )


def test_an_embedding_model_comes_with_its_modules(hub, client):
    files = embedding_model(("2_Dense", "Dense"), ("3_Normalize", "Normalize"))
    hub.publish("org/repo", files | {"onnx/config.json": b"{}"})
    folder = client.locate("org/repo")
    assert client.contents(folder) == files
    assert client.list() == {"org/repo": sum(map(len, files.values()))}
    (folder / "1_Pooling/config.json").unlink()
    assert client.list() == {}
    assert client.contents(client.locate("org/repo")) == files


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (embedding_model(("2_LayerNorm", "LayerNorm")), "LayerNorm is not supported"),
        (embedding_model(("3_Dense", "Dense")), "it has no 3_Dense/config.json"),
        (folder_model({"config.json": b'{"model_type": "bert"}'}), "neither ranks nor says how it embeds"),
    ],
)
def test_an_encoder_that_cannot_run_is_refused_before_its_weights(hub, client, files, message):
    hub.publish("org/repo", files)
    assert message in client.error("locate", "org/repo")
    assert not any(path.endswith(".safetensors") for path in hub.downloads())


@pytest.mark.parametrize("tag", ["UD-Q6_K_XL", "UD-Q8_K_XL"])
def test_mixes_of_supported_types_are_taken(hub, client, tag):
    hub.publish("org/repo", gguf_files("m-Q4_0.gguf", f"m-{tag}.gguf"))
    assert client.locate(f"org/repo:{tag}").name == f"m-{tag}.gguf"


@pytest.mark.parametrize("page", ["?library=transformers", "/#usage", "/blob/main/model.safetensors"])
def test_other_pages_mean_the_repository(hub, client, page):
    commit = hub.publish("org/repo", folder_model())
    assert client.locate("https://huggingface.co/org/repo" + page) == client.folder / "snapshots" / commit
