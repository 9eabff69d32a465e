"""Times transformers in BF16 under CUDA graphs on the steps that gpu_bench times; prints one line of JSON."""

import json
import statistics
import sys
import time
from typing import Any

import torch
from transformers import AttentionInterface, AutoModelForCausalLM, DynamicCache, LlamaConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward

LLAMAS = {"1B": (16, 2048, 8192), "8B": (32, 4096, 14336)}
VOCABULARY, QUERY_HEADS, KEY_HEADS = 128256, 32, 8

# Under a name that has no mask function, no mask is built, and so PyTorch picks its flash kernels.
AttentionInterface.register("unmasked", sdpa_attention_forward)


class ExactCache(DynamicCache):
    """Holds just the positions in use, and writes the newest in place."""

    def __init__(self, layers: int, sequences: int, context: int, head_width: int) -> None:
        super().__init__()
        self.store = torch.randn(layers, 2, sequences, KEY_HEADS, context, head_width, dtype=torch.bfloat16)

    def update(
        self, key_states: Any, value_states: Any, layer_idx: int, *_: Any, **__: Any
    ) -> tuple[Any, Any]:
        all_keys, all_values = self.store[layer_idx]
        all_keys[:, :, -key_states.shape[2] :] = key_states
        all_values[:, :, -value_states.shape[2] :] = value_states
        return all_keys, all_values


def median_milliseconds(model: Any, sequences: int, count: int, end: int) -> float:
    tokens = torch.randint(VOCABULARY, (sequences, count))
    positions = torch.arange(end - count, end).expand(sequences, -1)
    cache = ExactCache(model.config.num_hidden_layers, sequences, end, model.config.head_dim)
    arguments = {"position_ids": positions, "past_key_values": cache, "logits_to_keep": 1}
    model(tokens, **arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(tokens, **arguments)
    times = []
    for _ in range(7 if count > 1 else 31):
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return round(1000 * statistics.median(times), 3)


@torch.no_grad()
def measure(size: str) -> dict[str, Any]:
    layers, width, hidden = LLAMAS[size]
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=hidden,
        num_attention_heads=QUERY_HEADS,
        num_key_value_heads=KEY_HEADS,
    )
    model = AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call]
        config, dtype=torch.bfloat16, attn_implementation="unmasked"
    ).eval()
    steps = {f"prefill_{tokens}": (1, tokens, tokens) for tokens in (128, 512, 2048)}
    steps |= {f"decode_{sequences}": (sequences, 1, 512) for sequences in (1, 8, 16, 32)}
    steps["decode_1_long"] = (1, 1, 8192)
    times = {name: median_milliseconds(model, *step) for name, step in steps.items()}
    return {"model": f"{size} transformers BF16", **times}


if __name__ == "__main__":
    torch.set_default_device("cuda")
    for size in sys.argv[1:]:
        print(json.dumps(measure(size)), flush=True)
