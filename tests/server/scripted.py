"""A real GPT-2 checkpoint whose weights make it say given tokens, whatever it is asked."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

END = "<|end|>"
WIDTH = 320
# The prompt is one token for any conversation, so the reply starts at a known position.
BLIND_TEMPLATE = "{% for message in messages %}{% endfor %}?"


def spell(piece):
    """As a byte-level vocabulary does."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    return "".join(chr(byte) if byte in shown else chr(256 + hidden.index(byte)) for byte in piece)


def write_scripted_model(folder, script, template=BLIND_TEMPLATE, context=256, endless=False):
    """After a prompt of one token, the model says `script`, a token for each `str` or `bytes`, and ends.

    A longer prompt skips as many tokens. An `endless` model repeats the script to the end of its context.
    """
    pieces = [spell(piece.encode() if isinstance(piece, str) else piece) for piece in script]
    spellings = dict.fromkeys([spell([byte]) for byte in range(256)] + pieces + [END])
    ids = {spelling: index for index, spelling in enumerate(spellings)}
    tokenizer = Tokenizer(models.BPE(ids, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(END, special=True)])

    # The layer adds nothing, so the tied head reads the token that the position's embedding points at.
    said = (pieces * context if endless else pieces + [END] * context)[:context]
    axes = np.eye(WIDTH, dtype=np.float32)
    tensors = {"wte.weight": axes[: len(ids)], "wpe.weight": 100 * axes[[ids[piece] for piece in said]]}
    for name, gain in {"h.0.ln_1": 1, "h.0.ln_2": 1, "ln_f": 4}.items():
        tensors[f"{name}.weight"] = np.full(WIDTH, gain, np.float32)
        tensors[f"{name}.bias"] = np.zeros(WIDTH, np.float32)
    shapes = {
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "mlp.c_fc": (WIDTH, 32),
        "mlp.c_proj": (32, WIDTH),
    }
    for name, shape in shapes.items():
        tensors[f"h.0.{name}.weight"] = np.zeros(shape, np.float32)
        tensors[f"h.0.{name}.bias"] = np.zeros(shape[1], np.float32)

    config = {
        "model_type": "gpt2",
        "vocab_size": len(ids),
        "n_positions": context,
        "n_embd": WIDTH,
        "n_inner": 32,
        "n_layer": 1,
        "n_head": 5,
        "bos_token_id": ids[END],
        "eos_token_id": ids[END],
    }
    folder.mkdir(parents=True)
    save_file(tensors, folder / "model.safetensors")
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END, "chat_template": template}))
    return folder
