"""How far Turing and llama.cpp each stray from the float model, on the same quantised GGUF files.

The float model is transformers in float32. Needs the tests' build, for logits_probe.
"""

import argparse
import subprocess
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from llama_cpp_peer import BATCH, Peer, Row
from numpy.typing import NDArray
from transformers import AutoModelForCausalLM, AutoTokenizer

Logits = NDArray[np.float32]


def turing_logits(probe: Path, file: Path, tokens: list[int]) -> Logits:
    command = [str(probe), str(file), ",".join(map(str, tokens)), "cpu"]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return np.frombuffer(output, np.float32).reshape(len(tokens), -1)


def peer_logits(peer: Peer, tokens: list[int]) -> Logits:
    peer.forget()
    peer.step(Row(token, position, 0, True) for position, token in enumerate(tokens))
    return np.stack([peer.logits(row) for row in range(len(tokens))])


def divergence(reference: torch.Tensor, logits: Logits) -> float:
    """Mean KL in nats a token, from log-probabilities `reference`."""
    other = torch.tensor(logits, dtype=torch.float64).log_softmax(-1)
    return float((reference.exp() * (reference - other)).sum(-1).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the float model's hub id or folder")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--chunks", type=int, default=8, help=f"of {BATCH} tokens")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--probe", type=Path, default=Path(__file__).parent.parent / "build" / "logits_probe")
    arguments = parser.parse_args()

    tokens = AutoTokenizer.from_pretrained(arguments.model).encode(arguments.text.read_text("utf-8"))
    if len(tokens) < arguments.chunks * BATCH:
        raise SystemExit(f"{arguments.text} has only {len(tokens)} tokens")
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    peers = {file: Peer(str(file), arguments.threads, BATCH) for file in arguments.files}
    ours: dict[Path, list[float]] = {file: [] for file in peers}
    theirs: dict[Path, list[float]] = {file: [] for file in peers}
    for first in range(0, arguments.chunks * BATCH, BATCH):
        chunk = tokens[first : first + BATCH]
        with torch.no_grad():
            reference = model(torch.tensor([chunk])).logits[0].double().log_softmax(-1)
        for file, peer in peers.items():
            ours[file].append(divergence(reference, turing_logits(arguments.probe, file, chunk)))
            theirs[file].append(divergence(reference, peer_logits(peer, chunk)))

    print("| File | Turing's KL | llama.cpp's | Ratio |\n| --- | --- | --- | --- |")
    for file in peers:
        own, other = mean(ours[file]), mean(theirs[file])
        print(f"| {file.stem} | {own:.3g} | {other:.3g} | {own / other:.2f} |")


if __name__ == "__main__":
    main()
