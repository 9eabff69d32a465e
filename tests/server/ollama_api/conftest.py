import os

import ollama
import pytest
from hub.mock_hub import MockHub
from server.agents import agent_server  # noqa: F401
from server.gateway import litellm  # noqa: F401
from server.scripted import write_scripted_model
from server.serving import Server
from tokenizers import Tokenizer, processors

# Shows all that a template is given.
TELLTALE = (
    "{# <tool_call> tools #}"
    "{% for m in messages %}[{{ m.role }}{{ m.name }}{{ m.tool_call_id }}]"
    "{{ m.reasoning_content }}|{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call|tojson }}{% endfor %};{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% if enable_thinking is false %}hush{% endif %}{% endif %}"
)
CODER_TOKENS = ["<s>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]


def write_coder(folder):
    """Has a BOS and fills in the middle, but has no chat template. Past four tokens it says nothing."""
    write_scripted_model(folder, CODER_TOKENS, template=None)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(CODER_TOKENS)
    opening = [("<s>", tokenizer.token_to_id("<s>"))]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=opening)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def client(server):
    with ollama.Client(server.url, trust_env=False) as connected:
        yield connected


@pytest.fixture
def agent(agent_server):  # noqa: F811
    with ollama.Client(agent_server.url, trust_env=False) as connected:
        yield connected


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home of models")


@pytest.fixture(scope="session")
def mock_hub():
    mock = MockHub()
    yield mock
    mock.close()


@pytest.fixture(scope="session")
def own_server(build, home, mock_hub):
    """Has a hub and a cache of its own, and computes one sequence at a time. Its tokens are bytes."""
    models = [
        write_scripted_model(home / "telltale", ["a"], TELLTALE, context=1024),
        write_coder(home / "coder"),
        write_scripted_model(home / "endless", [" la"], context=50_000, endless=True),
    ]
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))
    }
    environment |= {"HF_HOME": str(home), "HF_ENDPOINT": mock_hub.url, "no_proxy": "127.0.0.1"}
    with Server(build, *models, "--parallel", "1", "--heartbeat", "0.05", env=environment) as running:
        yield running


@pytest.fixture
def own_client(own_server):
    with ollama.Client(own_server.url, trust_env=False) as connected:
        yield connected
