"""A fixture of LiteLLM that talks to the tests' server and to nobody else."""

import importlib

import pytest


@pytest.fixture
def litellm(server, monkeypatch):
    # Otherwise it downloads its lists of prices and betas, and looks models up at Ollama's usual port.
    monkeypatch.setenv("LITELLM_OFFLINE_MODE", "True")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("OLLAMA_API_BASE", server.url)
    return importlib.import_module("litellm")
