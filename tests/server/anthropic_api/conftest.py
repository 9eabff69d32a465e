import anthropic
import pytest
from server.agents import agent_server  # noqa: F401
from server.gateway import litellm  # noqa: F401
from server.scripted import write_scripted_model
from server.serving import Server

# Shows all that a template is given.
TELLTALE = (
    "{# <tool_call> #}{% for tool in tools or [] %}{{ tool|tojson }}{% endfor %}"
    "{% for m in messages %}[{{ m.role }}{{ m.tool_call_id }}]{{ m.reasoning_content }}|{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call|tojson }}{% endfor %};{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% if enable_thinking is false %}hush{% endif %}{% endif %}"
)


def connect(server, key="key"):
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0)


@pytest.fixture
def client(server):
    with connect(server) as connected:
        yield connected


@pytest.fixture
def agent(agent_server):  # noqa: F811
    with connect(agent_server) as connected:
        yield connected


@pytest.fixture(scope="session")
def narrow_server(build, scripted_folders, tmp_path_factory):
    """Wants a key, computes one sequence at a time and queues one more. Its tokens are bytes."""
    root = tmp_path_factory.mktemp("narrow")
    telltale = write_scripted_model(root / "telltale", ["a"], TELLTALE, context=2048)
    flags = ["--api-key", "key", "--parallel", "1", "--max-queue", "1", "--heartbeat", "0.05"]
    with Server(build, telltale, scripted_folders["endless"], *flags) as running:
        running.http.headers["x-api-key"] = "key"
        yield running


@pytest.fixture
def narrow_client(narrow_server):
    with connect(narrow_server) as connected:
        yield connected
