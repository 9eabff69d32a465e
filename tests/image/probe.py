"""A running image_probe."""

import json
import math
import subprocess
from types import SimpleNamespace

import numpy as np


class Refused(Exception):
    pass


class TooLong(Refused):
    pass


class Probe:
    def __init__(self, executable, folder, **options):
        self.folder = folder
        self.log = folder / "stderr"
        with self.log.open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.process = subprocess.Popen([executable], **pipes, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()
        assert (self.process.returncode, self.log.read_text()) == (0, "")

    def ask(self, files=(), **request):
        """`files` are bytes, which errors call file0, file1 and so on."""
        paths = [self.folder / f"file{index}" for index in range(len(files))]
        for path, data in zip(paths, files, strict=True):
            path.write_bytes(data)
        self.process.stdin.write(json.dumps(request | {"files": paths}, default=str).encode() + b"\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, self.log.read_text()
        reply = json.loads(line)
        if "error" in reply:
            raise (TooLong if "tokens" in reply else Refused)(reply["error"])
        read = self.process.stdout.read
        shapes = reply.pop("bitmaps", [])
        bitmaps = [np.frombuffer(read(math.prod(shape)), np.uint8).reshape(shape) for shape in shapes]
        return SimpleNamespace(**reply, bitmaps=bitmaps)

    def pages(self, data, **request):
        return self.ask([data], **request).bitmaps

    def decode(self, data, **request):
        (page,) = self.pages(data, **request)
        return page
