"""Models that embed or rank, through the engine, against sentence-transformers."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from models.encoder_gguf import write_encoder_gguf
from models.logits import Refused
from models.tiny_checkpoints import edit_json, randomise
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from text.tokenizer.sample_text import PROSE
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, PreTrainedTokenizerFast

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5 = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

TOO_LONG = " ".join(PROSE * 4)
TEXTS = ["", "Tides", *PROSE, TOO_LONG]
PAIRS = [("When did the ferry leave?", text) for text in TEXTS[1:]] + [(TOO_LONG, PROSE[0] * 20)]
TINY = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 70,
    "vocab_size": 260,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
FAMILY_SETTINGS = {
    "bert": {"layer_norm_eps": 0.02},
    "roberta": {"type_vocab_size": 1},
    "xlm-roberta": {"type_vocab_size": 1},
    "qwen3": {"head_dim": 32, "num_key_value_heads": 2},
}


@pytest.fixture(scope="module")
def run(build):
    def probe(model, inputs, sequences=16):
        command = [build / "pooled_probe", model, str(sequences)]
        done = subprocess.run(command, input=json.dumps(inputs), capture_output=True, text=True, check=False)
        if done.returncode == 1 and done.stderr.count("\n") == 1:
            raise Refused(done.stderr)
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout)
        values = np.array(report["values"])
        return values / np.linalg.norm(values, axis=1, keepdims=True) if report["normalizes"] else values

    return probe


def download(repository):
    files, others = ["*.json", "model.safetensors"], ["onnx/*", "openvino/*"]
    return Path(snapshot_download(repository, allow_patterns=files, ignore_patterns=others))


def assert_close(ours, theirs):
    """In length as in direction: an error of 1% leaves a cosine above 0.9999."""
    errors = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
    print(f"largest relative error {errors.max():.1e}")
    assert errors.max() < 0.005


def embeddings(folder, texts):
    return SentenceTransformer(str(folder), device="cpu").encode(texts, batch_size=1)


def logits(folder, pairs):
    model = CrossEncoder(str(folder), device="cpu")
    return model.predict(pairs, batch_size=1, activation_fn=torch.nn.Identity())


@pytest.mark.parametrize("repository", [MINILM, E5, MULTILINGUAL])
def test_published_models(run, repository):
    folder = download(repository)
    assert_close(run(folder, TEXTS), embeddings(folder, TEXTS))


def test_a_published_cross_encoder(run):
    folder = download(RANKER)
    errors = np.abs(run(folder, PAIRS)[:, 0] - logits(folder, PAIRS))
    print(f"largest error {errors.max():.1e}")
    assert errors.max() < 0.01


def test_companions_change_no_bit(run):
    for repository, inputs in [(MINILM, TEXTS), (RANKER, PAIRS)]:
        folder = download(repository)
        assert np.array_equal(run(folder, inputs, sequences=1), run(folder, inputs[::-1])[::-1])


def test_gguf_gives_the_folders_bits(run, tmp_path):
    folder = download(MINILM)
    path = write_encoder_gguf(folder, tmp_path / "model.gguf", "MEAN")
    assert np.array_equal(run(path, TEXTS[:-1]), run(folder, TEXTS[:-1]))


def test_gguf_that_has_lost_part_of_its_model_is_refused(run, tmp_path):
    with pytest.raises(Refused, match="bert.pooling_type is missing"):
        run(write_encoder_gguf(download(MINILM), tmp_path / "model.gguf"), TEXTS)
    with pytest.raises(Refused, match="lacks the classifier's hidden layer"):
        run(write_encoder_gguf(download(RANKER), tmp_path / "model.gguf"), PAIRS)


def save_tiny(folder, family, kind=AutoModel, **changes):
    """A random model, with a tokenizer that has a token for each byte."""
    config = AutoConfig.for_model(family, **TINY | FAMILY_SETTINGS[family] | changes)
    randomise(kind.from_config(config)).save_pretrained(folder)
    special = ["<s>", "<pad>", "</s>"]
    tokenizer = Tokenizer(
        models.BPE({t: i for i, t in enumerate(special + sorted(pre_tokenizers.ByteLevel.alphabet()))}, [])
    )
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    framing = processors.BertProcessing if family == "bert" else processors.RobertaProcessing
    tokenizer.post_processor = framing(("</s>", 2), ("<s>", 0))
    inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * (family == "bert")
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", model_max_length=68, model_input_names=inputs
    ).save_pretrained(folder)
    return folder


def save_tiny_embedder(tmp_path, family, *modules):
    model = Transformer(str(save_tiny(tmp_path / "body", family)))
    SentenceTransformer(modules=[model, *modules], device="cpu").save(
        str(tmp_path / "model"), create_model_card=False
    )
    return tmp_path / "model"


@pytest.mark.parametrize("pooling", ["mean", "cls", "lasttoken"])
@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "qwen3"])
def test_families_and_poolings(run, tmp_path, family, pooling):
    folder = save_tiny_embedder(tmp_path, family, Pooling(64, pooling))
    assert_close(run(folder, TEXTS), embeddings(folder, TEXTS))


def test_dense_layers_and_the_texts_settings(run, tmp_path):
    torch.manual_seed(0)
    layers = [Dense(64, 40), Dense(40, 21, bias=False, activation_function=None)]
    folder = save_tiny_embedder(tmp_path, "bert", Pooling(64, "cls"), *layers, Normalize())
    edit_json(folder / "sentence_bert_config.json", max_seq_length=20, do_lower_case=True)
    assert_close(run(folder, TEXTS), embeddings(folder, TEXTS))


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_tiny_cross_encoders(run, tmp_path, family):
    folder = save_tiny(tmp_path, family, AutoModelForSequenceClassification, num_labels=1)
    assert_close(run(folder, PAIRS).T, logits(folder, PAIRS)[None])


def test_an_xlm_roberta_cross_encoder_from_both_formats(run, tmp_path):
    settings = {"num_labels": 1, "vocab_size": 250002, "hidden_size": 32, "num_attention_heads": 2}
    folder = save_tiny(tmp_path / "model", "xlm-roberta", AutoModelForSequenceClassification, **settings)
    shutil.copy(download(MULTILINGUAL) / "tokenizer.json", folder)
    ours = run(folder, PAIRS)
    assert_close(ours.T, logits(folder, PAIRS)[None])
    assert np.array_equal(run(write_encoder_gguf(folder, tmp_path / "model.gguf"), PAIRS), ours)


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "max"}, '1_Pooling/config.json: pooling_mode is "max"'),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "pooling_mode is a list"),
        (
            "1_Pooling/config.json",
            {"pooling_mode": None, "pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True},
            "one mode at a time",
        ),
        ("2_Dense/config.json", {"activation_function": "torch.nn.ReLU"}, "ReLU"),
        ("2_Dense/config.json", {"out_features": 9}, "linear.weight has shape"),
        ("config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("config.json", {"is_decoder": True}, "is_decoder"),
        (
            "config_sentence_transformers.json",
            {"prompts": {"query": "Q: "}, "default_prompt_name": "query"},
            "default_prompt_name",
        ),
    ],
)
def test_refused_settings(run, tmp_path, file, changes, cause):
    folder = save_tiny_embedder(tmp_path, "bert", Pooling(64), Dense(64, 8))
    edit_json(folder / file, **changes)
    with pytest.raises(Refused, match=cause):
        run(folder, TEXTS)


def test_refused_pipelines(run, tmp_path):
    folder = save_tiny_embedder(tmp_path, "bert", Pooling(64))
    model, pooling = json.loads((folder / "modules.json").read_text())
    for modules, cause in [
        ([model], "neither ranks nor says how it embeds"),
        ([model, pooling, {"type": "sentence_transformers.models.LayerNorm"}], "LayerNorm is not supported"),
        ([model, pooling | {"type": "custom.Pooling"}], "custom.Pooling is not supported"),
        ([model, pooling | {"path": "../model/1_Pooling"}], "not a folder beside it"),
        ([model, 7], "has no type"),
    ]:
        (folder / "modules.json").write_text(json.dumps(modules))
        with pytest.raises(Refused, match=cause):
            run(folder, TEXTS)
    with pytest.raises(Refused, match="only with one label"):
        run(
            save_tiny(tmp_path / "classifier", "bert", AutoModelForSequenceClassification, num_labels=3),
            PAIRS,
        )
