"""Where pictures go in a prompt. Each is of one grey, by which its tile is known."""

import json
import re
import shutil

import pytest
from image.pictures import grey_pdf, plain
from image.probe import Refused, TooLong
from image.tiny_readers import FAMILIES
from models.tiny_vision import IMAGE_TOKEN
from server.scripted import write_scripted_chat

FILES = [plain(level) for level in range(6)]
MARKERS = {
    "idefics3": "<image>",
    "gemma3": "<start_of_image>",
    "qwen3_vl": "<|vision_start|><|image_pad|><|vision_end|>",
}


def say(role, *parts, **fields):
    """A part is text, or a file's index."""
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image", "image": part}
        for part in parts
    ]
    return {"role": role, "content": content} | fields


def calling(*ids):
    calls = [{"id": name, "type": "function", "function": {"name": "look", "arguments": {}}} for name in ids]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def shown(probe, reader, messages=None, files=FILES, **request):
    """The prompt, with each tile as its grey in brackets and nothing of its family's markup."""
    reply = probe.ask(files, model=reader.folder, messages=messages, coarse=True, **request)
    greys = {position: tile.max() for position, tile in zip(reply.positions, reply.bitmaps, strict=True)}
    assert all(reply.ids[at] == IMAGE_TOKEN != reply.ids[at - 1] for at in greys)
    words = reader.processor.tokenizer.batch_decode([[token] for token in reply.ids])
    text = "".join(f"[{greys[at]}]" if at in greys else word for at, word in enumerate(words))
    return re.sub(r"(\n\n)?<\|?(\w*image\w*|global-img|vision_\w+)\|?>(\n\n)?", "", text)


@pytest.mark.parametrize("family", FAMILIES)
def test_no_role_loses_an_image(probe, reader, family):
    messages = [
        say("system", "a", 0, "b"),
        say("user", 1, "c"),
        calling("x"),
        say("tool", "d", 2, tool_call_id="x"),
        say("assistant", 3, "e"),
        say("user", "f", 4, 1),
    ]
    text = shown(probe, reader(family), messages)
    assert re.search(r"a\[0\]b.*\[1\]c.*d\[2\].*\[3\]e.*f\[4\]\[1\]", text, re.DOTALL)
    assert text.count("[") == 6


def test_a_users_image_keeps_its_form_beside_one_that_the_template_ignores(probe, reader):
    template = """{% for turn in messages %}{% if turn.content is string %}{{ turn.content }}{% else %}
        {%- for part in turn.content if turn.role == "user" %}{{ part.text or "Picture: <image>" }}
        {%- endfor %}{% endif %}{% endfor %}"""
    messages = [say("user", 2), say("assistant", "a", 1)]
    assert shown(probe, reader("idefics3"), messages, template=template) == "<s>Picture: [2]a[1]"


@pytest.mark.parametrize("content", ["'' + turn.content", "turn.content", "turn.content | trim | upper"])
def test_a_template_that_takes_only_strings(probe, reader, content):
    template = f"{{% for turn in messages %}}({{{{ {content} }}}}){{% endfor %}}"
    assert (
        shown(probe, reader("gemma3"), [say("user", "A", 1, "B", 0)], template=template) == "<bos>(A[1]B[0])"
    )


def test_images_follow_their_messages_when_a_template_moves_those(probe, reader):
    template = """{% for turn in messages | reverse %}
        {%- if turn.content is string %}{{ turn.content }}{% else %}
        {%- for part in turn.content %}{{ part.text or "<image>" }}{% endfor %}{% endif %}{% endfor %}"""
    messages = [say("user", "a", 0), say("assistant", "b"), say("user", "c", 1, 2)]
    assert shown(probe, reader("idefics3"), messages, template=template) == "<s>c[1][2]ba[0]"


def test_images_follow_a_late_instruction(probe, reader):
    messages = [say("user", "a", 0), say("assistant", "b"), say("system", "c", 1), say("user", "d", 2)]
    text = shown(probe, reader("gemma3"), messages)
    assert sorted(re.findall(r"\w\[\d\]", text)) == ["a[0]", "c[1]", "d[2]"]


def test_a_published_template_with_tools(probe, reader, outside_data):
    template = (outside_data / "templates" / "Qwen3.5-4B.jinja").read_text()
    messages = [
        say("system", "a", 0),
        say("user", 1, "b"),
        calling("x"),
        say("tool", "c", 2, tool_call_id="x"),
    ]
    text = shown(probe, reader("qwen3_vl"), messages, template=template)
    assert (
        "system\na[0]" in text and "user\n[1]b" in text and "<tool_response>\nc[2]\n</tool_response>" in text
    )


def test_a_message_that_the_template_drops_is_an_error(probe, reader):
    messages = [say("user", 3), say("assistant", "a"), say("user", 0)]
    with pytest.raises(Refused, match="file3: the model's chat template leaves out"):
        shown(probe, reader("gemma3"), messages, template="{{ messages[-1].content }}")


def test_a_message_is_continued_after_its_image(probe, reader):
    messages = [say("user", 0), say("assistant", 1, "It is")]
    assert shown(probe, reader("idefics3"), messages, continues=True).endswith("Assistant:[1]It is")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_marker_in_a_message_is_text(probe, reader, family):
    def ids(text):
        return probe.ask(FILES, model=reader(family).folder, messages=[say("user", text, 0, text)]).ids

    def controls(tokens):
        return [token for token in tokens if token in reader(family).processor.tokenizer.added_tokens_decoder]

    hostile, harmless = ids(MARKERS[family]), ids("x" * len(MARKERS[family]))
    assert controls(hostile) == controls(harmless) and len(hostile) == len(harmless)


@pytest.mark.parametrize("family", ["idefics3", "gemma3"])
@pytest.mark.parametrize("parts", [["ping"], ["ping", 0]], ids=["text", "image"])
def test_exactly_one_bos_whether_or_not_the_template_writes_it(probe, reader, family, parts):
    ids = probe.ask(FILES, model=reader(family).folder, messages=[say("user", *parts)]).ids
    assert ids[0] == 1 and ids.count(1) == 1


@pytest.mark.parametrize("family", FAMILIES)
def test_a_document_is_its_pages(probe, reader, family):
    files = [grey_pdf(7, 8, 9), plain(1)]
    assert "a[7][8][9]b[1]" in shown(probe, reader(family), [say("user", "a", 0, "b", 1)], files)
    marker = MARKERS[family]
    assert shown(probe, reader(family), files=files, text=f"a{marker}b{marker}").endswith("a[7][8][9]b[1]")


def test_documents_share_a_reader_and_keep_their_pages(probe, reader):
    files = [grey_pdf(7, 8), plain(1), grey_pdf(5, 6)]
    assert "[5][6][1][7][8][5][6]" in shown(probe, reader("gemma3"), [say("user", 2, 1, 0, 2)], files)


def test_a_raw_prompt_needs_a_marker_for_each_image(probe, reader):
    with pytest.raises(Refused, match="must hold <image> once for each of its 2 images, but has 1"):
        shown(probe, reader("idefics3"), files=FILES[:2], text="<image>")


@pytest.mark.parametrize("index", [6, -1, 0.5, None, True])
def test_a_part_must_name_an_image(probe, reader, index):
    with pytest.raises(Refused, match="index of one of the conversation's 6 images"):
        shown(probe, reader("gemma3"), [say("user", index)])


def test_a_file_that_no_message_shows_is_not_read(probe, reader):
    assert "[5]" in shown(probe, reader("gemma3"), [say("user", 1)], [b"junk", FILES[5]])


def test_nothing_is_decoded_for_a_prompt_that_cannot_fit(probe, reader):
    cut, gemma = [FILES[0][:-100]], reader("gemma3")
    with pytest.raises(Refused, match="file0: the PNG is damaged"):
        shown(probe, gemma, [say("user", 0)], cut, context=60)
    with pytest.raises(TooLong, match=r"the prompt has \d+ tokens, but the context holds 60"):
        shown(probe, gemma, [say("user", 0, "x" * 40)], cut, context=60)
    with pytest.raises(TooLong, match="file0, page 4 of 900: the images up to this one take 64 tokens"):
        shown(probe, gemma, [say("user", 0)], [grey_pdf(*[0] * 900)], context=60)


def test_a_request_has_a_limit_of_pictures(probe, reader):
    with pytest.raises(Refused, match="may have 1000 pictures"):
        shown(probe, reader("gemma3"), [say("user", *[0] * 1001)])


def test_a_vocabulary_may_lack_the_filler_but_not_the_marker(probe, reader, tmp_path):
    def ask_without(token):
        folder = shutil.copytree(reader("gemma3").folder, tmp_path / token)
        for path in (folder / "tokenizer.json", folder / "tokenizer_config.json"):
            path.write_text(json.dumps(json.loads(path.read_text())).replace(token, "other"))
        return probe.ask(FILES, model=folder, messages=[say("user", 3)], runs=True)

    whole = probe.ask(FILES, model=reader("gemma3").folder, messages=[say("user", 3)], runs=True)
    lacking = ask_without("image_soft_token")
    assert IMAGE_TOKEN not in lacking.ids and lacking.likeliest == whole.likeliest
    with pytest.raises(Refused, match="no token <start_of_image>"):
        ask_without("start_of_image")


def test_a_model_of_text_alone_says_so(probe, tmp_path):
    write_scripted_chat(tmp_path / "text", "Hello")
    with pytest.raises(Refused, match="file2: the model does not read images"):
        probe.ask(FILES, model=tmp_path / "text", messages=[say("user", 2)])
