"""Our own format: the same bits as its source, the promise of version 1, and what is refused."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from convert import tgate
from convert.folders import byte_level, save_folder
from hub.ollama_store import add_model, write_talker
from models.logits import mean_kl, our_logits, reference_logits
from models.test_quantised_safetensors import AWQ, write_quantised
from models.tiny_checkpoints import VARIANTS, edit_json, random_tokens
from server.serving import EMBEDDER, RANKER, Server
from transformers import AutoConfig, AutoModelForCausalLM

TOKENS = random_tokens(40)
FAMILIES = {variant.split("-")[0]: variant for variant in VARIANTS}.values()
QUERY = "weights/model.layers.0.self_attn.q_proj.weight"


@pytest.fixture
def turing(build):
    def call(*args, status=0):
        command = [build / "turing", *args]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return call


def same_logits(build, source, packed, quant="", backend="cpu"):
    expected = our_logits(build, source, TOKENS, backend, quant)
    return our_logits(build, packed, TOKENS, backend).tobytes() == expected.tobytes()


def behaviour(turing, model):
    described = turing("show", model).splitlines()[2:]  # less the path and the format
    return described, turing("run", model, "Où est la clé ?", "--seed=1", "--max-tokens=8", "--logprobs=3")


@pytest.mark.parametrize("variant", FAMILIES)
def test_every_family_keeps_its_bits(build, convert, tmp_path, variant):
    save_folder(tmp_path, variant)
    assert same_logits(build, tmp_path, convert(tmp_path, name="m.tgate"))


@pytest.mark.parametrize("quant", ["BF16", "Q8_0", "Q4_K_M"])
def test_quantises_as_loading_does(build, convert, tmp_path, quant):
    save_folder(tmp_path, "llama-wide")
    packed = convert(tmp_path, "--quant", quant, name="m.tgate")
    assert same_logits(build, tmp_path, packed, quant)
    assert same_logits(build, tmp_path, packed, quant, "reference")
    floats = convert(tmp_path, name="floats.tgate")
    assert same_logits(build, floats, packed, quant)
    assert (
        convert(floats, "--quant", quant, "--threads=1", name="again.tgate").read_bytes()
        == packed.read_bytes()
    )


def test_awq_keeps_its_bits(build, convert, tmp_path):
    write_quantised(tmp_path, AWQ)
    byte_level().save(str(tmp_path / "tokenizer.json"))
    packed = convert(tmp_path, name="m.tgate")
    assert same_logits(build, tmp_path, packed)
    assert "quantization_config" not in tgate.read(packed)[0]["settings"]


def test_keeps_what_ollama_stores_beside_the_weights(build, turing, convert, tmp_path):
    layers = {"system": "Be brief.", "messages": [{"role": "user", "content": "Hi"}]}
    layers["params"] = {"temperature": 0.25, "stop": ["de", "<|user|>"], "num_predict": 7}
    weights = write_talker(tmp_path / "blob", edit=lambda writer: writer.add_expert_count(0))
    manifest = add_model(tmp_path, "library/m/latest", model=weights, **layers)
    packed = convert(convert(manifest, name="m.tgate"), name="again.tgate")
    assert behaviour(turing, packed) == behaviour(turing, manifest) != behaviour(turing, tmp_path / "blob")
    assert "gguf." not in tgate.read(packed)[0]["settings"]
    for source, warns in [(manifest, True), (packed, True), (tmp_path / "blob", False)]:
        command = [build / "turing", "convert", source, "-o", tmp_path / "out.gguf"]
        assert (
            b"cannot hold the stored system prompt"
            in subprocess.run(command, capture_output=True, check=True).stderr
        ) == warns


def test_fused_parts_that_start_inside_a_panel(build, convert, tmp_path):
    save_folder(tmp_path, "gpt2", n_embd=48, n_head=3)
    assert same_logits(build, tmp_path, convert(tmp_path, name="m.tgate"))


def test_a_tied_head_that_differs_is_kept(build, convert, tmp_path):
    save_folder(tmp_path)
    edit_json(tmp_path / "config.json", tie_word_embeddings=True)
    assert same_logits(build, tmp_path, convert(tmp_path, "--quant=Q4_0", name="m.tgate"), "Q4_0")


def test_safetensors_opens_it_and_the_layout_is_as_specified(convert, tmp_path):
    model = save_folder(tmp_path, intermediate_size=72)
    packed = convert(tmp_path, name="m.tgate")
    found = tgate.weights(packed)
    assert found.keys() == model.state_dict().keys()
    for name, values in model.state_dict().items():
        np.testing.assert_array_equal(found[name], values.numpy())
    assert (
        tgate.read(packed)[1]["text/tokenizer.json"].tobytes() == (tmp_path / "tokenizer.json").read_bytes()
    )


def test_keeps_tokenizer_template_and_defaults(turing, convert, tmp_path):
    folder = tmp_path / "folder"
    save_folder(folder, "llama-llama3")
    sampling = {"temperature": 0.3, "top_k": 7, "top_p": 0.9, "min_p": 0.01, "repetition_penalty": 1.1}
    edit_json(folder / "generation_config.json", do_sample=True, eos_token_id=[2, 9], **sampling)
    (folder / "chat_template.jinja").write_text("{{ bos_token }}Q: {{ messages[0].content }} A:")
    gguf = convert(folder)
    for source in (folder, gguf):
        packed = convert(source, name="m.tgate").rename(tmp_path / "no-ending")
        assert behaviour(turing, packed) == behaviour(turing, source)
        assert behaviour(turing, convert(packed, name="back.gguf")) == behaviour(turing, gguf)


@pytest.mark.parametrize(
    ("repository", "route", "body"),
    [
        (EMBEDDER, "embeddings", {"input": "The Tide"}),
        (RANKER, "rerank", {"query": "The Tide", "documents": ["Low water is at six.", "No."]}),
    ],
)
def test_encoders_are_served(build, convert, repository, route, body):
    packed = convert(repository, name="packed.tgate")
    with Server(build, repository, packed) as server:
        replies = [server.http.post(f"/v1/{route}", json=body | {"model": m}) for m in (repository, "packed")]
    first, second = (reply.json().get("data") or reply.json()["results"] for reply in replies)
    assert first == second


def test_version_1_opens_for_ever(build, turing):
    """Neither the file nor this test may change."""
    digest = hashlib.sha256(tgate.VERSION_1.read_bytes()).hexdigest()
    assert digest == "8525b27ff6358d506c1c8254d85fc634ee61e72f47e586efef204c762d3f1be3"
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 301}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "rms_norm_eps": 0.02}
    rope = {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0}
    config = AutoConfig.for_model("llama", tie_word_embeddings=True, rope_parameters=rope, **sizes, **heads)
    model = AutoModelForCausalLM.from_config(config).eval()
    weights = tgate.weights(tgate.VERSION_1)
    for name, parameter in model.named_parameters():
        parameter.data = torch.tensor(weights[name])
    expected = reference_logits(model, TOKENS)
    assert mean_kl(expected, our_logits(build, tgate.VERSION_1, TOKENS, "reference")) < 1e-5
    assert mean_kl(expected, our_logits(build, tgate.VERSION_1, TOKENS)) < 1e-3

    shown = " ".join(turing("show", tgate.VERSION_1).split())
    for fact in ("tgate v1", "chat template yes", "end tokens 2 </s>", "temperature 0.5, top-k 7"):
        assert fact in shown


def test_eval_takes_it(turing, tmp_path):
    (tmp_path / "text").write_text("The tide comes in twice a day. " * 20)
    assert "perplexity" in turing("eval", "perplexity", tgate.VERSION_1, "--text", tmp_path / "text").lower()


def test_fitted_data_and_fields_of_later_releases_are_passed_over(build, tmp_path):
    fields, entries = tgate.read(tgate.VERSION_1)
    fields |= {"fitted/drafter": '{"rank":4}', "fitted/drafter/basis": "Q9.panels7 4 4", "author": "anyone"}
    entries["fitted/drafter/basis"] = np.ones((4, 4), np.float32)
    assert same_logits(build, tgate.VERSION_1, tgate.write(tmp_path / "m.tgate", fields, entries))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": "2"}, "has .tgate version 2, but this Turing reads only up to 1"),
        ({"requires": "tile-masks"}, "requires tile-masks"),
        ({"format": "pt"}, "is a safetensors file, but not a .tgate"),
        ({QUERY: "Q4_0.panels2 32 32"}, "q_proj.weight in the layout Q4_0.panels2"),
        ({QUERY: "Q4_0.panels1 64 32"}, "cannot be Q4_0.panels1 64 32"),
        ({QUERY: "Q4_0.panels1 32 33"}, "cannot be"),
        ({QUERY: "Q4_0.panels1 -32 32"}, "cannot be"),
        ({QUERY: "Q4_0.panels1 32 32 2"}, "cannot be"),
        ({QUERY: "Q4_0.panels1 31 32"}, "has shape [31, 32]"),
        ({QUERY: None}, "lacks the field weights/"),
        ({"text/tokenizer.json": "zstd"}, "in the layout zstd"),
        ({"settings": "{"}, "settings is not valid JSON"),
        ({"generation": '{"top_p":2}'}, "top_p is 2"),
        ({"readout": json.dumps({"pooling": "max"})}, 'pooling is "max"'),
    ],
)
def test_refuses_by_name(turing, tmp_path, changes, cause):
    fields, entries = tgate.read(tgate.VERSION_1)
    fields = {key: value for key, value in (fields | changes).items() if value is not None}
    assert cause in turing("show", tgate.write(tmp_path / "m.tgate", fields, entries), status=1)


def test_refuses_damaged_containers(turing, tmp_path):
    path = tmp_path / "m.tgate"
    assert "cannot open" in turing("show", "models/absent.tgate", status=1)
    path.write_bytes(tgate.VERSION_1.read_bytes()[:-1])
    assert "is truncated" in turing("show", path, status=1)
    fields, entries = tgate.read(tgate.VERSION_1)
    assert "not a multiple of 64" in turing("show", tgate.write(path, fields, entries, shift=8), status=1)
    stray = entries | {"stray": np.ones(1, np.uint8)}
    assert "stray, which belongs to no section" in turing("show", tgate.write(path, fields, stray), status=1)


def test_a_served_file_that_is_replaced_or_cut_short(build, tmp_path):
    path = shutil.copy(tgate.VERSION_1, tmp_path / "m.tgate")
    with Server(build, path) as server:

        def ask():
            body = {"model": "m", "prompt": "The tide", "max_tokens": 4, "temperature": 0}
            return server.http.post("/v1/completions", json=body)

        text = ask().json()["choices"][0]["text"]
        assert str(path) in Path(f"/proc/{server.process.pid}/maps").read_text()
        os.truncate(path, 0)
        assert "was changed while in use" in ask().text
        shutil.copy(tgate.VERSION_1, path)
        assert ask().json()["choices"][0]["text"] == text

        (tmp_path / "other").write_text("no model")
        os.rename(tmp_path / "other", path)
        assert ask().json()["choices"][0]["text"] == text
