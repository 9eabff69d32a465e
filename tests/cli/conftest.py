import os
import subprocess

import pytest
import torch
from cli.oracle import SMOL
from transformers import AutoModelForCausalLM, AutoTokenizer


@pytest.fixture(scope="session")
def smol(hub_folder):
    return hub_folder(SMOL)


@pytest.fixture(scope="session")
def reference(smol):
    torch.set_num_threads(1)  # its threads spin, which is very slow on a machine that is busy
    return AutoTokenizer.from_pretrained(smol), AutoModelForCausalLM.from_pretrained(
        smol, dtype=torch.float32
    )


@pytest.fixture(scope="session")
def turing(build):
    def call(*args, stdin=b"", status=0, **environment):
        command = [build / "turing", *args]
        done = subprocess.run(command, input=stdin, capture_output=True, env=os.environ | environment)
        assert done.returncode == status, done.stderr
        return done.stdout.decode(), done.stderr.decode()

    return call
