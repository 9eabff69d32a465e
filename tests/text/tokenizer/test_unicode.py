"""Character by character, our libraries' view of Unicode against that of `tokenizers`."""

import unicodedata

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, normalizers
from tokenizers import pre_tokenizers as pre

# Planes 0 to 3, but for the surrogates, private use and the insides of the large old blocks of ideographs.
SPANS = [(0, 0x3500), (0x9F00, 0xD800), (0xF900, 0x20100), (0x2B700, 0x2B900), (0x2EB00, 0x32500)]
CHARACTERS = [chr(code) for span in SPANS for code in range(*span)]


def in_texts_of(size, parts):
    return ["".join(parts[start : start + size]) for start in range(0, len(parts), size)]


@pytest.fixture
def check_surviving_text(probe, tmp_path):
    """Requires that the same text is left after a normaliser and some pre-tokenizer steps."""

    def run(texts, normalizer=None, steps=()):
        reference = Tokenizer(models.BPE({c: i for i, c in enumerate(pre.ByteLevel.alphabet())}, []))
        reference.normalizer = normalizer
        reference.pre_tokenizer = pre.Sequence(
            [*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)]
        )
        reference.decoder = decoders.ByteLevel()
        reference.save(str(tmp_path / "tokenizer.json"))
        for ours, theirs in zip(
            probe(tmp_path, texts)["texts"], reference.encode_batch_fast(texts), strict=True
        ):
            assert ours["decoded"] == reference.decode(theirs.ids)

    return run


@pytest.mark.parametrize(
    "pattern", [r"\s", r"\P{L}", r"\p{Lu}|\p{Lm}", r"\p{Ll}|\d", r"[^\p{M}]", r"\p{N}", r"\p{P}", r"\p{S}"]
)
def test_categories(check_surviving_text, pattern):
    check_surviving_text(
        in_texts_of(8, CHARACTERS), steps=[pre.Split(Regex(pattern), "removed", invert=True)]
    )


@pytest.mark.parametrize("form", ["NFC", "NFKD"])
def test_normal_forms(check_surviving_text, form):
    # Between marks of the highest and the lowest class, then taken apart.
    parts = [f"a\u0345{c}\u0334 {unicodedata.normalize('NFD', c)}" for c in CHARACTERS if c < "\U00020000"]
    check_surviving_text(in_texts_of(64, parts), getattr(normalizers, form)())


@pytest.mark.parametrize("strip_accents", [False, True])
def test_berts_classes(check_surviving_text, strip_accents):
    normalizer = normalizers.BertNormalizer(strip_accents=strip_accents, lowercase=False)
    marked_words = [pre.BertPreTokenizer(), pre.Metaspace()]
    check_surviving_text(in_texts_of(64, [f"a{c}" for c in CHARACTERS]), normalizer, marked_words)


def test_lower_case_and_stripping(check_surviving_text):
    known = [c for c in CHARACTERS if unicodedata.category(c) != "Cn"]
    texts = [*in_texts_of(64, known), "\u3000 A b\n", " "]
    check_surviving_text(texts, normalizers.Sequence([normalizers.Lowercase(), normalizers.Strip()]))
