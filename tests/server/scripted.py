"""A real GPT-2 checkpoint whose weights make it say given tokens, whatever it is asked."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

END = "<|end|>"
HEAD_WIDTH = 64
# The prompt is one token for any conversation, so the reply starts at a known position.
BLIND_TEMPLATE = "{% for message in messages %}{% endfor %}?"
# A template's source tells how its model marks thoughts and calls.
THINKS = "<think> </think>"
HERMES = '<tool_call>\n{"name": , "arguments": }\n</tool_call>'
QWEN_CODER = "<tool_call>\n<function=>\n<parameter=>\n</parameter>\n</function>\n</tool_call>"
# It shows the whole conversation, a token for each byte, and fills up to where the next reply starts.
CHAT_TEMPLATE = """{# MARKS enable_thinking reasoning_content tool_calls #}
{%- set shown = [tools, messages] | tojson(ensure_ascii=true) -%}
{%- set turn = messages | selectattr('role', 'eq', 'assistant') | list | length + 1 -%}
{%- if shown | length >= turn * ROOM %}{{ raise_exception('the script needs more room') }}{% endif -%}
{{ shown }}{{ '.' * (turn * ROOM - shown | length) }}"""
SHOWN_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
HIDDEN_BYTES = [byte for byte in range(256) if byte not in SHOWN_BYTES]


def spell(piece):
    """As a byte-level vocabulary does."""
    return "".join(chr(byte if byte in SHOWN_BYTES else 256 + HIDDEN_BYTES.index(byte)) for byte in piece)


def blind_template(marks):
    return "{# " + marks + " tools tool_calls #}" + BLIND_TEMPLATE


def hermes_call(name, *arguments):
    """The script of a call, whose arguments are pieces of JSON text."""
    return [
        "<tool_call>",
        "\n",
        '{"name": "',
        name,
        '", "arguments": ',
        *arguments,
        "}",
        "\n",
        "</tool_call>",
    ]


def write_scripted_chat(folder, *replies, marks=HERMES, room=1024, controls=()):
    """The model says `replies[n]` to a conversation in which the assistant has spoken `n` times.

    Its prompts start alike, as a real model's do. Each turn's messages may take `room` bytes as JSON.
    """
    script = ["."] * (room - 1)
    for reply in replies:
        script += [*reply, *[END] * (room - len(reply))]
    template = CHAT_TEMPLATE.replace("MARKS", marks).replace("ROOM", str(room))
    return write_scripted_model(folder, script, template, len(script) + 1, controls=controls)


def write_scripted_model(folder, script, template=BLIND_TEMPLATE, context=256, endless=False, controls=()):
    """After a prompt of one token, the model says `script`, a token for each `str` or `bytes`, and ends.

    A longer prompt skips as many tokens. An `endless` model repeats the script to the end of its context.
    The pieces among `controls`, which are ASCII without spaces, are control tokens.
    """
    pieces = [spell(piece.encode() if isinstance(piece, str) else piece) for piece in script]
    spellings = dict.fromkeys([spell([byte]) for byte in range(256)] + pieces + [*controls, END])
    ids = {spelling: index for index, spelling in enumerate(spellings)}
    tokenizer = Tokenizer(models.BPE(ids, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(control, special=True) for control in [*controls, END]])

    # The layer adds nothing, so the tied head reads the token that the position's embedding points at.
    said = (pieces * context if endless else pieces + [END] * context)[:context]
    heads = -(-len(ids) // HEAD_WIDTH)
    width = heads * HEAD_WIDTH
    axes = np.eye(width, dtype=np.float32)
    tensors = {"wte.weight": axes[: len(ids)], "wpe.weight": 100 * axes[[ids[piece] for piece in said]]}
    for name, gain in {"h.0.ln_1": 1, "h.0.ln_2": 1, "ln_f": 4}.items():
        tensors[f"{name}.weight"] = np.full(width, gain, np.float32)
        tensors[f"{name}.bias"] = np.zeros(width, np.float32)
    shapes = {
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "mlp.c_fc": (width, 32),
        "mlp.c_proj": (32, width),
    }
    for name, shape in shapes.items():
        tensors[f"h.0.{name}.weight"] = np.zeros(shape, np.float32)
        tensors[f"h.0.{name}.bias"] = np.zeros(shape[1], np.float32)

    config = {
        "model_type": "gpt2",
        "vocab_size": len(ids),
        "n_positions": context,
        "n_embd": width,
        "n_inner": 32,
        "n_layer": 1,
        "n_head": heads,
        "bos_token_id": ids[END],
        "eos_token_id": ids[END],
    }
    folder.mkdir(parents=True)
    save_file(tensors, folder / "model.safetensors")
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END, "chat_template": template}))
    return folder
