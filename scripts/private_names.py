"""scripts/private_names.py BUILD FILE... finds private names that would meet another in a joined unit.

A call could there go to a neighbour's function, if that is the better overload. All files of a folder count
as neighbours, since a new one moves the units' ends.
"""

import re
import sys
from functools import cache
from itertools import permutations
from pathlib import Path

from cpp_sources import DECLARED, PROSE, Source, read_sources

INCLUDE = re.compile(r'^#include "(.*)"', re.M)
ALIAS = re.compile(r"^using (\w+) =", re.M)  # which may be repeated, and is an error if it differs


@cache
def names_from_headers(path: Path, roots: tuple[Path, ...]) -> set[str]:
    names: set[str] = set()
    for name in INCLUDE.findall(path.read_text()):
        for header in (root / name for root in roots if (root / name).exists()):
            names.update(
                DECLARED.findall(PROSE.sub("", header.read_text())), names_from_headers(header, roots)
            )
    return names


def clashes(owner: Source, other: Source) -> set[str]:
    roots = tuple(Path(flag[2:]) for flag in other.flags or [] if flag.startswith("-I"))
    taken = other.declared | other.looked_up & names_from_headers(other.path, roots)
    return (owner.declared & taken) - (set(ALIAS.findall(owner.text)) & set(ALIAS.findall(other.text)))


def main() -> int:
    build, *paths = (Path(argument).resolve() for argument in sys.argv[1:])
    findings = set()
    neighbours = sorted({file for path in paths for file in path.parent.glob("*.cpp")})
    joined = [source for source in read_sources(build, neighbours) if source.is_joined]
    for owner, other in permutations(joined, 2):
        if owner.path.parent == other.path.parent and owner.path != other.path:
            for name in clashes(owner, other):
                findings.add(f"{owner.path}: its private {name} is another thing in {other.path.name}")
    for finding in sorted(findings):
        print(finding)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
