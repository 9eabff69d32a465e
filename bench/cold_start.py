"""Time to the first token, from a warm cache and from the disk, beside llama.cpp and beside plain reading.

Turing is timed from outside, from the start of its process to its first byte of output. llama.cpp is timed
from inside a process that has already started Python and loaded its libraries, so it is given that for free.
A virtual machine may hand idle memory back to its host, and then pays for the next touch of each page. So
that no program gains from the one before it, every run starts with free memory in the same state: `recycled`,
just used and freed, which is as cheap as a physical machine's; or `idle` for some seconds.
With `--device cuda`, llama.cpp and the .tgate file, which is packed for a CPU, are left out.
Only the copies that this script makes are ever dropped from the cache.
"""

import argparse
import mmap
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

PROMPT = "The capital of France is"
CONTEXT = 4096
IDLE_SECONDS = 4


def time_turing(turing: Path, model: Path, device: str, threads: int, prompt: str) -> float:
    command = [
        str(turing),
        "run",
        str(model),
        prompt,
        "--raw",
        "--max-tokens=1",
        "--temperature=0",
        "--logprobs=1",
        "--speculate=off",
    ]
    command += [f"--device={device}", f"--threads={threads}", f"--context={CONTEXT}"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        first = process.stdout.read(1)
        seconds = time.perf_counter() - start
        process.stdout.read()
    if not first or process.returncode != 0:
        raise SystemExit(f"turing gave no token for {model}")
    return seconds


def run_as_peer(model: Path, threads: int, prompt: str) -> None:
    import llama_cpp as api
    from llama_cpp_peer import Peer, Row

    text = prompt.encode()
    tokens = (api.llama_token * CONTEXT)()
    start = time.perf_counter()
    peer = Peer(str(model), threads, CONTEXT)
    vocabulary = api.llama_model_get_vocab(peer.model)
    count = api.llama_tokenize(vocabulary, text, len(text), tokens, CONTEXT, True, True)
    peer.step(Row(tokens[i], i, 0, i == count - 1) for i in range(count))
    peer.logits(count - 1).argmax()
    print(time.perf_counter() - start)


def time_peer(python: str, model: Path, threads: int, prompt: str) -> float:
    command = [python, __file__, str(model), "--as-peer", f"--threads={threads}", f"--prompt={prompt}"]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def time_reading(path: Path) -> float:
    buffer = bytearray(1 << 20)
    start = time.perf_counter()
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
    return time.perf_counter() - start


def drop_from_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def prepare_memory(state: str, size: int) -> None:
    if state == "idle":
        time.sleep(IDLE_SECONDS)
        return
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(range(0, size, mmap.PAGESIZE)))


def compare(arguments: argparse.Namespace, folder: Path) -> None:
    # Each program has a file of its own, which is cached as its own reads left it.
    gguf, peers_gguf, tgate = folder / "ours.gguf", folder / "theirs.gguf", folder / "ours.tgate"
    shutil.copyfile(arguments.model, gguf)
    settings = {"threads": arguments.threads, "prompt": arguments.prompt}
    turing = partial(time_turing, arguments.turing, device=arguments.device, **settings)
    ways: dict[str, tuple[Callable[[Path], float], Path]] = {
        "reading the file": (time_reading, peers_gguf),
        "llama.cpp": (partial(time_peer, arguments.peer, **settings), peers_gguf),
        "Turing, GGUF": (turing, gguf),
        "Turing, .tgate": (turing, tgate),
    }
    if arguments.device == "cuda":
        ways = {"reading the file": (time_reading, gguf), "Turing, GGUF": (turing, gguf)}
    else:
        shutil.copyfile(arguments.model, peers_gguf)
        subprocess.run(
            [arguments.turing, "convert", gguf, "-o", tgate], check=True, stdout=subprocess.DEVNULL
        )
    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(arguments.rounds):
        for name, (measure, path) in ways.items():
            drop_from_cache(path)
            for state in ("cold", "warm"):
                prepare_memory(arguments.memory, 3 * path.stat().st_size)
                times.setdefault((name, state), []).append(1000 * measure(path))

    print("| Milliseconds: median (least to most) | Warm | Cold |\n|---|---|---|")
    for name in ways:
        cells = [times[name, state] for state in ("warm", "cold")]
        shown = [f"{statistics.median(cell):.0f} ({min(cell):.0f} to {max(cell):.0f})" for cell in cells]
        print(f"| {name} | {' | '.join(shown)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("--turing", type=Path, default=Path("build/turing"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peer", default=sys.executable, help="a Python that has llama-cpp-python")
    parser.add_argument("--folder", type=Path, default=Path("build"), help="on the disk to measure")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--memory", choices=["recycled", "idle"], default="recycled")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_peer:
        run_as_peer(arguments.model, arguments.threads, arguments.prompt)
        return
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        compare(arguments, Path(folder))


if __name__ == "__main__":
    main()
