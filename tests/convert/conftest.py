import subprocess

import pytest


@pytest.fixture
def convert(build, tmp_path):
    """Returns the file that was written, or with a `status` other than 0 the message."""

    def run(model, *flags, name="out.gguf", status=0, **options):
        output = tmp_path / name
        command = [build / "turing", "convert", model, "-o", output, *flags]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr
        return done.stderr if status else output

    return run
