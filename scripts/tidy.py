"""scripts/tidy.py BUILD FILE... runs clang-tidy on the files, with each command that compiles them.

Most of clang-tidy's time goes to the headers, so files with the same flags are joined and read as one. A
batch that fails is split until each part passes or is a single file. So only a file's own run reports a
finding, and names that clash in a batch cost only time.
"""

import os
import re
import subprocess
import sys
import tempfile
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path

from cpp_sources import Source, read_sources

# From version 22 on it skips system headers, which halves its time.
TIDY = [
    "clang-tidy-22",
    "--quiet",
    f"--config-file={Path(__file__).resolve().parents[1] / '.clang-tidy'}",
    "--extra-arg=-Wno-unknown-warning-option",
    "--extra-arg=-Wno-deprecated-declarations",
    "--extra-arg=-fno-caret-diagnostics",
]
MOST_FILES = 32


def form_batches(sources: list[Source]) -> list[list[Source]]:
    batches: list[list[Source]] = []
    for source in sources:
        for batch in batches:
            if len(batch) < MOST_FILES and all(map(source.joins, batch)):
                batch.append(source)
                break
        else:
            batches.append([source])
    return sorted(batches, key=len, reverse=True)


def split(batch: list[Source], faulty_lines: list[int]) -> tuple[list[Source], list[Source]]:
    """The files that hold those lines of the joined text, and the others; or else two halves."""
    last_lines = list(accumulate(source.text.count("\n") + 1 for source in batch))
    blamed = {bisect_left(last_lines, line) for line in faulty_lines}
    if len(blamed) in (0, len(batch)):
        blamed = set(range(len(batch) // 2))
    return [batch[i] for i in sorted(blamed)], [source for i, source in enumerate(batch) if i not in blamed]


def check(build: Path, batch: list[Source]) -> str:
    """The findings, as text."""
    first = batch[0]
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        # Included files would not do: some checks look only at the main one.
        print(*(source.text for source in batch), sep="\n", file=joined, flush=True)
        folders = sorted({f"-iquote{source.path.parent}" for source in batch})
        flags = ["-p", str(build)] if first.flags is None else ["--", *first.flags, *folders]
        file = joined.name if len(batch) > 1 else str(first.path)
        result = subprocess.run([*TIDY, file, *flags], capture_output=True, text=True)
    if result.returncode == 0:
        return ""
    if len(batch) == 1:
        return result.stdout + result.stderr or f"clang-tidy ended with {result.returncode} on {file}\n"
    lines = re.findall(rf"^{re.escape(file)}:(\d+):\d+: error", result.stdout, re.M)
    return "".join(check(build, part) for part in split(batch, [int(line) for line in lines]))


def main() -> int:
    build, *paths = (Path(argument).resolve() for argument in sys.argv[1:])
    batches = form_batches(read_sources(build, paths))
    is_clean = True
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for findings in pool.map(lambda batch: check(build, batch), batches):
            print(findings, end="", flush=True)
            is_clean &= not findings
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
