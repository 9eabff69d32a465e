"""Whatever a PDF does to its reader fails that request alone."""

import contextlib
import os
import resource
import shutil
import signal
import struct
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from image.pictures import grey_pdf, pdf, stream
from image.probe import Probe, Refused


def forms_that_double(depth):
    """Each draws the next twice."""
    form = "/Subtype /Form /BBox [0 0 9 9] /Resources << /XObject << /Next {} 0 R >> >>"
    forms = [stream("/Next Do /Next Do", form.format(6 + level)) for level in range(depth)]
    last = stream("0 0 9 9 re f", "/Subtype /Form /BBox [0 0 9 9]")
    return pdf(["/Next Do"], resources="/XObject << /Next 5 0 R >>", more=[*forms, last])


ENDLESS = forms_that_double(60)


def children(probe):
    """Zombies too."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(path.read_text().rpartition(")")[2].split()[1]) == probe.process.pid:
                found.append(int(path.parent.name))
    return found


def refusal(probe, data, **limits):
    with pytest.raises(Refused) as refused:
        probe.pages(data, limits=limits)
    assert children(probe) == []
    return str(refused.value)


def test_nested_forms_are_drawn_and_leave_no_process(probe):
    page = probe.decode(forms_that_double(6))
    assert page[-9:, :9].max() == 0 and page[:-9].min() == 255
    assert children(probe) == []


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"page_milliseconds": 300}, "a page of the PDF takes more than 0.3 seconds of processor time"),
        ({"total_seconds": 1}, "the request's PDFs take more than 1 seconds of processor time"),
        ({"wall_milliseconds": 300}, "was not read within 0.3 seconds"),
    ],
    ids=["page", "total", "wall"],
)
def test_an_endless_page_is_given_up(probe, limits, cause):
    assert cause in refusal(probe, ENDLESS, **limits)
    assert probe.decode(grey_pdf(7)).max() == 7


def test_a_stream_that_swells_is_given_up(probe, build):
    if "TURING_SANITIZE:STRING=\n" not in (build / "CMakeCache.txt").read_text():
        pytest.skip("a sanitizer needs all the address space")
    runs = zlib.compress(b"\x81 " * 10_000_000, 1).hex()  # each pair is 128 spaces
    metadata = stream(runs, "/Subtype /XML /Filter [/ASCIIHexDecode /FlateDecode /RunLengthDecode]")
    data = pdf([""], more=[metadata]).replace(b"/Type /Catalog", b"/Metadata 5 0 R /Type /Catalog")
    assert "takes more than 400 MB of memory" in refusal(probe, data, bytes=400_000_000)


@contextlib.contextmanager
def endless_request(probe):
    """Gives the worker's folder in /proc, and the refusal to come."""
    with ThreadPoolExecutor(1) as pool:
        refused = pool.submit(refusal, probe, ENDLESS)
        while not refused.done():
            for child in children(probe):
                folder = Path(f"/proc/{child}")
                if (folder / "exe").resolve().name == "turing_pdf" and resource.prlimit(
                    child, resource.RLIMIT_CPU
                )[0] == 300:
                    yield folder, refused
                    return
            time.sleep(0.02)
        pytest.fail(refused.result())


def test_the_worker_inherits_nothing_and_its_crash_is_named(build, tmp_path):
    def allow_cores():
        resource.setrlimit(resource.RLIMIT_CORE, [resource.getrlimit(resource.RLIMIT_CORE)[1]] * 2)

    with (tmp_path / "private").open("w") as private:
        options = {"env": os.environ | {"TURING_API_KEY": "key"}, "pass_fds": [private.fileno()]}
        with Probe(build / "image_probe", tmp_path, preexec_fn=allow_cores, **options) as probe:
            with endless_request(probe) as (worker, refused):
                environment = (worker / "environ").read_text()
                files = [os.path.realpath(link) for link in (worker / "fd").iterdir()]
                cores = resource.prlimit(int(worker.name), resource.RLIMIT_CORE)[0]
                os.kill(int(worker.name), signal.SIGABRT)
            assert refused.result() == "the reader of the PDF crashed: Aborted"
            assert "TURING_API_KEY" not in environment and cores == 0
            assert "/dev/null" in files and private.name not in files and str(probe.log) not in files
            assert probe.decode(grey_pdf(7)).max() == 7


def answer(width=200, height=100, pages=1, error_bytes=0):
    return struct.pack("<iiiI", width, height, pages, error_bytes)


HEADERS = answer() + answer(3200, 1600) + answer()


@pytest.fixture(scope="module")
def copied_probe(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    with Probe(shutil.copy(build / "image_probe", folder), folder) as probe:
        yield probe


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        (answer(pages=-1), "impossible answer"),
        (answer(width=0), "impossible answer"),
        (answer(error_bytes=2**31), "impossible answer"),
        (answer(error_bytes=4) + b"a\n\xffb", "a??b"),
        (HEADERS[:-16] + answer(2**31 - 1, 2**31 - 1), "the limits are 65535 a side"),
        (HEADERS + answer(201), "impossible answer"),
        (HEADERS + answer() + bytes(100), "the reader of the PDF crashed"),
    ],
    ids=["pages", "empty", "long_error", "controls", "huge", "changed", "cut_short"],
)
def test_the_workers_answers_are_not_trusted(copied_probe, answers, cause):
    worker = copied_probe.folder / "turing_pdf"
    worker.write_text(f"""#!{sys.executable} -S
import socket
parent = socket.socket(fileno=0)
parent.sendall({answers!r})
parent.shutdown(socket.SHUT_WR)
while parent.recv(4096): pass
""")
    worker.chmod(0o700)
    assert cause in refusal(copied_probe, grey_pdf(7))
