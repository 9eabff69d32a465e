"""Anchors and the cache folder. The oracle is the same request under a salt that nothing has used."""

import hashlib
import itertools
import json
import os
import random
import resource
import shutil
import stat
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from engine.test_draft_models import with_drafter
from fuzz.seeds.caches import checksum
from models import tiny_checkpoints, tiny_hybrids, tiny_latent
from models.tiny_adapters import save_adapter
from server.pictures import data_url, noise
from server.scripted import write_scripted_model
from server.serving import Server, wait_until
from server.test_snapshots import CLOSE, OPEN, SYSTEM, TEMPLATE, length, user

LONG = {"max_position_embeddings": 2048}
FAMILIES = {
    "llama": lambda: tiny_checkpoints.build_model("llama", head_dim=32, **LONG),
    "gemma": lambda: tiny_checkpoints.build_model("gemma3_text", sliding_window=40, **LONG),
    "qwen": lambda: tiny_hybrids.build_hybrid("qwen3_5_text", **LONG),
    "deepseek": lambda: tiny_latent.build_model("deepseek_v4-odd", **LONG),
    "glm": lambda: tiny_latent.build_model("glm5_next", **LONG),
}
COMPRESS = {"X-Turing-Compress": "true"}
DAMAGES = ["flipped", "torn", "swapped", "foreign"]
SALTS = map(str, itertools.count())


def text(count, seed=0):
    return random.Random(seed).choices(range(128), k=count)


PREFIX, QUESTION = text(301), text(9, "question")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("anchored")
    tokenizer = write_scripted_model(root / "bytes", [], TEMPLATE, controls=[OPEN, CLOSE])
    for name, build in FAMILIES.items():
        build().save_pretrained(root / name)
        for file in tokenizer.glob("tokenizer*"):
            shutil.copy(file, root / name)
    return {name: root / name for name in FAMILIES}


@pytest.fixture
def start(build, models, tmp_path):
    """Starts a server on the test's cache folder; by default, of the Llama."""

    def call(*flags, model=models["llama"], build=build):
        return Server(build, model, "--device", "cpu", "--cache-dir", tmp_path / "cache", *flags)

    return call


@pytest.fixture
def files(tmp_path):
    return lambda ending="": sorted((tmp_path / "cache" / "turing-prefixes").glob("*" + ending))


def named(name):
    return {"X-Turing-Anchor": name}


def make(server, name, prompt=PREFIX, headers=None, **more):
    response = server.post("/v1/anchors", headers, name=name, prompt=prompt, **more)
    assert response.status_code == 200, response.text
    return response.json()


def ask(server, prompt=PREFIX + QUESTION, headers=None, **more):
    """How many tokens were cached, and the reply's log-probabilities."""
    settings = {"max_tokens": 6, "temperature": 0, "logprobs": 0, "ignore_eos": True} | more
    response = server.post("/v1/completions", headers, prompt=prompt, **settings)
    assert response.status_code == 200, response.text
    reply = response.json()
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"][0]["logprobs"]


def cached_by(server, prompt=PREFIX + QUESTION, headers=None, **more):
    """For a request that must give the bits of a cold one."""
    cached, scores = ask(server, prompt, headers, **more)
    assert ask(server, prompt, **more | {"cache_salt": next(SALTS)}) == (0, scores)
    return cached


def chat(server, messages, headers=None, **more):
    settings = {"max_tokens": 4, "temperature": 0, "logprobs": True} | more
    reply = server.post("/v1/chat/completions", headers, messages=messages, **settings).json()
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"][0]["logprobs"]


def kill(server):
    server.process.kill()
    server.process.wait()
    server.http.close()


@pytest.mark.parametrize("flags", [[], ["--kv", "q8"], ["--attention-budget", "160"]], ids=" ".join)
def test_every_kind_of_state_comes_back_after_a_restart_with_the_same_bits(start, models, flags):
    names = ["llama"] if flags else FAMILIES
    flags = [*flags, *(models[name] for name in names if name != "llama")]
    prefixes = [text(count, count) for count in (20, 256, 257, 1300)]
    unnamed = text(700, "unnamed")
    with start(*flags) as server:
        for name in names:
            for prefix in prefixes:
                assert make(server, f"a{len(prefix)}", prefix, model=name)["on_disk"]
            ask(server, unnamed, model=name)
    with start(*flags) as server:
        assert len(server.http.get("/v1/anchors").json()["data"]) == len(names) * len(prefixes)
        for name in names:
            for prefix in prefixes:
                cached = cached_by(server, prefix + QUESTION, named(f"a{len(prefix)}"), model=name)
                assert len(prefix) - 1 <= cached <= len(prefix), name
            assert cached_by(server, unnamed + QUESTION, model=name) >= 700 - 32, name
        assert server.metric("turing_cache_dir_restored_tokens_total") > 2400 * len(names)
        assert server.metric("turing_cache_dir_damaged_files_total") == 0


@pytest.mark.parametrize("name", ["llama", "gemma", "qwen"])
def test_a_pin_outlasts_other_prefixes_and_gives_way_to_a_request(build, models, name):
    with Server(build, models[name], "--context", "1024", "--parallel", "2") as server:
        assert not make(server, "kept")["on_disk"]
        ask(server, unpinned := text(300, "unpinned"))
        for seed in range(12):
            ask(server, text(200, seed + 1))
        assert server.metric("turing_pinned_pages") == 10
        assert ask(server, unpinned)[0] == 0
        assert cached_by(server) >= 300
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda seed: ask(server, text(1000, seed)), "ab"))
        cached_by(server, headers=named("kept"))
        wait_until(lambda: server.metric("turing_pinned_pages") == 10)
        assert server.http.delete("/v1/anchors/kept").json()["deleted"]
        wait_until(lambda: server.metric("turing_pinned_pages") == 0)


def test_evicted_prefixes_come_back_and_give_way_to_anchors(start, files):
    with start("--context", "400", "--parallel", "1") as server:
        page = make(server, "page", text(32))["bytes"]
        for seed in "ab":
            ask(server, text(384, seed))
        assert cached_by(server, text(384, "a")) == 383
    with start() as server:
        assert ask(server, [text(384, seed) for seed in "ab"], named("both"))[0] == 2 * 383
        assert server.http.delete("/v1/anchors/both").is_success
    quota = 25 * page
    with start("--cache-quota", f"{quota // 1024}K") as server:
        assert make(server, "first", text(384, "first"))["on_disk"]
        for seed in range(4):
            ask(server, text(1000, seed + 1))
        assert make(server, "second", text(256, "second"))["on_disk"]
        refused = server.post("/v1/anchors", name="second", prompt=text(384, "third"))
        assert refused.status_code == 507 and "quota" in refused.text
        assert server.metric("turing_cache_dir_bytes") <= quota
    assert sum(file.stat().st_size for file in files(".piece") + files(".anchor")) <= quota
    with start("--cache-quota", "1K") as server:
        assert cached_by(server, text(384, "first") + QUESTION) == 384
        assert cached_by(server, text(256, "second") + QUESTION) == 256


def test_an_unloaded_model_keeps_its_anchors(start):
    with start() as server:
        make(server, "kept")
        server.post("/api/generate", model="llama", keep_alive=0)
        wait_until(lambda: "unloading" in server.log())
        assert server.http.get("/v1/anchors/kept").json()["prompt"] == PREFIX
        assert cached_by(server, headers=named("kept")) == len(PREFIX)


@pytest.mark.parametrize("name", ["llama", "qwen"])
def test_messages_are_anchored_where_the_next_turn_goes_on(start, models, name):
    asked = [SYSTEM, user("When is the lamp lit?")]
    with start(model=models[name]) as server:
        for anchor, messages in {"system": [SYSTEM], "asked": asked}.items():
            assert server.post("/v1/anchors", name=anchor, messages=messages, cache_salt=anchor).is_success
    with start(model=models[name]) as server:
        for anchor, sequel in {"system": [user("Who goes there?")], "asked": []}.items():
            known = server.http.get(f"/v1/anchors/{anchor}?cache_salt={anchor}").json()["messages"]
            cached, scores = chat(server, known + sequel, named(anchor), cache_salt=anchor)
            assert cached > length(known)
            assert chat(server, known + sequel, cache_salt=next(SALTS)) == (0, scores)


@pytest.mark.parametrize("name", ["llama", "gemma", "qwen"])
def test_the_header_follows_a_conversation_and_writes_only_what_is_new(start, models, name):
    messages = [SYSTEM, user("Read the log. " * 70)]
    server = start(model=models[name])
    written = [0]
    for turn in range(3):
        chat(server, messages, named("chat"))
        written.append(server.metric("turing_cache_dir_written_bytes_total"))
        before = length(messages)
        messages += [{"role": "assistant", "content": "Aye."}, user(f"And on day {turn}?")]
    kill(server)
    assert name == "qwen" or written[3] - written[2] < written[1] / 2  # a snapshot is always new
    with start(model=models[name]) as server:
        found = server.http.get("/v1/anchors/chat").json()
        assert found["follows"] and found["on_disk"] and found["tokens"] == len(found["prompt"]) > before
        cached, scores = chat(server, messages, named("chat"))
        assert cached >= before - 2
        assert chat(server, messages, cache_salt=next(SALTS)) == (0, scores)


def test_every_api_takes_the_header_and_a_posted_anchor_stays(start):
    messages, ollama = [user("Hello there")], {"stream": False, "options": {"num_predict": 2}}
    routes = {
        "/v1/completions": {"prompt": "Hello", "max_tokens": 2, "n": 2},
        "/v1/chat/completions": {"messages": messages, "max_tokens": 2, "stream": True},
        "/v1/responses": {"input": "Hello", "max_output_tokens": 16},
        "/v1/messages": {"messages": messages, "max_tokens": 2},
        "/api/generate": {"prompt": "Hello"} | ollama,
        "/api/chat": {"messages": messages} | ollama,
    }
    with start() as server:
        fixed = make(server, "fixed")
        for index, (route, body) in enumerate(routes.items()):
            for name in (f"route:{index}", "fixed"):
                assert server.post(route, named(name), model="llama", **body).status_code == 200
            assert server.post(route, named("../up"), model="llama", **body).status_code == 400
        scoring = {"prompt": "Hello", "continuations": [" yes", " no"]}
        assert server.post("/v1/continuations", named("unchosen"), **scoring).is_success
        listed = server.http.get("/v1/anchors").json()["data"]
        assert listed[0] == fixed and [one["follows"] for one in listed[1:]] == [True] * len(routes)
        for outcome, count in {"hit": len(routes), "miss": len(routes) + 1}.items():
            assert server.metric("turing_anchor_lookups_total", outcome=outcome) == count


def test_bad_requests_are_refused_by_name(start, models):
    cases = [
        ({"name": "a/b", "prompt": "x"}, "1 to 128 letters"),
        ({"name": "..", "prompt": "x"}, "not only dots"),
        ({"name": "a" * 129, "prompt": "x"}, "1 to 128 letters"),
        ({"name": "a"}, "or prompt is required"),
        ({"name": "a", "prompt": "x", "messages": [SYSTEM]}, "cannot both be given"),
        ({"name": "a", "messages": []}, "messages"),
        ({"name": "a", "messages": [{"content": "x"}]}, "role"),
        ({"name": "a", "prompt": []}, "prompt"),
        ({"name": "a", "prompt": ["x", "y"]}, "must be one text"),
        ({"name": "a", "prompt": [1] * 3000}, "context"),
        ({"name": "a", "prompt": "x", "max_tokens": 1}, "max_tokens"),
        ({"name": "a", "prompt": "x", "compress": True}, "turing calibrate --cold"),
    ]
    with start(models["gemma"]) as server:
        for body, cause in cases:
            response = server.post("/v1/anchors", **body)
            assert response.status_code == 400 and cause in response.text, response.text
        assert server.http.get("/v1/anchors").json()["data"] == []
        assert server.http.delete("/v1/anchors/a").json()["error"]["code"] == "anchor_not_found"
        for model in ("llama", "gemma"):
            make(server, "twin", model=model)
        assert "2 models" in server.http.delete("/v1/anchors/twin").text
        assert server.http.delete("/v1/anchors/twin?model=Gemma").json()["model"] == "gemma"
        assert server.http.get("/v1/anchors/twin").json()["model"] == "llama"


def test_a_tenant_has_a_limited_number(build, models):
    with Server(build, models["llama"]) as server:
        for index in range(1024):
            make(server, str(index), [1])
        assert "the limit" in server.post("/v1/anchors", name="more", prompt=[1], cache_salt="other").text
        assert "the limit" in server.post("/v1/completions", named("more"), prompt=[1]).text
        make(server, "7", [2])


def test_tenants_keep_apart_when_their_keys_are_reordered_and_files_are_private(start, files):
    ann, bob = ({"x-api-key": key} for key in ("key-of-ann", "key-of-bob"))
    with start("--api-key", "key-of-ann", "--api-key", "key-of-bob") as server:
        make(server, "plans", headers=ann)
    assert stat.S_IMODE(files()[0].parent.stat().st_mode) == 0o700
    for file in files():
        assert stat.S_IMODE(file.stat().st_mode) == 0o600 and len(bytes.fromhex(file.stem)) == 16
        assert b"key-of-ann" not in file.read_bytes()
    anchored = files(".piece")
    with start("--api-key", "key-of-bob", "--api-key", "key-of-ann") as server:
        for headers, query in [(bob, ""), (ann, "?cache_salt=a%20b")]:
            assert server.http.get("/v1/anchors" + query, headers=headers).json()["data"] == []
            for method in ("GET", "DELETE"):
                assert (
                    server.http.request(method, "/v1/anchors/plans" + query, headers=headers).status_code
                    == 404
                )
        assert (
            ask(server, headers=bob | named("plans"))[0] == ask(server, headers=ann, cache_salt="a b")[0] == 0
        )
        assert ask(server, PREFIX[:40], ann)[0] > 0
        assert server.http.delete("/v1/anchors/plans", headers=ann).is_success
        assert not any(file.exists() for file in anchored)
        assert server.http.get("/v1/anchors/plans", headers=bob).is_success


def test_a_lost_key_gives_up_its_room_but_not_its_anchors(start):
    old, new = ({"x-api-key": key} for key in ("old-key", "new-key"))
    with start("--api-key", "old-key") as server:
        quota = make(server, "plans", headers=old)["bytes"] * 3 // 2
    with start("--api-key", "new-key", "--cache-quota", f"{quota // 1024}K") as server:
        assert "no present API key: 1" in server.log()
        assert make(server, "plans", headers=new)["on_disk"]
    with start("--api-key", "old-key") as server:
        found = server.http.get("/v1/anchors/plans", headers=old).json()
        assert found["prompt"] == PREFIX and not found["on_disk"]


@pytest.mark.parametrize("fault", [*DAMAGES, "missing", "secret", "weights", "mode"])
def test_bad_files_are_never_used_and_the_anchor_heals(start, files, models, tmp_path, fault):
    model = shutil.copytree(models["llama"], tmp_path / "llama")
    with start(model=model) as server:
        make(server, "kept")
    first, second = sorted(files(".piece"), key=os.path.getmtime)[3:5]
    flags = ["--kv", "q8"] if fault == "mode" else []
    if fault in ("flipped", "secret", "weights"):
        # The last row of a matrix, which a model's samples leave out.
        file = {"flipped": first, "secret": files(".secret")[0], "weights": model / "model.safetensors"}[
            fault
        ]
        data = bytearray(file.read_bytes())
        data[-1000 if fault == "weights" else -1] ^= 1
        file.write_bytes(data)
    elif fault == "torn":
        os.truncate(first, 1000)
    elif fault == "swapped":
        shutil.copy(second, first)
    elif fault == "foreign":
        first.write_bytes(random.Random(0).randbytes(first.stat().st_size))
    elif fault == "missing":
        first.unlink()
    with start(*flags, model=model) as server:
        cached = cached_by(server, headers=named("kept"))
        assert cached == 0 if fault in ("secret", "weights", "mode") else 0 < cached < 300
        assert server.metric("turing_cache_dir_damaged_files_total") == (fault in DAMAGES)
    with start(*flags, "--cache-quota", "1K", model=model) as server:  # which leaves only what anchors hold
        assert cached_by(server, PREFIX + text(9, "other"), named("kept")) == len(PREFIX)


def another_build(build, folder):
    """The same program under another build id."""
    program = bytearray((build / "turing").read_bytes())
    note = struct.pack("<I", 3) + b"GNU\0"
    program[program.index(note) + len(note)] ^= 1
    folder.mkdir()
    (folder / "turing").write_bytes(program)
    (folder / "turing").chmod(0o700)
    return folder


@pytest.mark.parametrize(("change", "name"), [("upgrade", "llama"), ("download", "qwen")])
def test_anchors_outlast_their_build_and_their_model_file(
    start, build, models, files, tmp_path, change, name
):
    model = shutil.copytree(models[name], tmp_path / name)
    with start(model=model) as server:
        make(server, "kept")
        ask(server, text(50, "chat"), named("chat"))
        listed = server.http.get("/v1/anchors").json()
    if change == "upgrade":
        build = another_build(build, tmp_path / "upgraded")
    else:
        os.replace(shutil.copy(model / "model.safetensors", tmp_path), model / "model.safetensors")
    # There is no room for the new files beside the old ones.
    quota = sum(file.stat().st_size + 4096 for file in files()) * 3 // 2
    with start("--cache-quota", f"{quota // 1024}K", model=model, build=build) as server:
        assert server.http.get("/v1/anchors").json() == listed
        # Only the record has the rest of it.
        assert cached_by(server, PREFIX[:20], named("kept")) == 0
        turn = server.http.get("/v1/anchors/chat").json()["prompt"]
        assert ask(server, turn, named("chat"), max_tokens=1)[0] == 0
    with start("--cache-quota", "1K", model=model, build=build) as server:
        assert cached_by(server, headers=named("kept")) >= len(PREFIX) - 1
        assert cached_by(server, turn + QUESTION) >= len(turn) - 1


def test_a_record_of_version_1_opens_whole_and_a_later_one_is_left_alone(start, tmp_path):
    """These bytes, and how a tenant is named, are what users have stored. No release may refuse them."""

    def counted(data, each=1):
        return struct.pack("<q", len(data) // each) + data

    def write(file, version, name):
        tenant = hashlib.sha256(b"the tenant of old-key").hexdigest().encode()
        record = b"".join(map(counted, [tenant, b"pepper", name, b"llama"]))
        record += struct.pack("<3q", 0, 1_800_000_000, 4096)
        record += counted(struct.pack("<301i", *PREFIX), 4) + counted(struct.pack("<i", 301), 4)
        record += b"".join(map(counted, [json.dumps(posted).encode(), b"stamp", b"0f" * 16]))
        opening = b"TGCACHED" + struct.pack("<3Q", version, len(record), checksum(record))
        file.write_bytes(opening + file.stem.encode() + record)

    posted = {"messages": [user("Příliš žluťoučký 🦫")]}
    (folder := tmp_path / "cache" / "turing-prefixes").mkdir(parents=True)
    write(folder / ("1" * 32 + ".anchor"), 1, b"old")
    write(later := folder / ("2" * 32 + ".anchor"), 2, b"later")
    for has_files in (False, True):
        with start("--api-key", "old-key") as server:
            server.http.headers["x-api-key"] = "old-key"
            found = server.http.get("/v1/anchors/old?cache_salt=pepper").json()
            expected = posted | {"token_ids": PREFIX, "updated": 1_800_000_000, "on_disk": has_files}
            assert found.items() >= expected.items()
            assert cached_by(server, headers=named("old"), cache_salt="pepper") == has_files * len(PREFIX)
            assert "it has version 2" in server.log() and later.exists()


def test_anchors_belong_to_their_adapter(start, tmp_path):
    base = FAMILIES["llama"]()
    for seed, name in enumerate("ab"):
        save_adapter(base, tmp_path / "loras" / name, seed)
    flags = ["--lora-dir", tmp_path / "loras"]
    with start(*flags) as server:
        assert make(server, "kept", model="a")["model"] == "a"
        assert cached_by(server, model="llama") == 0
    with start(*flags) as server:
        assert server.http.get("/v1/anchors/kept?model=llama").status_code == 404
        assert cached_by(server, headers=named("kept"), model="b") == 0
        assert cached_by(server, PREFIX + text(9, "a"), named("kept"), model="a") == len(PREFIX)
        listed = server.http.get("/v1/anchors").json()["data"]
        assert [(one["model"], one["follows"]) for one in listed] == [("a", False), ("b", True)]
        before = ask(server, model="a")[1]

        save_adapter(base, tmp_path / "loras/a", seed=9)
        assert server.post(
            "/v1/load_lora_adapter", lora_name="a", lora_path="a", load_inplace=True
        ).is_success
        assert cached_by(server, headers=named("kept"), model="a") == 0
        assert ask(server, model="a")[1] != before
    with start(*flags, "--cache-quota", "1K") as server:
        assert cached_by(server, model="a") == len(PREFIX)
        assert server.post("/v1/unload_lora_adapter", lora_name="a").is_success
        assert server.http.delete("/v1/anchors/kept?model=a").json()["deleted"]


def test_a_folder_has_one_server_which_removes_only_its_own_leftovers(start, build, files, tmp_path):
    with start() as server:
        make(server, "kept")
        second = [build / "turing", "serve", "--port", "0", "--cache-dir", tmp_path / "cache"]
        refusal = subprocess.run(second, capture_output=True, text=True, timeout=60)
        assert refusal.returncode != 0 and "another Turing is using" in refusal.stderr
    folder = files()[0].parent
    others = [folder / name for name in ("notes.partial", "a.piece", "f" * 32 + ".txt", "e" * 32 + ".anchor")]
    for file in [*others, leftover := folder / ("f" * 32 + ".partial")]:
        file.write_text("mine")
    with start("--cache-quota", "1K") as server:
        assert "an anchor is passed over" in server.log()
        assert server.http.delete("/v1/anchors/kept").is_success
    assert all(file.exists() for file in others) and not leftover.exists()


def test_a_disk_that_refuses_loses_nothing(start, files):
    with start() as server:
        kept = make(server, "kept")
        ask(server, text(40, "chat"), named("chat"))
        followed = server.http.get("/v1/anchors/chat").json()
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
        refused = server.post("/v1/anchors", name="kept", prompt=text(300, "other"))
        assert refused.status_code == 507 and "File too large" in refused.text and "/" not in refused.text
        cached_by(server, text(200, "chat"), named("chat"))
        assert "left its anchor as it was" in server.log()
        assert server.http.get("/v1/anchors").json()["data"][1] == kept
        assert server.http.get("/v1/anchors/chat").json() == followed
    assert not files(".partial")
    with start() as server:
        assert cached_by(server) == len(PREFIX)


def test_a_kill_during_a_spill_loses_nothing_that_was_acknowledged(start, files):
    acknowledged, unanswered = {}, {}

    def keep_moving(server, turn):
        for count in itertools.count():
            name = "abc"[count % 3]
            unanswered[name] = text(600, f"{turn} {count}")
            acknowledged[name] = make(server, name, unanswered[name]) and unanswered[name]

    for turn in range(5):
        server = start()
        for name, prompt in list(acknowledged.items()):
            acknowledged[name] = server.http.get(f"/v1/anchors/{name}").json()["prompt"]
            assert acknowledged[name] in (prompt, unanswered[name])
            assert cached_by(server, [*acknowledged[name], turn]) == 600
        if turn == 4:
            break
        # Each turn dies at another place among an anchor's 19 files.
        enough = len(files(".piece")) + 70 + 5 * turn
        with ThreadPoolExecutor() as pool:
            writer = pool.submit(keep_moving, server, turn)
            while len(files(".piece")) < enough and not writer.done():
                pass
            server.process.kill()
            assert isinstance(writer.exception(), httpx.TransportError)
        kill(server)
    kill(server)
    assert len(acknowledged) == 3


def test_compressed_pages_answer_only_those_who_ask(start, build, models, tmp_path):
    (tmp_path / "text").write_bytes(bytes(random.Random(0).choices(range(32, 127), k=1024)))
    fit = [build / "turing", "calibrate", models["llama"], "-o", coded := tmp_path / "coded.tgate", "--cold"]
    fit += ["--text", tmp_path / "text", "--context", "512", "--price-tokens", "0", "--threads", "1"]
    subprocess.run([*fit, "--device", "cpu"], check=True, capture_output=True)
    prefix = text(1500)
    with start(model=coded) as server:
        exact = make(server, "exact", prefix, cache_salt="exact")
        assert make(server, "small", prefix, compress=True)["bytes"] < 0.5 * exact["bytes"]
    with start(model=coded) as server:
        cached, lossy = ask(server, prefix + QUESTION, named("small") | COMPRESS, max_tokens=1)
        assert cached == 1500
        cached, scores = ask(server, prefix + QUESTION, named("small"), max_tokens=1)
        assert cached == 0 and scores != lossy
        assert scores["token_logprobs"] == pytest.approx(lossy["token_logprobs"], abs=0.1)
        assert ask(server, prefix + QUESTION, max_tokens=1, cache_salt="exact") == (1500, scores)
        assert server.http.get("/v1/anchors/small").json()["compressed"]


def test_an_anchor_stops_before_an_image(start, seer):
    def about(seed):
        return [user([{"type": "text", "text": "Look closely. " * 9}, picture(seed)])]

    def picture(seed):
        return {"type": "image_url", "image_url": {"url": data_url(noise(seed))}}

    with start(model=seer) as server:
        tokens = server.post("/v1/anchors", name="look", messages=about(1)).json()["tokens"]
        chat(server, about(1))
    with start(model=seer) as server:
        cached, scores = chat(server, about(2), named("look"))  # whose tile now has the first one's key
        assert cached == tokens > 0
        assert chat(server, about(2), cache_salt=next(SALTS)) == (0, scores)


def test_a_head_drafts_after_a_restart(start, tmp_path):
    with_drafter("mtp", "deepseek_v3", model := tmp_path / "drafted")
    with start(model=model) as server:
        make(server, "kept", PREFIX[:100])
    with start(model=model) as server:
        assert ask(server, PREFIX[:104], max_tokens=20, temperature=1, seed=1)[0] == 100
        assert server.metric("turing_drafted_tokens_total", drafter="mtp") > 0
