import pytest
from server.gateway import litellm  # noqa: F401
from server.openai_api.actors import write_actors
from server.openai_api.replies import CHATS, RESPONSES
from server.openai_api.wire import sdk_for
from server.scripted import write_scripted_model
from server.serving import CHAT, EMBEDDER, RANKER, Server
from tokenizers import Tokenizer, processors

CONTROLS = ["<s>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
TEMPLATES = {
    "mirror": "{{ {'messages': messages, 'tools': tools, 'mood': mood | default(none)} | tojson }}"
    "{# <tool_call> #}",
    "strict": """{% for message in messages %}
        {%- if message.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif -%}
        [{{ message.role }}: {{ message.content }}]{% endfor %}""",
    "filters": "{% if messages is sequence %}{{ messages[-1].content|safe }}{% endif %}",
    "switch": "{{ '<think></think>' if enable_thinking is false else '<think>' }}",
    "broken": "{% for message in %}",
}


def write_coder(folder):
    """Its tokenizer adds a BOS, as its template does, and it has fill-in-the-middle tokens."""
    write_scripted_model(folder, CONTROLS, template="<s>{{ messages[0].content }}")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(CONTROLS)
    opening = [("<s>", tokenizer.token_to_id("<s>"))]
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=opening)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="package")
def odd_server(build, scripted_folders, tmp_path_factory):
    """Serves a model for each of TEMPLATES, "coder", "thinker" and "endless", one sequence at a time.

    It takes the keys "ours", which its own client sends, and "theirs".
    """
    root = tmp_path_factory.mktemp("odd")
    thought = ["<think>", "halt", "?", "</think>", "Go", " on", "."]
    folders = [
        *(
            write_scripted_model(root / name, ["x"], template, context=2048)
            for name, template in TEMPLATES.items()
        ),
        write_coder(root / "coder"),
        write_scripted_model(root / "thinker", thought, "{# </think> #}?"),
        scripted_folders["endless"],
    ]
    flags = [
        "--parallel",
        "1",
        "--max-queue",
        "1",
        "--heartbeat",
        "0.05",
        "--api-key",
        "ours",
        "--api-key",
        "theirs",
    ]
    with Server(build, *folders, *flags) as running:
        running.http.headers["Authorization"] = "Bearer ours"
        yield running


@pytest.fixture(scope="package")
def stage(build, tmp_path_factory):
    """Serves the models of actors.py."""
    with Server(build, *write_actors(tmp_path_factory.mktemp("actors"))) as running:
        yield running


@pytest.fixture(scope="package")
def stage_sdk(stage):
    with sdk_for(stage) as client:
        yield client


@pytest.fixture(params=[CHATS, RESPONSES], ids=["chat", "responses"])
def api(request):
    return request.param


@pytest.fixture(scope="package")
def sdk(server):
    with sdk_for(server) as client:
        yield client


@pytest.fixture(scope="package")
def reference_tokenizer(hub_folder):
    """As its file describes it: AutoTokenizer would drop the step that splits digits."""
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(hub_folder(CHAT))


@pytest.fixture(scope="package")
def encoder_folders():
    """In the Hugging Face cache, where the server finds them by name."""
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "model.safetensors"]
    return {
        name: snapshot_download(name, allow_patterns=patterns, ignore_patterns=["onnx/*"])
        for name in [EMBEDDER, RANKER]
    }
