import json
import subprocess

import pytest


@pytest.fixture(scope="session")
def bind(build):
    """Runs one job of `binding_probe`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([build / "binding_probe"], **pipes) as probe:

        def run(**job):
            print(json.dumps(job), file=probe.stdin, flush=True)
            result = json.loads(probe.stdout.readline())
            assert not [walk for walk in result.get("walks", []) if "dead_end" in walk], job
            return result

        yield run
