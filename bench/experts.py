"""Decoding speed and expert hits against the memory budget, beside llama.cpp under demand paging.

Each run starts with the file out of the page cache. docs/experts.md describes the measures.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from urllib.request import Request

from plot import Panel, Series, plot
from serving import Client, served
from speed import BENCH

MIB = 2**20
CONTEXT = 1024
LONGEST_PROMPT = 2000  # characters


@dataclass
class Run:
    speed: float
    resident: float  # this and the next two are percentages
    hits: float
    prefetched: float
    peak: float  # this and the next are in MiB
    cached: float
    replies: list[str]


def read_prompts(path: Path, each: int) -> list[str]:
    """A few of each category of Spec-Bench's, with the categories taking turns."""
    categories: dict[str, list[str]] = {}
    for line in path.read_text().splitlines():
        question = json.loads(line)
        if len(question["turns"][0]) <= LONGEST_PROMPT:
            categories.setdefault(question["category"], []).append(question["turns"][0])
    return [
        prompts[index] for index in range(each) for prompts in categories.values() if index < len(prompts)
    ]


def forget(file: Path) -> None:
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def chat(client: Client, prompt: str, tokens: int) -> tuple[str, int, float]:
    """A seeded reply, the tokens after its first, and the seconds that those took."""
    body = {"model": client.model, "messages": [{"role": "user", "content": prompt}], "stream": True}
    body |= {"max_tokens": tokens, "seed": 1, "temperature": 0.7, "stream_options": {"include_usage": True}}
    headers = {"Content-Type": "application/json"}
    text, times = "", []
    with client.opener.open(
        Request(f"{client.url}/v1/chat/completions", json.dumps(body).encode(), headers)
    ) as reply:
        for event in (json.loads(line[6:]) for line in reply if line.startswith(b"data: {")):
            text += "".join(choice["delta"].get("content") or "" for choice in event["choices"])
            if text:
                times.append(time.perf_counter())
    return text, event["usage"]["completion_tokens"] - 1, times[-1] - times[0]


def metric(client: Client, pattern: str) -> float:
    report = client.opener.open(f"{client.url}/metrics").read().decode()
    return sum(float(line.split()[-1]) for line in report.splitlines() if re.match(pattern, line))


def expert_mib(arguments: argparse.Namespace) -> float:
    plan = subprocess.check_output([arguments.turing, "plan", arguments.file, "--ram", "1T"], text=True)
    size, unit = re.findall(r"experts +([\d.]+) (.)iB", plan)[0]
    return float(size) * (1024 if unit == "G" else 1)


def run_ours(arguments: argparse.Namespace, prompts: list[str], budget: int, *flags: str) -> Run:
    limits = ["--memory", f"{budget}M", "--context", str(CONTEXT), "--parallel", "1"]
    forget(arguments.file)
    with served(arguments, arguments.file, *limits, *flags) as client:
        results = [
            (*chat(client, prompt, arguments.tokens), metric(client, 'turing_elastic_bytes.*"experts"'))
            for prompt in prompts
        ]
        replies, tokens, seconds, slots = zip(*results, strict=True)
        hits, prefetched, misses = (
            metric(client, f'turing_expert_lookups_total.*outcome="{outcome}".*phase="decode"')
            for outcome in ("hit", "prefetched", "miss")
        )
        peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{client.pid}/status").read_text())[0]
    look_ups = hits + prefetched + misses
    return Run(
        speed=sum(tokens) / sum(seconds),
        resident=100 * mean(slots) / MIB / expert_mib(arguments) if look_ups else 100,
        hits=100 * hits / look_ups if look_ups else 100,
        prefetched=100 * prefetched / look_ups if look_ups else 0,
        peak=int(peak) / 1024,
        cached=int(subprocess.check_output(["fincore", "-bn", "-o", "RES", arguments.file])) / MIB,
        replies=list(replies),
    )


@contextmanager
def memory_group(parent: Path, budget: int) -> Iterator[Path]:
    group = parent / f"turing-bench-{os.getpid()}"
    group.mkdir()
    try:
        limit = next(
            path for name in ("memory.max", "memory.limit_in_bytes") if (path := group / name).exists()
        )
        limit.write_text(str(budget * MIB))
        yield group
    finally:
        group.rmdir()


def run_paged(arguments: argparse.Namespace, chats: list[dict[str, str]], budget: int) -> float:
    forget(arguments.file)
    command = [sys.executable, str(BENCH / "paged_peer.py"), str(arguments.file), str(arguments.threads)]
    with memory_group(arguments.cgroup, budget) as group:
        command += [str(group / "cgroup.procs"), str(arguments.patience)]
        done = subprocess.run(command, input=json.dumps(chats), capture_output=True, text=True, check=True)
    return float(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a GGUF file")
    parser.add_argument("--prompts", type=Path, required=True, help="Spec-Bench's questions, as JSON lines")
    parser.add_argument("--each", type=int, default=1, help="prompts of each category")
    parser.add_argument("--tokens", type=int, default=64, help="of each reply")
    parser.add_argument("--budgets", required=True, help="in MiB, such as 300,500,700")
    parser.add_argument("--cgroup", type=Path, help="a memory cgroup, in which the peer gets one of its own")
    parser.add_argument("--patience", type=float, default=20, help="seconds of decoding, for the peer")
    parser.add_argument("--chats", type=Path, help="saves the prompts and replies")
    parser.add_argument("--plot", type=Path, help="saves an SVG")
    parser.add_argument("--turing", type=Path, default=BENCH.parent / "build" / "turing")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    prompts = read_prompts(arguments.prompts, arguments.each)

    names = "Turing", "without prefetch", "llama.cpp, paged"
    speeds, hits = [Series(name, []) for name in names], [Series(name, []) for name in names[:2]]
    print("| Budget | Resident | Hits | Prefetching | Tokens/s | Without prefetch | Paged | Peak | Cached |")
    print("|---" * 9 + "|")
    replies = None
    for budget in map(int, arguments.budgets.split(",")):
        eager, lazy = (
            run_ours(arguments, prompts, budget),
            run_ours(arguments, prompts, budget, "--no-prefetch"),
        )
        replies = replies or eager.replies
        if not replies == eager.replies == lazy.replies:
            raise SystemExit(f"the replies changed at {budget} MiB")
        chats = [{"prompt": prompt, "reply": reply} for prompt, reply in zip(prompts, replies, strict=True)]
        if arguments.chats:
            arguments.chats.write_text("".join(json.dumps(each) + "\n" for each in chats))
        paged = run_paged(arguments, chats, budget) if arguments.cgroup else 0
        ahead = eager.hits + eager.prefetched
        values = eager.speed, lazy.speed, paged, ahead, lazy.hits
        for series, value in zip(speeds + hits, values, strict=True):
            series.points.append((budget, value))
        print(
            f"| {budget} MiB | {lazy.resident:.0f}% | {lazy.hits:.1f}% | {ahead:.1f}% | {eager.speed:.1f} |"
            f" {lazy.speed:.1f} | {paged:.1f} |"
            f" {max(eager.peak, lazy.peak):.0f} MiB | {eager.cached:.0f} MiB |",
            flush=True,
        )
    if arguments.plot:
        panels = [Panel("Tokens a second", speeds), Panel("Look-ups found in the cache, %", hits)]
        arguments.plot.write_text(plot(panels, "Memory budget, MiB"))


if __name__ == "__main__":
    main()
