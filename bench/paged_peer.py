"""llama.cpp over a mapped file in a memory cgroup, which leaves it to the kernel to page experts in and out.

It reads chats as JSON, is fed each reply a token at a time, and prints its tokens a second. The interpreter
is not counted against the cgroup's limit.
"""

import json
import os
import sys
import time
from pathlib import Path

import llama_cpp as api
from llama_cpp_peer import BATCH, Peer, Row


def tokenize(peer: Peer, text: str) -> list[int]:
    data = text.encode()
    tokens = (api.llama_token * len(data))()
    vocabulary = api.llama_model_get_vocab(peer.model)
    return list(tokens[: api.llama_tokenize(vocabulary, data, len(data), tokens, len(data), False, True)])


def main() -> None:
    path, threads, members, patience = sys.argv[1:]
    chats = json.load(sys.stdin)
    Path(members).write_text(str(os.getpid()))
    peer = Peer(path, int(threads), 1024, repacks=False)
    tokens, seconds = 0, 0.0
    for chat in chats:
        peer.forget()
        prompt = tokenize(peer, chat["prompt"])[:BATCH]
        peer.step(Row(token, position, 0, False) for position, token in enumerate(prompt))
        for position, token in enumerate(tokenize(peer, chat["reply"]), len(prompt)):
            start = time.perf_counter()
            peer.step([Row(token, position, 0, True)])
            tokens, seconds = tokens + 1, seconds + time.perf_counter() - start
            if seconds > float(patience):
                return print(tokens / seconds)
    print(tokens / seconds)


if __name__ == "__main__":
    main()
