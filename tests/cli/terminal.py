"""A stand-in for the user at a terminal."""

import os
import pty
import select
import subprocess


class Terminal:
    """`turing` on a pseudo-terminal of its own."""

    def __init__(self, build, *args):
        self.master, slave = pty.openpty()
        command = ["setsid", "--ctty", "--wait", build / "turing", *args]
        environment = os.environ | {"TERM": "xterm", "LC_ALL": "C"}
        self.process = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=environment)
        os.close(slave)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self.master)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def read(self, seconds):
        ready = select.select([self.master], [], [], seconds)[0]
        if ready:
            self.unread += os.read(self.master, 4096).replace(b"\r", b"")
            self.unread = self.unread.replace(b"\x1b[?2004h", b"").replace(b"\x1b[?2004l", b"")
        return ready

    def read_until(self, mark):
        while mark.encode() not in self.unread:
            assert self.read(120), self.unread
        before, _, self.unread = self.unread.partition(mark.encode())
        return before.decode()

    def ask(self, keys):
        self.type(keys + "\r")
        self.read_until("\n")
        return self.read_until("\n> ").strip()
