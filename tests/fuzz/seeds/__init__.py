"""Small, sound inputs for the fuzzers to start from."""

from fuzz.seeds.caches import parcel
from fuzz.seeds.checkpoints import adapter, safetensors, tgate
from fuzz.seeds.gguf_files import gguf
from fuzz.seeds.texts import binding, jinja, tokenizer, vocabulary

FUZZERS = {
    seeds.__name__: seeds
    for seeds in [gguf, safetensors, tgate, adapter, tokenizer, vocabulary, jinja, binding, parcel]
}


def write_seeds(fuzzer, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(FUZZERS[fuzzer]()):
        (folder / f"seed-{number}").write_bytes(seed)
