"""scripts/tidy.py BUILD FILE... runs clang-tidy on the files, with each command that compiles them.

Most of clang-tidy's time goes to the headers, so files with the same flags are joined and read as one. A
batch that fails is split until each part passes or is a single file. So only a file's own run reports a
finding, and names that clash in a batch cost only time.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from bisect import bisect_left
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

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
ONLY_FOR_CODE = re.compile(r"-O.|-fPI[CE]|-fno-(math-errno|trapping-math)")
JOINED = re.compile(r'^#include "(.*)"$', re.M)  # in a unit that CMake wrote

# These lean on clang-format, which starts whatever a namespace declares in the first column.
PROSE = re.compile(r'//.*|R"(\w*)\((?s:.*?)\)\1"|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'')
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.M | re.S)
DECLARED = re.compile(
    r"^(?!TEST|INSTANTIATE|template|static_assert)(?=\w)[^=({\n]*?(\w+)(?:\(|\[|\{| [=:{]|;)", re.M
)
USING = re.compile(r"^ *using (?!namespace )[\w:]*::(\w+);", re.M)
ENTRY_POINT = re.compile(r"^(int main|void [\w:]*consume)\(", re.M)  # of a program, or of a fuzzer
# A name that is looked up in the namespaces around it.
LOOKED_UP = re.compile(r"(?<![\w.:])(?<!->)(?:[A-Z]\w*|k[A-Z]\w*|\w+(?=\())")


@dataclass
class Source:
    path: Path
    flags: list[str] | None  # None if the build does not compile it

    def __post_init__(self) -> None:
        self.text = self.path.read_text()
        code = PROSE.sub(lambda match: match[0] if match[0] == "// namespace" else "", self.text)
        imported = set(USING.findall(code))
        private = "".join(UNNAMED_NAMESPACE.findall(code))
        self.declared = set(DECLARED.findall(private)) - imported
        self.looked_up = set(LOOKED_UP.findall(code))
        words = Counter(re.findall(r"\w+", code))
        # A macro would reach the other files, and their use of a name would hide an unused using-declaration.
        self.stands_alone = (
            self.flags is None
            or ENTRY_POINT.search(code) is not None
            or "\n#define" in f"\n{code}"
            or any(words[name] == 1 for name in imported)
        )

    def joins(self, other: "Source") -> bool:
        return not (
            self.stands_alone
            or other.stands_alone
            or self.flags != other.flags
            or self.declared & other.looked_up
            or other.declared & self.looked_up
        )


def read_sources(build: Path, paths: list[Path]) -> list[Source]:
    commands: dict[Path, list[list[str] | None]] = {path: [] for path in paths}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = [flag for flag in words[1 : words.index("-o")] if not ONLY_FOR_CODE.fullmatch(flag)]
        unit = Path(entry["file"])
        for file in JOINED.findall(unit.read_text()) if unit.parent.name == "Unity" else [unit]:
            commands.get(Path(file).resolve(), []).append(flags)
    return [Source(path, flags) for path in paths for flags in commands[path] or [None]]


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
