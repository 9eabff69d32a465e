"""Times Turing and a natively built llama.cpp on the same GGUF files, alternating.

Each round starts both afresh, in turn, and a ratio is the median of the rounds' ratios, so that a
machine whose speed drifts treats them alike.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

BENCH = Path(__file__).resolve().parent


@dataclass
class Round:
    ours: dict[str, Any]
    peer: dict[str, Any]


def loads_of(report: dict[str, Any]) -> dict[str, dict[str, float]]:
    loads = {"prefill": report["prefill"]} if report["prefill"] else {}
    for load in report["decode"]:
        loads["decode" if load["sequences"] == 1 else f"{load['sequences']} sequences"] = load
    return loads


def figure(report: dict[str, Any], load: str, key: str = "tokens_per_second") -> float:
    return loads_of(report)[load][key]


def report_of(command: list[str]) -> dict[str, Any]:
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stderr[-2000:]}")
    return dict(json.loads(result.stdout))


def run_round(arguments: argparse.Namespace, file: Path, peer_first: bool) -> Round:
    load = [str(file), "--sequences", arguments.sequences, "--threads", str(arguments.threads)]
    load += ["--prompt-tokens", str(arguments.prompt_tokens), "--tokens", str(arguments.tokens)]
    load += ["--depth", str(arguments.depth)]
    commands = {
        "ours": [str(arguments.turing), "bench", *load, "--json", "--repeats", "1", "--device", "cpu"],
        "peer": [sys.executable, str(BENCH / "llama_cpp_peer.py"), *load],
    }
    return Round(**{side: report_of(commands[side]) for side in sorted(commands, reverse=peer_first)})


def ratios(rounds: list[Round], load: str) -> list[float]:
    return [figure(each.ours, load) / figure(each.peer, load) for each in rounds]


def print_row(cells: Iterable[str]) -> None:
    print("| " + " | ".join(cells) + " |")


def print_speeds(results: dict[Path, list[Round]]) -> None:
    print_row(["File", "Load", "Turing, tokens/s", "llama.cpp", "Ratio (range)", "Share of the ceiling"])
    print_row(["---"] * 6)
    loads = loads_of(next(iter(results.values()))[0].ours)
    for load in loads:
        for file, rounds in results.items():
            spread = ratios(rounds, load)
            ours = median(figure(each.ours, load) for each in rounds)
            peer = median(figure(each.peer, load) for each in rounds)
            share = median(figure(each.ours, load, "share_of_ceiling") for each in rounds)
            ratio = f"{median(spread):.2f} ({min(spread):.2f}-{max(spread):.2f})"
            print_row([file.stem, load, f"{ours:.1f}", f"{peer:.1f}", ratio, f"{share:.0%}"])
    for load in loads:
        mean = geometric_mean(median(ratios(rounds, load)) for rounds in results.values())
        print_row(["geometric mean", load, "", "", f"{mean:.2f}", ""])


def print_machine(results: dict[Path, list[Round]]) -> None:
    reports = [each.ours for rounds in results.values() for each in rounds]
    read = median(report["ceilings"]["read_bytes_per_second"] for report in reports)
    int8 = median(report["ceilings"]["int8_operations_per_second"] for report in reports)
    print(f"{reports[0]['device']}: reads {read / 1e9:.1f} GB/s, {int8 / 1e9:.0f} int8 GOP/s")
    for file, rounds in results.items():
        peak = max(each.ours["peak_memory_bytes"] for each in rounds)
        size, cache = file.stat().st_size, rounds[0].ours["kv_bytes"]
        print(f"{file.stem}: peak memory {peak / 1e6:.0f} MB; file {size / 1e6:.0f}, KV {cache / 1e6:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--turing", type=Path, default=BENCH.parent / "build" / "turing")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--prompt-tokens", type=int, default=512, help="to prefill; 0 skips that")
    parser.add_argument("--sequences", default="1,4", help="how many decode together, in each load")
    parser.add_argument("--tokens", type=int, default=64, help="to decode in each sequence")
    parser.add_argument("--depth", type=int, default=16, help="tokens in the cache before decoding")
    arguments = parser.parse_args()

    results: dict[Path, list[Round]] = {file: [] for file in arguments.files}
    for number in range(arguments.rounds):
        for file, rounds in results.items():
            rounds.append(run_round(arguments, file, peer_first=number % 2 == 1))
            shown = ", ".join(f"{load} {ratios(rounds, load)[-1]:.2f}" for load in loads_of(rounds[0].ours))
            print(f"round {number + 1}, {file.name}: {shown}", file=sys.stderr)
    print_speeds(results)
    print()
    print_machine(results)


if __name__ == "__main__":
    main()
