"""Holding our tokenizer against Hugging Face's, and writing vocabularies as GGUF."""

import json

import gguf
from gguf import TokenType


def assert_agrees(report, reference, texts):
    for text, ours in zip(texts, report["texts"], strict=True):
        ids = reference.encode(text, add_special_tokens=False).ids
        assert ours["ids"] == ids, ascii(text[:500])


def write_gguf(path, model, tokens, types, **fields):
    """`fields` are named for GGUFWriter's `add_` methods."""
    writer = gguf.GGUFWriter(path, "llama")
    for name, value in dict(tokenizer_model=model, token_list=tokens, token_types=types, **fields).items():
        getattr(writer, f"add_{name}")(value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def byte_level_gguf(path, reference, pre):
    """The vocabulary as llama.cpp's converter stores it."""
    ids = reference.get_vocab()
    types = [TokenType.NORMAL] * len(ids)
    for index, token in reference.get_added_tokens_decoder().items():
        types[index] = TokenType.CONTROL if token.special else TokenType.USER_DEFINED
    merges = [" ".join(pair) for pair in json.loads(reference.to_str())["model"]["merges"]]
    tokens = sorted(ids, key=ids.get)
    return write_gguf(
        path, "gpt2", tokens, types, tokenizer_pre=pre, token_merges=merges, add_bos_token=False
    )
