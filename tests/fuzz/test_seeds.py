"""A seed that is refused leads its fuzzer nowhere."""

import subprocess

import pytest
from fuzz.seeds import FUZZERS, write_seeds


@pytest.mark.parametrize("fuzzer", FUZZERS)
def test_every_seed_is_accepted(build, tmp_path, fuzzer):
    write_seeds(fuzzer, tmp_path)
    unsound = tmp_path / "unsound"
    unsound.write_bytes(b"{{ \xff")
    replay = subprocess.run([build / f"{fuzzer}_fuzz", *tmp_path.iterdir()], capture_output=True, check=True)
    refusals = replay.stdout.decode().splitlines()
    assert [line.partition(": ")[0] for line in refusals] == [str(unsound)], refusals
