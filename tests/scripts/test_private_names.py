"""Names that would meet in a joined unit are found, and no others."""

import json
import subprocess
import sys

import pytest


def private(declaration):
    return f"namespace {{\n{declaration}\n}}  // namespace\n"


ASK = private("int ask(int n) { return n; }")


@pytest.fixture
def check(request, tmp_path):
    def run(a, b):
        unit = tmp_path / "Unity" / "unit.cxx"
        unit.parent.mkdir()
        unit.write_text(f'#include "{tmp_path}/a.cpp"\n\n#include "{tmp_path}/b.cpp"\n')
        headers = {"outer.hpp": '#include "inner.hpp"\n', "inner.hpp": "int ask(long n);\n"}
        for name, text in {"a.cpp": a, "b.cpp": b, **headers}.items():
            (tmp_path / name).write_text(text)
        commands = [{"file": str(unit), "command": f"c++ -I{tmp_path} -o x.o -c {unit}"}]
        (tmp_path / "compile_commands.json").write_text(json.dumps(commands))
        script = request.config.rootpath / "scripts" / "private_names.py"
        result = subprocess.run(
            [sys.executable, script, tmp_path, tmp_path / "b.cpp"], capture_output=True, text=True
        )
        assert result.returncode == (result.stdout != ""), result.stderr
        return result.stdout

    return run


def test_two_private_overloads_clash(check):
    assert "a.cpp: its private ask is another thing in b.cpp" in check(
        ASK, private("int ask(long n) { return 0; }")
    )


def test_a_private_function_clashes_with_one_that_a_neighbour_takes_from_a_header(check):
    assert "a.cpp: its private ask" in check(ASK, '#include "outer.hpp"\nint two() { return ask(2); }\n')


def test_a_local_name_and_a_repeated_alias_do_not(check):
    alias = private("using Count = int;")
    assert check(ASK + alias, alias + "int two(Count (*ask)(int)) { return ask(2); }\n") == ""
