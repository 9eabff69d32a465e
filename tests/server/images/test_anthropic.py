"""Image and document blocks."""

from dataclasses import replace

import anthropic
import pytest
from server.images.askers import block, user
from server.pictures import pdf, plain

GREEN = plain("green")


def test_a_file_that_the_sdk_reads_with_its_title_and_context(asker, tmp_path):
    path = tmp_path / "a.pdf"
    path.write_bytes(pdf("green"))
    source = {"type": "base64", "media_type": "application/pdf", "data": path}
    document = {"type": "document", "source": source, "title": "Lawn", "context": "Of May."}
    document |= {"citations": {"enabled": False}, "cache_control": {"type": "ephemeral"}}
    assert asker.to_messages([user([document])]) == asker.ask("chat", ["Lawn\nOf May.", path.read_bytes()])


def test_documents_of_text_and_of_blocks(asker):
    note = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "A note."}}
    assert asker.to_messages([user([note, block("Who?")])]) == asker.ask("chat", ["A note.\nWho?"])
    assert replace(asker, model="lantern").to_messages([user([note])]).text == "red lantern glows"
    mixed = {"type": "document", "source": {"type": "content", "content": [block("See:"), block(GREEN)]}}
    assert asker.to_messages([user([mixed])]) == asker.ask("chat", ["See:", GREEN])


@pytest.mark.parametrize(
    "refused, why",
    [
        (block(pdf("green")) | {"citations": {"enabled": True}}, "citations.enabled is not supported"),
        (
            block(GREEN) | {"transformations": {"oversized_image": "error"}},
            "oversized_image is not supported",
        ),
        ({"type": "image"}, "source is required"),
        ({"type": "image", "source": {"type": "text", "data": "a"}}, "must be base64"),
    ],
)
def test_what_cannot_be_honoured(asker, refused, why):
    with pytest.raises(anthropic.BadRequestError, match=why):
        asker.to_messages([user([refused])])
