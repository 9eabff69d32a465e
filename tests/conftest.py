"""Fixtures shared by the Python tests, which hold the built programs against independent oracles."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
os.environ["OLLAMA_MODELS"] = os.devnull  # whatever this machine has is no part of a test


@pytest.fixture(scope="session")
def build():
    """The folder that holds `turing` and the probes."""
    return Path(os.environ.get("TURING_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def outside_data():
    """A folder of public conformance data; tests that need it are skipped without it."""
    folder = Path(os.environ.get("TURING_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("TURING_TEST_DATA names no folder")
    return folder


@pytest.fixture(scope="session")
def hub_folder():
    """Downloads a real model (or only the files that match `patterns`) and returns its folder."""
    from huggingface_hub import snapshot_download

    def download(repository, patterns=("*.json", "*.txt", "*.jinja", "model.safetensors")):
        return Path(snapshot_download(repository, allow_patterns=list(patterns), ignore_patterns=["*/*"]))

    return download


@pytest.fixture(scope="session")
def seer(tmp_path_factory):
    """The folder of a tiny random Idefics3, which has 16 tokens for a tile of 48 by 48 pixels."""
    from image.tiny_readers import save_reader

    return save_reader("idefics3", tmp_path_factory.mktemp("readers") / "seer").folder


@pytest.fixture(scope="session")
def sparse(tmp_path_factory):
    """The folder of a random mixture with 96 MiB of experts."""
    from support.sparse_model import save_sparse_model

    return save_sparse_model(tmp_path_factory.mktemp("mixtures") / "sparse")
