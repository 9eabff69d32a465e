import subprocess
from pathlib import Path

import pytest
from hub.mock_hub import MockHub


class Client:
    """The probe, with a home folder of its own and the mock as its hub."""

    def __init__(self, probe, home, endpoint):
        self.probe, self.home = probe, home
        self.cache = home / ".cache/huggingface/hub"
        self.folder = self.cache / "models--org--repo"
        self.environment = {"HOME": str(home), "HF_ENDPOINT": endpoint, "OLLAMA_MODELS": str(home / "ollama")}
        self.progress = []  # (file, done, total), of the last command

    def start(self, *arguments, **variables):
        environment = self.environment | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "errors": "replace"}
        return subprocess.Popen([self.probe, *arguments], cwd=self.home, env=environment, **pipes)

    def finish(self, process):
        output, errors = process.communicate(timeout=300)
        assert (process.returncode, errors) == (0, "")
        rows = [line.split("\t") for line in output.splitlines()]
        self.progress = [(row[1], int(row[2]), int(row[3])) for row in rows if row[0] == "progress"]
        return [row for row in rows if row[0] != "progress"]

    def locate(self, model, **variables):
        return Path(self.finish(self.start("locate", model, **variables))[0][0])

    def find(self, model):
        found = self.finish(self.start("find", model))[0][0]
        return None if found == "nothing" else Path(found)

    def pull(self, model, **variables):
        return Path(self.finish(self.start("pull", model, **variables))[0][0])

    def remove(self, model):
        return int(self.finish(self.start("remove", model))[0][0])

    def list(self):
        return {name: int(size) for name, size in self.finish(self.start("list"))}

    def error(self, *arguments, **variables):
        """The one line with which a command fails."""
        process = self.start(*arguments, **variables)
        _, errors = process.communicate(timeout=300)
        assert (process.returncode, errors.count("\n")) == (1, 1), errors
        return errors

    @staticmethod
    def contents(folder):
        return {
            str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()
        }


@pytest.fixture
def hub():
    mock = MockHub()
    yield mock
    mock.close()


@pytest.fixture
def client(build, tmp_path, hub):
    return Client(build / "hub_probe", tmp_path, hub.url)
