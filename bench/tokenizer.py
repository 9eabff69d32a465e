"""Times our tokenizer and Hugging Face's `tokenizers` on one thread, after checking that their ids agree."""

import argparse
import json
import os
import random
import subprocess
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
PROMPT_CHARACTERS = 4000
ROUNDS = 3
# Latin, Greek, Cyrillic, Arabic, Devanagari, kana, Han, Hangul and emoji.
SCRIPTS = [(0x61, 0x7A), (0x3B1, 0x3C9), (0x430, 0x44F), (0x627, 0x64A), (0x905, 0x94C), (0x3041, 0x3093)]
SCRIPTS += [(0x4E00, 0x5FFF), (0xAC00, 0xB0FF), (0x1F600, 0x1F64F)]


def mixed_script_text() -> str:
    """Invented words whose frequencies follow Zipf's law, as a word cache would meet them."""
    rng = random.Random(0)
    scripts = rng.choices(SCRIPTS, k=20_000)
    words = ["".join(chr(rng.randint(*script)) for _ in range(rng.randint(1, 8))) for script in scripts]
    return " ".join(rng.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=50_000))


def prompts(text: str) -> list[str]:
    return [text[start : start + PROMPT_CHARACTERS] for start in range(0, len(text), PROMPT_CHARACTERS)]


def run_probe(probe: Path, folder: Path, texts: list[str]) -> Any:
    return json.loads(subprocess.check_output([probe, folder], input=json.dumps(texts), text=True))


def compare(probe: Path, folder: Path) -> None:
    start = time.perf_counter()
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    their_load = time.perf_counter() - start
    reference.no_padding()
    reference.no_truncation()
    our_load = run_probe(probe, folder, [])["load_seconds"]
    print(f"  {'load':14}{our_load * 1e3:7.0f} ms   against {their_load * 1e3:5.0f} ms")

    workloads = {
        "English": prompts("".join(topics.values())),
        "mixed scripts": prompts(mixed_script_text()),
        "150,000 runs": [character * 150_000 for character in "q\n 山"],
    }
    for name, texts in workloads.items():
        ours = theirs = float("inf")
        for _ in range(ROUNDS):
            results = run_probe(probe, folder, texts)["texts"]
            ours = min(ours, sum(result["seconds"] for result in results))
            start = time.perf_counter()
            encodings = reference.encode_batch_fast(texts, add_special_tokens=False)  # skips the offsets
            theirs = min(theirs, time.perf_counter() - start)
            if [result["ids"] for result in results] != [encoding.ids for encoding in encodings]:
                raise SystemExit(f"the ids differ on {name}")
        size = sum(len(text.encode()) for text in texts) / 1e6
        print(f"  {name:14}{size / ours:7.1f} MB/s against {size / theirs:5.1f} MB/s  {theirs / ours:4.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="hub ids or folders")
    parser.add_argument("--probe", type=Path, default=Path(__file__).parent.parent / "build/tokenizer_probe")
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    for model in arguments.models:
        print(model)
        folder = (
            Path(model) if Path(model).is_dir() else Path(hf_hub_download(model, "tokenizer.json")).parent
        )
        compare(arguments.probe, folder)


if __name__ == "__main__":
    main()
