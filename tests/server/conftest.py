import pytest
from server.scripted import write_scripted_model
from server.serving import CHAT, Server

SCRIPTS = {
    "lantern": ["red", " lan", "tern", " glows"],
    "split": [bytes([byte]) for byte in "ř🦫語".encode()],
    "stray": [bytes([byte]) for byte in b"ok\x9f go"],
}


@pytest.fixture(scope="session")
def scripted_folders(tmp_path_factory):
    """Each of SCRIPTS, and "endless", which never ends a reply."""
    root = tmp_path_factory.mktemp("scripted")
    folders = {name: write_scripted_model(root / name, script) for name, script in SCRIPTS.items()}
    return folders | {"endless": write_scripted_model(root / "endless", [" la"], context=32768, endless=True)}


@pytest.fixture(scope="session")
def server(build, scripted_folders):
    """Serves CHAT, the scripted models by their names, and whatever else is in the Hugging Face cache."""
    with Server(build, CHAT, *scripted_folders.values(), "--heartbeat", "0.5") as running:
        yield running


@pytest.fixture(scope="session")
def sighted(build, seer, scripted_folders):
    """Serves "seer", which reads images, and "lantern", which does not."""
    with Server(
        build, seer, scripted_folders["lantern"], "--context", "1024", "--heartbeat", "0.01"
    ) as running:
        yield running
