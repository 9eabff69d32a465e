"""llama.cpp through its C interface, with its own default parameters.

The `Llama` class of llama-cpp-python would turn flash attention off, so it is not used.
Run as a script, this times one file as `turing bench` does and prints the same JSON keys.
"""

import argparse
import ctypes
import json
import random
import struct
import time
from collections.abc import Iterable
from typing import NamedTuple

import llama_cpp as api
import numpy as np
from numpy.typing import NDArray

BATCH = 512


class Row(NamedTuple):
    token: int
    position: int
    sequence: int
    wants_logits: bool


class Peer:
    def __init__(
        self,
        path: str,
        threads: int,
        context: int,
        sequences: int = 1,
        repacks: bool = True,
        cache_type: int | None = None,
    ) -> None:
        api.llama_backend_init()
        loading = api.llama_model_default_params()
        loading.use_extra_bufts = repacks  # into memory of its own, which cannot be paged out
        self.model = api.llama_model_load_from_file(path.encode(), loading)
        if not self.model:
            raise SystemExit(f"llama.cpp cannot load {path}")
        self.vocabulary: int = api.llama_vocab_n_tokens(api.llama_model_get_vocab(self.model))
        parameters = api.llama_context_default_params()
        parameters.n_ctx = context * sequences
        parameters.n_seq_max = sequences
        parameters.n_threads = parameters.n_threads_batch = threads
        if cache_type is not None:
            parameters.type_k = parameters.type_v = cache_type
            parameters.flash_attn_type = api.LLAMA_FLASH_ATTN_TYPE_ENABLED  # which quantised values need
        self.context = api.llama_init_from_model(self.model, parameters)
        if not self.context:
            raise SystemExit(f"llama.cpp cannot make a context for {path}")
        self.batch = api.llama_batch_init(BATCH, 0, 1)

    def encode(self, text: str, framed: bool) -> list[int]:
        """Spellings of control tokens stay text. `framed` adds the model's BOS, if it uses one."""
        spelled = text.encode()
        tokens = (api.llama_token * (len(spelled) + 8))()
        vocabulary = api.llama_model_get_vocab(self.model)
        count = api.llama_tokenize(vocabulary, spelled, len(spelled), tokens, len(tokens), framed, False)
        return list(tokens[:count])

    def forget(self) -> None:
        api.llama_memory_clear(api.llama_get_memory(self.context), False)

    def step(self, rows: Iterable[Row]) -> None:
        for index, row in enumerate(rows):
            self.batch.token[index] = row.token
            self.batch.pos[index] = row.position
            self.batch.n_seq_id[index] = 1
            self.batch.seq_id[index][0] = row.sequence
            self.batch.logits[index] = row.wants_logits
            self.batch.n_tokens = index + 1
        if api.llama_decode(self.context, self.batch) != 0:
            raise SystemExit("llama_decode failed")
        api.llama_synchronize(self.context)

    def logits(self, row: int) -> NDArray[np.float32]:
        """Valid until the next step."""
        return np.ctypeslib.as_array(api.llama_get_logits_ith(self.context, row), (self.vocabulary,))

    def prefill(self, count: int, sequence: int) -> None:
        rows = [Row(random.randrange(self.vocabulary), i, sequence, i == count - 1) for i in range(count)]
        for first in range(0, count, BATCH):
            self.step(rows[first : first + BATCH])

    def fill(self, count: int, sequence: int) -> None:
        """Leaves `count` tokens in the cache, of which only the first batch are computed."""
        self.prefill(min(count, BATCH), sequence)
        if count <= BATCH:
            return
        size = api.llama_state_seq_get_size(self.context, sequence)
        saved = (ctypes.c_uint8 * size)()
        api.llama_state_seq_get_data(self.context, saved, size, sequence)
        state = lengthen(bytes(saved), count, sequence)
        longer = (ctypes.c_uint8 * len(state)).from_buffer_copy(state)
        api.llama_state_seq_set_data(self.context, longer, len(state), sequence)
        if api.llama_memory_seq_pos_max(api.llama_get_memory(self.context), sequence) != count - 1:
            raise SystemExit("llama.cpp refused the lengthened cache")


def lengthen(state: bytes, count: int, sequence: int) -> bytes:
    """Repeats the keys and values in the saved state of BATCH tokens until there are `count`."""

    def cells(length: int) -> bytes:
        entries = (struct.pack("<iIi", position, 1, sequence) for position in range(length))
        return struct.pack("<I", length) + b"".join(entries)

    head, found, rest = state.partition(cells(BATCH))
    if not found or struct.unpack_from("<I", rest)[0] != 0:
        raise SystemExit("llama.cpp saved its cache in a form that is not known here")
    at = 16  # past a flag for transposed values, the count of layers and two zeros
    parts = [head, cells(count), rest[:at]]
    for _ in range(2 * struct.unpack_from("<I", rest, 4)[0]):  # each layer's keys, then each one's values
        row_bytes = struct.unpack_from("<Q", rest, at + 4)[0]
        rows = rest[at + 12 : at + 12 + BATCH * row_bytes]
        parts += [rest[at : at + 12], (rows * (count // BATCH + 1))[: count * row_bytes]]
        at += 12 + len(rows)
    return b"".join([*parts, rest[at:]])


def time_prefill(peer: Peer, tokens: int) -> float:
    peer.forget()
    start = time.perf_counter()
    peer.prefill(tokens, 0)
    return tokens / (time.perf_counter() - start)


def time_decode(peer: Peer, sequences: int, depth: int, tokens: int) -> float:
    peer.forget()
    for sequence in range(sequences):
        peer.fill(depth, sequence)
    latest = [random.randrange(peer.vocabulary) for _ in range(sequences)]
    start = time.perf_counter()
    for position in range(depth, depth + tokens):
        peer.step(Row(token, position, sequence, True) for sequence, token in enumerate(latest))
        latest = [int(peer.logits(row).argmax()) for row in range(sequences)]
    return sequences * tokens / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for name in ("--threads", "--prompt-tokens", "--tokens", "--depth"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--sequences", required=True)
    arguments = parser.parse_args()
    counts = [int(count) for count in arguments.sequences.split(",")]

    context = max(arguments.prompt_tokens, arguments.depth + arguments.tokens)
    peer = Peer(arguments.model, arguments.threads, context, max(counts))
    time_prefill(peer, min(64, context))  # touches the weights
    prefill = None
    if arguments.prompt_tokens > 0:
        prefill = {"tokens_per_second": time_prefill(peer, arguments.prompt_tokens)}
    decode = [
        {"sequences": count, "tokens_per_second": time_decode(peer, count, arguments.depth, arguments.tokens)}
        for count in counts
    ]
    print(json.dumps({"prefill": prefill, "decode": decode}))


if __name__ == "__main__":
    main()
