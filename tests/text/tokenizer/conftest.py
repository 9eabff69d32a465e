import json
import subprocess

import pytest


@pytest.fixture(scope="session")
def probe(build):
    """Runs texts through the tokenizer of a folder or a GGUF file; see tokenizer_probe.cpp."""

    def run(model, texts):
        command = [build / "tokenizer_probe", model]
        done = subprocess.run(command, input=json.dumps(texts), capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run
