"""Models laid out as Ollama keeps them, and a small GGUF model with a vocabulary to put there."""

import hashlib
import json

import gguf
import numpy as np
from server.scripted import spell

END, OTHER_END = "<|end|>", "<|user|>"
TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }};{% endfor %}"
WIDTH = 64


def write_talker(path, template=TEMPLATE, architecture="llama", edit=lambda writer: None):
    """A Llama that follows a letter with the next, "g" with OTHER_END, that with "x", and "z" with END.

    Its tokens are bytes, and after any other it says "a". `edit` may add to the file.
    """
    tokens = [spell([byte]) for byte in range(256)] + [END, OTHER_END, "~~"]
    chain = [*b"abcdefg", 257, *b"xyz", 256]
    axes = np.eye(WIDTH, dtype=np.float32)
    embedding, head = axes[[0] * len(tokens)], np.zeros((len(tokens), WIDTH), np.float32)
    embedding[chain], head[chain] = axes[1 : len(chain) + 1], 4 * axes[: len(chain)]

    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(1)
    writer.add_context_length(512)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([1] * 256 + [3, 3, 1])
    writer.add_token_merges(["~ ~"])
    writer.add_eos_token_id(256)
    writer.add_add_bos_token(False)
    if template:
        writer.add_chat_template(template)
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", head)
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        writer.add_tensor(f"blk.0.{name}.weight", 0 * axes)
    edit(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.read_bytes()


def add_model(store, path, config=None, **layers):
    """`path` is the manifest's, under registry.ollama.ai unless it has four parts. Returns the manifest."""

    def blob(media_type, content):
        if not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        digest = hashlib.sha256(content).hexdigest()
        (store / "blobs").mkdir(parents=True, exist_ok=True)
        (store / "blobs" / f"sha256-{digest}").write_bytes(content)
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(content)}

    document = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": blob("application/vnd.docker.container.image.v1+json", config or {"model_format": "gguf"}),
        "layers": [blob(f"application/vnd.ollama.image.{kind}", content) for kind, content in layers.items()],
    }
    manifest = store / "manifests" / (path if path.count("/") == 3 else f"registry.ollama.ai/{path}")
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps(document))
    return manifest
