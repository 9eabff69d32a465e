"""How the build compiles each C++ file, and the names that the file declares and uses."""

import json
import re
import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

ONLY_FOR_CODE = re.compile(r"-O.|-fPI[CE]|-fno-(math-errno|trapping-math)")
JOINED = re.compile(r'^#include "(.*)"$', re.M)  # in a unit that CMake wrote

# These lean on clang-format, which starts whatever a namespace declares in the first column.
PROSE = re.compile(r'//.*|R"(\w*)\((?s:.*?)\)\1"|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'')
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.M | re.S)
DECLARED = re.compile(
    r"^(?!TEST|INSTANTIATE|template|static_assert|namespace|using (?:enum|namespace))"
    r"(?=\w)[^=({\n]*?(\w+)(?:\(|\[|\{| [=:{]| final|;)",
    re.M,
)
USING = re.compile(r"^ *using (?!namespace )[\w:]*::(\w+);", re.M)
ENTRY_POINT = re.compile(r"^(int main|void [\w:]*consume)\(", re.M)  # of a program, or of a fuzzer
# A name that is looked up in the namespaces around it.
LOOKED_UP = re.compile(r"(?<![\w.:])(?<!->)(?:[A-Z]\w*|k[A-Z]\w*|\w+(?=\())")


@dataclass
class Source:
    path: Path
    flags: list[str] | None  # None if the build does not compile it
    is_joined: bool = False  # with its neighbours, by the build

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
    """Each file, once for each command that compiles it."""
    sources: dict[Path, list[Source]] = {path: [] for path in paths}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = [flag for flag in words[1 : words.index("-o")] if not ONLY_FOR_CODE.fullmatch(flag)]
        unit = Path(entry["file"])
        is_joined = unit.parent.name == "Unity"
        for file in JOINED.findall(unit.read_text()) if is_joined else [unit]:
            if (path := Path(file).resolve()) in sources:
                sources[path].append(Source(path, flags, is_joined))
    return [source for path in paths for source in sources[path] or [Source(path, None)]]
