"""Names, and models that come and go."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

from server.serving import CHAT, EMBEDDER, Server, response_of, wait_until


def ask(server, model):
    return server.post("/v1/completions", model=model, prompt="?", max_tokens=9, temperature=0)


def is_loaded(server, model):
    return server.metric("turing_model_reserved_bytes", model=model) > 0


def test_names_and_aliases(build, scripted_folders):
    lantern, stray = scripted_folders["lantern"], scripted_folders["stray"]
    with Server(build, f"{lantern}/", "--alias", f"gpt-4={stray}", "--alias", "*=lantern") as server:
        for name in ["lantern", "Lantern:latest", f"{lantern}/", "", "anything", "any/thing/low"]:
            assert ask(server, name).json()["choices"][0]["text"] == "red lantern glows"
        for name in ["gpt-4", "gpt-4/high", "Stray/LOW:latest"]:
            assert ask(server, name).json()["choices"][0]["text"].startswith("ok")
        listed = [model["id"] for model in server.http.get("/v1/models").json()["data"]]
        assert listed[:3] == ["lantern", "stray", "gpt-4"]


def test_a_downloaded_model_loads_once_on_demand_and_unloads_when_idle(build, hub_folder):
    hub_folder(CHAT)
    with Server(build, "--keep-alive", "2") as server:
        assert CHAT in [model["id"] for model in server.http.get("/v1/models").json()["data"]]
        assert not is_loaded(server, CHAT)
        with server.start("/v1/completions", model=CHAT, prompt="?", max_tokens=8000, ignore_eos=True):
            with ThreadPoolExecutor() as pool:
                replies = list(
                    pool.map(
                        lambda name: ask(server, name), [CHAT, f"hf.co/{CHAT}", f"{CHAT.lower()}:latest"]
                    )
                )
            assert len({reply.json()["choices"][0]["text"] for reply in replies}) == 1
        wait_until(lambda: "unloading" in server.log())
        assert not is_loaded(server, CHAT)
        assert server.log().count("loaded ") == 1


def test_a_model_makes_way_once_its_requests_have_ended(build, scripted_folders, hub_folder):
    hub_folder(CHAT)
    with Server(
        build,
        scripted_folders["lantern"],
        scripted_folders["endless"],
        "--memory",
        "200M",
        "--context",
        "20000",
    ) as server:
        assert [is_loaded(server, "lantern"), is_loaded(server, "endless")] == [False, True]
        assert "they will take turns" in server.log()
        assert "not for embeddings" in server.post("/v1/embeddings", model="lantern", input="?").text

        refused = ask(server, CHAT)
        assert refused.status_code == 400
        assert "of memory" in refused.json()["error"]["message"]
        assert is_loaded(server, "endless")

        with server.start("/v1/completions", model="endless", prompt="?", max_tokens=19000, n=8) as busy:
            wait_until(lambda: server.metric("turing_requests_running") > 0)
            with server.start("/v1/completions", model="lantern", prompt="?"):
                wait_until(lambda: "lantern waits for endless" in server.log())
            assert ask(server, "endless").status_code == 200  # nobody needs its room any more

            with server.start("/v1/completions", model="lantern", prompt="?") as waiting:
                wait_until(lambda: server.log().count("lantern waits for endless") == 2)
                assert [is_loaded(server, "lantern"), is_loaded(server, "endless")] == [False, True]
                busy.close()
                assert response_of(waiting).status == 200
        assert [is_loaded(server, "lantern"), is_loaded(server, "endless")] == [True, False]


def test_a_model_that_fails_to_load_is_tried_again(build, scripted_folders, tmp_path):
    folder = shutil.copytree(scripted_folders["lantern"], tmp_path / "fragile")
    weights = (folder / "model.safetensors").read_bytes()
    with Server(build, folder) as server:
        assert server.post("/api/generate", model="fragile", keep_alive=0).json()["done_reason"] == "unload"
        (folder / "model.safetensors").write_bytes(weights[:-100])
        message = ask(server, "fragile").json()["error"]["message"]
        assert "cannot load fragile" in message
        assert str(tmp_path) not in message
        (folder / "model.safetensors").write_bytes(weights)
        assert ask(server, "fragile").status_code == 200


def test_unloading_a_busy_model_holds_nobody_up(build, scripted_folders):
    with Server(build, scripted_folders["endless"]) as server:
        with server.start("/v1/completions", prompt="?", max_tokens=32000):
            wait_until(lambda: server.metric("turing_requests_running") > 0)
            assert server.post("/api/generate", model="endless", keep_alive=0).status_code == 200
            assert ask(server, "endless").status_code == 200
            assert server.metric("turing_requests_running") == 1
        assert server.log().count("loaded ") == 1


def test_a_small_model_joins_one_whose_context_could_fill_the_memory(build, hub_folder, tmp_path):
    hub_folder("openai-community/gpt2")
    vast = shutil.copytree(hub_folder(CHAT), tmp_path / "vast")
    config = json.loads((vast / "config.json").read_text())
    (vast / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1 << 24}))
    with Server(build, vast, "--device", "cpu") as server:
        assert ask(server, "openai-community/gpt2").status_code == 200
        assert is_loaded(server, "vast")


def test_named_models_share_a_tight_budget_and_each_route_finds_its_own(build):
    with Server(build, EMBEDDER, CHAT, "--memory", "660M") as server:
        assert ask(server, None).json()["model"] == CHAT
        assert server.post("/v1/embeddings", input="?").json()["model"] == EMBEDDER
        assert "the text at index 1 has" in server.post("/v1/embeddings", input=["?", "? " * 999]).text
        assert [model["task"] for model in server.http.get("/v1/models").json()["data"][:2]] == [
            "embed",
            "generate",
        ]
        assert "unloading" not in server.log()


def test_an_effort_may_follow_a_name_that_no_model_has(build, scripted_folders, hub_folder):
    hub_folder(CHAT)
    lantern, stray = scripted_folders["lantern"], scripted_folders["stray"]
    with Server(build, lantern, "--alias", f"lantern/low={stray}") as server:
        assert ask(server, "lantern/high").json()["model"] == "lantern/high"
        assert ask(server, "lantern/low").json()["model"] == "stray"
        assert server.http.get(f"/v1/models/{CHAT.lower()}/medium").json()["id"] == CHAT
        for name in ["lantern/utmost", "lantern/high/high", "no/such/high", f"{CHAT}:Q8_0/high", "/high"]:
            assert ask(server, name).status_code == 404
