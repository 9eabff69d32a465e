"""Downloads over a network, and from a hub, that misbehave."""

import random
import resource
import signal
import ssl
import subprocess

import pytest
from hub.mock_hub import MockHub, blob_hash, folder_model, gguf_files, weights

FILE = "m-Q4_0.gguf"
CONTENT = weights(FILE)
HASH = blob_hash(FILE, CONTENT)
HALF = len(CONTENT) // 2


@pytest.fixture(autouse=True)
def published(hub):
    hub.publish("org/repo", gguf_files(FILE))


def wait_for_half(process):
    assert f"progress\t{FILE}\t{HALF}\t{len(CONTENT)}\n" in process.stdout


def test_progress_rises_to_the_size(client):
    client.locate("org/repo")
    assert client.progress == sorted(client.progress)
    assert (client.progress[0], client.progress[-1]) == (
        (FILE, 0, len(CONTENT)),
        (FILE, len(CONTENT), len(CONTENT)),
    )


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        (["cut"] * 5, [None, 25000, 37500, 43750, 46875, 48437]),
        (["cut", "no ranges"], [None, 25000]),
        (["cut", 503, 429], [None, 25000, 25000, 25000]),
        (["cut", "corrupt"], [None, 25000, None]),
        (["overlong"], [None, None]),
        (["stall"], [None, None]),
    ],
)
def test_faults_that_pass(hub, client, faults, starts):
    hub.faults[FILE] = list(faults)
    timeout = "1" if "stall" in faults else ""
    assert client.locate("org/repo", HF_HUB_DOWNLOAD_TIMEOUT=timeout).read_bytes() == CONTENT
    assert hub.ranges() == [start and f"bytes={start}-" for start in starts]


def test_a_cut_answer_is_asked_for_again(hub, client):
    hub.faults["revision"] = ["cut"]
    assert client.locate("org/repo").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("path", "fault", "message"),
    [
        ("model.safetensors", "corrupt", "model.safetensors arrived damaged"),
        ("tokenizer.json", "corrupt", "tokenizer.json arrived damaged"),
        ("model.safetensors", 500, "HTTP status 500"),
        ("model.safetensors", 403, "cannot download model.safetensors of org/repo: HTTP status 403"),
    ],
)
def test_faults_that_last(hub, client, path, fault, message):
    files = folder_model()
    hub.publish("org/repo", files)
    hub.faults[path] = [fault] * 10
    assert message in client.error("locate", "org/repo")
    assert not (client.folder / "blobs" / blob_hash(path, files[path])).exists()
    assert client.list() == {}
    hub.faults.clear()
    assert client.contents(client.locate("org/repo")) == files


def test_the_progress_callback_stops_a_pull(hub, client):
    hub.faults[FILE] = ["hold"]
    assert client.error("stop", "org/repo") == "stopped\n"
    assert client.find("org/repo") is None
    assert client.pull("org/repo").read_bytes() == CONTENT
    assert hub.ranges()[1] is not None


def test_a_stall_is_reported_as_progress(hub, client):
    hub.faults[FILE] = ["hold"]
    with client.start("locate", "org/repo") as process:
        wait_for_half(process)
        wait_for_half(process)
        hub.release.set()
        client.finish(process)
    assert hub.ranges() == [None]


def test_a_full_disk_leaves_no_file_that_looks_whole(hub, client):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (HALF, HALF))

    command = [client.probe, "locate", "org/repo"]
    done = subprocess.run(
        command, env=client.environment, preexec_fn=fill_disk, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.split(" /")[0]) == (1, "cannot write")
    assert (client.find("org/repo"), client.list()) == (None, {})
    assert client.contents(client.folder / "blobs") == {f"{HASH}.incomplete": CONTENT[:HALF]}
    assert client.locate("org/repo").read_bytes() == CONTENT
    assert hub.ranges() == [None, f"bytes={HALF}-"]


def test_a_killed_download_resumes(hub, client):
    hub.faults[FILE] = ["hold"]
    with client.start("locate", "org/repo") as process:
        wait_for_half(process)
        process.kill()
    assert client.locate("org/repo").read_bytes() == CONTENT
    assert hub.ranges() == [None, f"bytes={HALF}-"]
    assert client.contents(client.folder / "blobs") == {HASH: CONTENT}


@pytest.mark.parametrize(
    ("left", "requests"), [(CONTENT, 0), (CONTENT + b"x", 1), (b"wrong", 2)], ids=range(3)
)
def test_what_was_left_is_checked(hub, client, left, requests):
    (client.folder / "blobs").mkdir(parents=True)
    (client.folder / "blobs" / f"{HASH}.incomplete").write_bytes(left)
    assert client.locate("org/repo").read_bytes() == CONTENT
    assert len(hub.downloads()) == requests


def test_two_processes_download_once(hub, client):
    hub.faults[FILE] = ["hold"]
    first = client.start("locate", "org/repo")
    wait_for_half(first)
    second = client.start("locate", "org/repo")
    wait_for_half(second)
    hub.release.set()
    assert client.finish(first)[-1] == client.finish(second)[-1]
    assert hub.downloads() == [FILE]
    assert client.contents(client.folder / "blobs") == {HASH: CONTENT}


def test_a_renamed_repository_is_followed_with_the_token(hub, client):
    hub.renamed["org/old"], hub.gated["org/repo"] = "org/repo", "key"
    assert client.locate("org/old", HF_TOKEN="key").read_bytes() == CONTENT


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_only_to_the_hub(hub, client, source):
    client.cache.mkdir(parents=True)
    (client.cache.parent / "token").write_bytes(b"\xef\xbb\xbffile\r\n")
    client.locate("org/repo", HF_TOKEN="variable" if source == "variable" else "")
    assert {(request.server, request.token) for request in hub.requests} == {
        ("hub", f"Bearer {source}"),
        ("store", None),
    }


@pytest.mark.parametrize("files", [gguf_files(FILE), folder_model()])
def test_gated(hub, client, files):
    hub.publish("org/repo", files)
    hub.gated["org/repo"] = "key"
    assert f"gated: ask for access at {hub.url}/org/repo, and set HF_TOKEN" in client.error(
        "locate", "org/repo"
    )
    assert "check that your token" in client.error("locate", "org/repo", HF_TOKEN="other")
    assert client.locate("org/repo", HF_TOKEN="key").exists()


def test_a_missing_repository_leaves_nothing(client):
    assert "org/typo was not found" in client.error("locate", "org/typo")
    assert not client.cache.exists()


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HF_HUB_OFFLINE", "yes"),
        ("HF_TOKEN", "a\nb"),
        ("HF_ENDPOINT", "mirror"),
        ("HF_HUB_DOWNLOAD_TIMEOUT", "soon"),
    ],
)
def test_settings_that_forbid_a_request(hub, client, variable, value):
    for command in ["locate", "pull"]:
        assert variable in client.error(command, "org/repo", **{variable: value})
    assert hub.requests == []


def test_a_cache_that_cannot_be_written(client):
    (client.home / "file").touch()
    assert "Not a directory" in client.error("locate", "org/repo", HF_HOME="~/file")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (FILE, "../" + FILE, "unsafe path"),
        (FILE, "a\\n" + FILE, "unsafe path"),
        (HASH, "../" + HASH[3:], "malformed hash"),
        (str(len(CONTENT)), "-1", "impossible size"),
        (str(len(CONTENT)), str(2**44), "needs 16384.00 GiB"),
        ("[", "<html>", "list of files is malformed"),
    ],
)
def test_a_listing_is_not_trusted(hub, client, old, new, message):
    hub.edit_page = lambda page: page.replace(old, new)
    assert message in client.error("locate", "org/repo")
    assert hub.downloads() == []


def test_a_commit_is_not_trusted(hub, client):
    hub.commits["org/repo", "main"] = "../up"
    assert "malformed commit" in client.error("locate", "org/repo")


def test_mutated_names_and_listings_end_cleanly(hub, client):
    rng = random.Random(1)
    hub.publish(
        "org/repo", gguf_files("m_Q4_0-00001-of-00002.gguf", "m_Q4_0-00002-of-00002.gguf", "F16.gguf")
    )

    def mutate(text):
        at = rng.randrange(len(text))
        return (
            text[:at] + rng.choice(["", "0", "9", "-", "_", ".", "/", ":", "@", "é", "[]"]) + text[at + 1 :]
        )

    for case in range(100):
        hub.edit_page = mutate if case % 2 else str
        name = "org/repo" if case % 2 else mutate(mutate("hf.co/org/repo:q4_0@main"))
        process = client.start(rng.choice(["locate", "pull", "pull", "remove"]), name)
        _, errors = process.communicate()
        assert (process.returncode, errors.count("\n")) in {(0, 0), (1, 1)}, errors
    assert [path.name for path in client.home.iterdir()] == [".cache"]


def test_certificates_are_checked_and_redirects_stay_encrypted(client):
    certificate, key = client.home / "certificate.pem", client.home / "key.pem"
    make = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        "/CN=mock",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([*make, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hub = MockHub(tls)
    hub.publish("org/repo", gguf_files(FILE))
    client.environment["HF_ENDPOINT"] = hub.url
    assert "certificate" in client.error("locate", "org/repo")
    assert hub.requests == []
    for variable in ["SSL_CERT_FILE", "CURL_CA_BUNDLE"]:
        assert "Unsupported protocol" in client.error("locate", "org/repo", **{variable: str(certificate)})
    assert (hub.downloads(), hub.ranges()) == ([FILE, FILE], [])
    hub.close()
