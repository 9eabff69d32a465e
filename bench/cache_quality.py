"""What llama.cpp's quantised KV cache costs, against its own F16 cache.

The chunks and the scored positions are those of `turing eval perplexity`, so the figures go beside its table.
"""

import argparse
import json
import math
from pathlib import Path

import llama_cpp as api
import numpy as np
from llama_cpp_peer import BATCH, Peer, Row
from numpy.typing import NDArray

CACHE_TYPES = {"q4_0": api.GGML_TYPE_Q4_0, "q8_0": api.GGML_TYPE_Q8_0}


def log_probabilities(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - float(logits.max())
    return shifted - math.log(np.exp(shifted).sum())


def compare(exact: Peer, coded: Peer, chunk: list[int]) -> list[tuple[float, float, float, bool]]:
    """For each token but the first: both surprises, KL(exact || coded), and whether the likeliest agree."""
    scores = []
    rows = [Row(token, position, 0, True) for position, token in enumerate(chunk[:-1])]
    exact.forget()
    coded.forget()
    for first in range(0, len(rows), BATCH):
        batch = rows[first : first + BATCH]
        exact.step(batch)
        coded.step(batch)
        for index, row in enumerate(batch):
            p, q = log_probabilities(exact.logits(index)), log_probabilities(coded.logits(index))
            token = chunk[row.position + 1]
            scores.append((-p[token], -q[token], (np.exp(p) * (p - q)).sum(), bool(p.argmax() == q.argmax())))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--context", type=int, default=2048, help="tokens in a chunk")
    parser.add_argument("--chunks", type=int, default=4)
    parser.add_argument("--cache", choices=CACHE_TYPES, default="q4_0", help="of both keys and values")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    exact, coded = (
        Peer(arguments.model, arguments.threads, arguments.context, cache_type=cache_type)
        for cache_type in (api.GGML_TYPE_F16, CACHE_TYPES[arguments.cache])
    )
    opening = exact.encode("", framed=True)
    tokens = exact.encode(arguments.text.read_text("utf-8-sig"), framed=False)
    size = arguments.context - len(opening)
    if len(tokens) < arguments.chunks * size:
        raise SystemExit(f"{arguments.text} has only {len(tokens)} tokens")
    scores = []
    for first in range(0, arguments.chunks * size, size):
        scores += compare(exact, coded, opening + tokens[first : first + size])

    exact_surprise, surprise, divergence, agreement = np.mean(scores, axis=0)
    report = {
        "cache": arguments.cache,
        "tokens": len(scores),
        "perplexity": math.exp(surprise),
        "baseline_perplexity": math.exp(exact_surprise),
        "kl_divergence": divergence,
        "top1_agreement": agreement,
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
