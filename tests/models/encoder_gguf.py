"""Writes a BERT or XLM-RoBERTa folder as GGUF, in the conventions of llama.cpp's converter."""

import base64
import json

import gguf
from gguf import TokenType
from models.tiny_checkpoints import finish
from safetensors.numpy import load_file


def write_encoder_gguf(folder, path, pooling=None):
    config = json.loads((folder / "config.json").read_text())
    skipped = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"] - skipped)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_token_type_count(config["type_vocab_size"])
    if pooling:
        writer.add_pooling_type(gguf.PoolingType[pooling])
    add_vocabulary(writer, json.loads((folder / "tokenizer.json").read_text()))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for stored, values in load_file(folder / "model.safetensors").items():
        name = stored.removeprefix("bert.").removeprefix("roberta.")
        if name.startswith("pooler.") or name.endswith("position_ids"):
            continue
        if name in ("classifier.weight", "classifier.bias"):
            name = name.replace(".", ".out_proj.")
        kept = values[skipped:] if "position_embeddings" in name else values
        squeezed = kept.squeeze() if kept.ndim == 2 else kept
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), squeezed)
    return finish(writer, path)


def write_vocabulary_gguf(folder, path):
    writer = gguf.GGUFWriter(path, "bert")
    add_vocabulary(writer, json.loads((folder / "tokenizer.json").read_text()))
    return finish(writer, path)


def add_vocabulary(writer, tokenizer):
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    vocabulary = tokenizer["model"]["vocab"]
    if isinstance(vocabulary, dict):
        writer.add_tokenizer_model("bert")
        pieces = sorted(vocabulary, key=vocabulary.get)
        tokens = [p if p in special else p[2:] if p.startswith("##") else "▁" + p for p in pieces]
        opening, closing, unknown = "[CLS]", "[SEP]", "[UNK]"
    else:
        writer.add_tokenizer_model("t5")
        tokens, scores = zip(*vocabulary, strict=True)
        writer.add_token_scores(scores)
        writer.add_add_space_prefix(True)
        writer.add_remove_extra_whitespaces(True)
        writer.add_precompiled_charsmap(base64.b64decode(tokenizer["normalizer"]["precompiled_charsmap"]))
        writer.add_add_bos_token(True)
        opening, closing, unknown = "<s>", "</s>", "<unk>"
    writer.add_token_list(tokens)
    writer.add_token_types([TokenType.CONTROL if token in special else TokenType.NORMAL for token in tokens])
    writer.add_bos_token_id(special[opening])
    writer.add_eos_token_id(special[closing])
    writer.add_sep_token_id(special[closing])
    writer.add_unk_token_id(special[unknown])
