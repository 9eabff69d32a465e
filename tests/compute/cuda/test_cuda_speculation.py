"""Trees and chains of drafts that the GPU checks."""

import pytest
from engine.speculation import accepted_with_the_same_replies, batches_of_every_kind
from models.tiny_checkpoints import build_model
from models.tiny_hybrids import build_hybrid
from support.sparse_model import save_byte_tokenizer


@pytest.mark.parametrize(("make", "family"), [(build_model, "gemma2"), (build_hybrid, "qwen3_5_text")])
def test_drafts_change_no_reply(programs, build, tmp_path, make, family):
    make(family).save_pretrained(tmp_path / "model")
    save_byte_tokenizer(tmp_path / "model")
    # The emulator is slow.
    batches = batches_of_every_kind() if programs == build else batches_of_every_kind(12, draft_tokens=6)[3:]
    accepted = accepted_with_the_same_replies(programs, tmp_path / "model", batches, device="cuda")
    assert accepted["lookup"] > 0
