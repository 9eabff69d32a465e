"""A loopback stand-in for the Hugging Face hub and, on a second port, for the store of its large files."""

import hashlib
import json
import threading
from collections import defaultdict, namedtuple
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

PAGE_SIZE = 4

Request = namedtuple("Request", "server method path range token")


def is_large(path):
    return path.endswith((".safetensors", ".gguf", ".bin", ".onnx"))


def git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def blob_hash(path, content):
    return hashlib.sha256(content).hexdigest() if is_large(path) else git_hash(content)


def tree_entry(path, content):
    entry = {"type": "file", "path": path, "size": len(content), "oid": git_hash(content)}
    if is_large(path):
        entry["oid"] = git_hash(b"pointer")
        entry["lfs"] = {"oid": blob_hash(path, content), "size": len(content), "pointerSize": 134}
    return entry


def weights(seed, size=50_000):
    return hashlib.shake_128(seed.encode()).digest(size)


def folder_model(changes=()):
    """A safetensors repository's files. `changes` adds some, or with None drops them."""
    files = {
        "config.json": b'{"model_type": "llama"}',
        "generation_config.json": b'{"eos_token_id": 2}',
        "tokenizer.json": b'{"model": {}}',
        "tokenizer_config.json": b'{"bos_token": "<s>"}',
        "chat_template.jinja": b"{{ messages }}",
        "model.safetensors": weights("model"),
    }
    return {path: content for path, content in (files | dict(changes)).items() if content is not None}


def gguf_files(*paths):
    return {path: weights(path) for path in paths}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):  # clients are killed on purpose
            super().handle()

    def do_GET(self):
        self.server.hub.answer(self)

    do_HEAD = do_GET

    def send(self, status, body=b"", headers=None, length=None):
        """With a `length` above the body's, the answer is left unfinished."""
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
        self.close_connection = length is not None

    def refuse(self, status, code):
        self.send(status, b"{}", {"X-Error-Code": code})


class MockHub:
    def __init__(self, tls=None):
        self.commits = {}  # (repository, revision) to commit
        self.files = {}  # commit to {path: content}
        self.renamed = {}
        self.gated = {}  # repository to the token that opens it
        self.faults = defaultdict(list)  # a path, or "revision", to what goes wrong, request by request
        self.edit_page = lambda page: page  # takes and returns the JSON text of a page of a listing
        self.requests = []
        self.release = threading.Event()  # ends a "hold"
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url, self.store_url = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)
        if tls:
            self.servers[0].socket = tls.wrap_socket(self.servers[0].socket, server_side=True)
            self.url = self.url.replace("http:", "https:")
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.release.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, repository, files, revision="main"):
        commit = git_hash(
            repr((repository, [(path, git_hash(data)) for path, data in files.items()])).encode()
        )
        self.files[commit] = files
        self.commits[repository, revision] = self.commits[repository, commit] = commit
        return commit

    def downloads(self):
        """The paths that were asked of the hub, in order."""
        asked = (r.path for r in self.requests if r.method == "GET" and "/resolve/" in r.path)
        return [path.split("/", 5)[5] for path in asked]

    def ranges(self):
        return [request.range for request in self.requests if request.server == "store"]

    def answer(self, http):
        url = urlsplit(http.path)
        parts = [unquote(part) for part in url.path.split("/")[1:]]
        server = "hub" if http.server is self.servers[0] else "store"
        token = http.headers.get("Authorization")
        self.requests.append(
            Request(server, http.command, unquote(url.path), http.headers.get("Range"), token)
        )
        if server == "store":
            path = "/".join(parts[1:])
            return self.send_content(http, path, self.files[parts[0]][path], {})

        organisation, name, action, revision, *path = parts[2:] if parts[0] == "api" else parts
        repository = f"{organisation}/{name}"
        if repository in self.renamed:
            return http.send(
                307, b"moved", {"Location": http.path.replace(repository, self.renamed[repository])}
            )
        if not any(known == repository for known, _ in self.commits):
            return http.refuse(401, "RepoNotFound")
        if (repository, revision) not in self.commits:
            return http.refuse(404, "RevisionNotFound")
        commit = self.commits[repository, revision]
        is_shut = repository in self.gated and token != f"Bearer {self.gated[repository]}"
        if action == "revision":
            return self.send_content(http, action, json.dumps({"id": repository, "sha": commit}).encode(), {})
        if action == "tree":
            return self.send_page(http, url, commit, is_shut)
        if is_shut:
            return http.refuse(401, "GatedRepo")
        return self.send_file(http, commit, "/".join(path))

    def send_page(self, http, url, commit, is_shut):
        entries = [{"type": "directory", "path": "assets", "size": 0, "oid": git_hash(b"")}]
        entries += [tree_entry(*file) for file in sorted(self.files[commit].items())]
        for entry in entries:
            if is_shut and "lfs" in entry:
                entry["lfs"]["oid"] = "*" * 64
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        end = start + PAGE_SIZE
        link = {"Link": f'<{self.url}{url.path}?recursive=true&cursor={end}>; rel="next"'}
        page = self.edit_page(json.dumps(entries[start:end]))
        http.send(200, page.encode(), link if end < len(entries) else {})

    def send_file(self, http, commit, path):
        headers = {"X-Repo-Commit": commit}
        content = self.files[commit].get(path)
        if content is None:
            return http.send(404, b"{}", headers | {"X-Error-Code": "EntryNotFound"})
        etag = f'"{blob_hash(path, content)}"'
        if not is_large(path):
            return self.send_content(http, path, content, headers | {"ETag": etag})
        headers |= {"X-Linked-Etag": etag, "X-Linked-Size": len(content), "ETag": etag}
        return http.send(302, b"found", headers | {"Location": f"{self.store_url}/{commit}/{quote(path)}"})

    def send_content(self, http, path, content, headers):
        fault = self.faults[path].pop(0) if self.faults[path] else None
        status, body = 200, content
        if "Range" in http.headers and fault != "no ranges":
            first, last = http.headers["Range"].removeprefix("bytes=").split("-")
            first, last = int(first), min(int(last or len(content)), len(content) - 1)
            status, body = 206, content[first : last + 1]
            headers = headers | {"Content-Range": f"bytes {first}-{last}/{len(content)}"}
        half = len(body) // 2
        match fault:
            case int():
                http.send(fault, b"not the file")
            case "stall":
                self.release.wait()
            case "cut":
                http.send(status, body[:half], headers, len(body))
            case "hold":
                http.send(status, body[:half], headers, len(body))
                self.release.wait()
                http.wfile.write(body[half:])
            case "corrupt":
                http.send(status, body[:-1] + bytes([body[-1] ^ 1]), headers)
            case "overlong":
                http.send(status, body * 2, headers)
            case _:
                http.send(status, body, headers)
