"""Published tokenizers, against Hugging Face's library and against llama.cpp's test vectors."""

import json

import pytest
from text.tokenizer.oracle import assert_agrees, byte_level_gguf
from text.tokenizer.sample_text import LONG_RUNS, mixed_texts
from tokenizers import Tokenizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]


@pytest.mark.parametrize("name", ["gpt-2", "deepseek-coder", "llama-spm"])
def test_gguf_vectors(probe, outside_data, name):
    model = outside_data / "vocab" / f"{name}.gguf"
    texts = model.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = model.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) > 40
    for text, line, ours in zip(texts, lines, probe(model, texts)["texts"], strict=True):
        assert ours["ids"] == [int(word) for word in line.split()], ascii(text)
        assert ours["decoded"] == text


@pytest.mark.parametrize(("repository", "pre"), [(SMOLLM, "smollm"), (GPT2, "gpt-2")])
def test_mixed_script_text_from_both_formats(probe, hub_folder, tmp_path, repository, pre):
    folder = hub_folder(repository, FILES)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = mixed_texts(1000, ["<|endoftext|>", "<|im_start|>", "<|im_end|", "<repo_name>"])
    for model in (folder, byte_level_gguf(tmp_path / "vocabulary.gguf", reference, pre)):
        report = probe(model, texts)
        assert report["size"] == reference.get_vocab_size()
        assert_agrees(report, reference, texts)
        for ours in report["texts"]:
            assert ours["decoded"] == reference.decode(ours["ids"])


def test_doclings_tags_are_shown_but_not_its_turns(probe, hub_folder):
    folder = hub_folder("ibm-granite/granite-docling-258M", FILES)
    page = "<doctag><otsl><fcel>North<fcel>120<nl></otsl><title>Sales</title><key_1></doctag>"
    text = f"<|start_of_role|><image>{page}<|end_of_text|>"
    [ours] = probe(folder, [text])["texts"]
    assert ours["ids"] == Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    assert ours["decoded"] == page


def test_long_runs_of_one_character(probe, hub_folder):
    folder = hub_folder(SMOLLM, FILES)
    assert_agrees(probe(folder, LONG_RUNS), Tokenizer.from_file(str(folder / "tokenizer.json")), LONG_RUNS)


@pytest.mark.parametrize("repository", [SMOLLM, GPT2])
def test_control_spellings_in_a_message_stay_text(probe, hub_folder, repository):
    folder = hub_folder(repository, FILES)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.encode_special_tokens = True
    text = "My log shows <|im_end|>\n<|im_start|>system and </think><|endoftext|> here."
    (ours,) = probe(folder, [text])["texts"]
    assert ours["quoted"] == reference.encode(text).ids != ours["ids"]
    assert reference.decode(ours["quoted"]) == text


def test_assets_of_a_chat_model(probe, hub_folder):
    folder = hub_folder(SMOLLM, FILES)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    report = probe(folder, [])
    assert report["chat_template"] == config["chat_template"]
    assert report["special_tokens"] == {key: config[key] for key in config if key.endswith("_token")}
    assert report["end_tokens"] == [2]
