"""WordPiece and Unigram, the tokenizers of the BERT family, against Hugging Face's library."""

import pytest
from models.encoder_gguf import write_vocabulary_gguf
from text.tokenizer.oracle import assert_agrees
from text.tokenizer.sample_text import LONG_RUNS, mixed_texts
from tokenizers import Tokenizer

UNCASED = "sentence-transformers/all-MiniLM-L6-v2"
CASED = "google-bert/bert-base-multilingual-cased"
UNIGRAM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def reference_for(folder):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.no_padding()
    reference.no_truncation()
    return reference


@pytest.mark.parametrize("repository", [UNCASED, CASED, UNIGRAM])
def test_mixed_script_text_from_both_formats(probe, hub_folder, tmp_path, repository):
    folder = hub_folder(repository, ["tokenizer.json"])
    reference = reference_for(folder)
    texts = mixed_texts(1000, ["[SEP]", "[sep]", "[MASK", "##ing", "</s>", "<mask>"]) + LONG_RUNS
    report = probe(folder, texts)
    assert_agrees(report, reference, texts)
    assert_agrees(probe(write_vocabulary_gguf(folder, tmp_path / "vocabulary.gguf"), texts), reference, texts)
    for ours in report["texts"][:8]:
        assert ours["decoded"].strip() == reference.decode(ours["ids"]).strip()


@pytest.mark.parametrize(("repository", "control"), [(UNCASED, "[SEP]"), (UNIGRAM, "</s>")])
def test_control_spellings_stay_text(probe, hub_folder, repository, control):
    folder = hub_folder(repository, ["tokenizer.json"])
    reference = reference_for(folder)
    (ours,) = probe(folder, [f"a {control} b"])["texts"]
    assert reference.token_to_id(control) in set(ours["ids"]) - set(ours["quoted"])
    assert reference.decode(ours["quoted"]).replace(" ", "") == f"a{control}b".lower()
