"""Small tokenizers trained here, with the pipelines that other model families ship."""

import functools
import io
import json

import pytest
import sentencepiece
from gguf import TokenType
from text.tokenizer.oracle import assert_agrees, byte_level_gguf, write_gguf
from text.tokenizer.sample_text import LONG_RUNS, mixed_texts
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

CORPUS = mixed_texts(300, seed=1)
CONTROLS = ["<unk>", "<s>", "</s>"]
EXTRAS = ["<s>", "</s>", "</s", "<think>"]

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN35 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES
SYMBOLS = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
TEKKEN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{SYMBOLS}"
GPT4O = rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?|\p{{N}}{{1,3}}|{SYMBOLS}"
DEEPSEEK_V3 = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES
)

# By GGUF's name for them: the patterns, the normaliser and ignore_merges.
BYTE_LEVEL_FAMILIES = {
    "llama-bpe": ([LLAMA3], None, True),
    "qwen2": ([LLAMA3.replace("{1,3}", "")], normalizers.NFC(), False),
    "qwen35": ([QWEN35], normalizers.NFC(), False),
    "tekken": ([TEKKEN], None, True),
    "gpt-4o": ([GPT4O], None, False),
    "deepseek-v3": ([r"\p{N}{1,3}", "[一-龥぀-ゟ゠-ヿ]+", DEEPSEEK_V3], normalizers.Sequence([]), False),
    "deepseek-coder": ([r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-퟿]+", r"\p{N}"], None, False),
}

MARK_SPACES = normalizers.Replace(" ", "▁")
UNMARK = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
UNMARK_AND_STRIP = decoders.Sequence([*UNMARK, decoders.Strip(" ", left=1)])
# The normaliser, the pre-tokenizer and the decoder.
SENTENCEPIECE_FAMILIES = {
    "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES]), None, UNMARK_AND_STRIP),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False), UNMARK_AND_STRIP),
    "legacy": (None, pre.Metaspace(prepend_scheme="always", split=False), UNMARK_AND_STRIP),
    "split": (normalizers.NFKC(), pre.Metaspace(), UNMARK_AND_STRIP),
    "gemma": (MARK_SPACES, pre.Split(" ", "merged_with_previous"), decoders.Sequence(UNMARK)),
}


@functools.cache
def trained(byte_level):
    """Merges learnt across whole texts, so that a word cut in the wrong place changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    if byte_level:
        tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
        options = {"initial_alphabet": pre.ByteLevel.alphabet(), "special_tokens": CONTROLS}
    else:
        tokenizer.normalizer = MARK_SPACES
        options = {"limit_alphabet": 300, "special_tokens": CONTROLS + [f"<0x{b:02X}>" for b in range(256)]}
    tokenizer.train_from_iterator(
        CORPUS, trainers.BpeTrainer(vocab_size=3000, show_progress=False, **options)
    )
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


def byte_level(steps, normalizer=None, ignore_merges=False):
    vocabulary, merges = trained(byte_level=True)
    # Without the last merges, some tokens can be reached only as whole words.
    tokenizer = Tokenizer(models.BPE(vocabulary, merges[:1500], ignore_merges=ignore_merges))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    return tokenizer


def sentencepiece_style(family, byte_fallback=True, fuse_unk=True):
    model = models.BPE(
        *trained(byte_level=False), unk_token="<unk>", byte_fallback=byte_fallback, fuse_unk=fuse_unk
    )
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = SENTENCEPIECE_FAMILIES[family]
    tokenizer.add_special_tokens(CONTROLS)
    return tokenizer


@pytest.fixture
def check(probe, tmp_path):
    """Saves a tokenizer, requires equal ids from ours, and returns what ours made of each text."""

    def run(reference, texts):
        reference.save(str(tmp_path / "tokenizer.json"))
        report = probe(tmp_path, texts)
        assert_agrees(report, reference, texts)
        return report["texts"]

    return run


@pytest.mark.parametrize("family", BYTE_LEVEL_FAMILIES)
def test_byte_level_family_from_both_formats(check, probe, tmp_path, family):
    patterns, normalizer, ignore_merges = BYTE_LEVEL_FAMILIES[family]
    reference = byte_level([pre.Split(Regex(p), "isolated") for p in patterns], normalizer, ignore_merges)
    texts = mixed_texts(300, EXTRAS)
    for ours in check(reference, texts):
        assert ours["decoded"] == reference.decode(ours["ids"])
    assert_agrees(probe(byte_level_gguf(tmp_path / "v.gguf", reference, family), texts), reference, texts)


@pytest.mark.parametrize("family", SENTENCEPIECE_FAMILIES)
def test_sentencepiece_style_family(check, family):
    reference = sentencepiece_style(family)
    for ours in check(reference, mixed_texts(300, EXTRAS)):
        assert ours["decoded"] == reference.decode(ours["ids"])


@pytest.mark.parametrize("fuse_unk", [False, True])
def test_unknown_characters(check, fuse_unk):
    results = check(sentencepiece_style("mistral", byte_fallback=False, fuse_unk=fuse_unk), mixed_texts(100))
    assert any(0 in ours["ids"] for ours in results)


def test_long_runs_of_one_character(check):
    check(byte_level([pre.Split(Regex(LLAMA3), "isolated")], normalizers.NFC()), LONG_RUNS)
    check(sentencepiece_style("llama2"), LONG_RUNS)


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD", None])
def test_unicode_forms(check, form):
    reference = byte_level([], form and getattr(normalizers, form)())
    texts = ["se\u00f1or", "sen\u0303or", "\ufb01x \u2462", "a" + "\u0301\u0323" * 5000, *mixed_texts(300)]
    composed, decomposed, *_ = check(reference, texts)
    assert (composed["ids"] == decomposed["ids"]) == (form is not None)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_split_behaviors(check, behavior, invert):
    for pattern in (" ", Regex(r"\s+$|^\p{Han}|[\u0061e]"), Regex(r"\d*")):
        check(byte_level([pre.Split(pattern, behavior, invert)]), mixed_texts(60))


def test_steps_on_either_side_of_the_byte_alphabet(check):
    reference = byte_level([], normalizers.Replace(Regex(" {2,}"), " "))
    steps = [pre.Punctuation("contiguous"), pre.ByteLevel(add_prefix_space=True), pre.Digits()]
    reference.pre_tokenizer = pre.Sequence([*steps, pre.Split(Regex("[0-9][0-9][0-9]"), "isolated")])
    check(reference, mixed_texts(300, EXTRAS))


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("family", ["llama2", "mistral", "split"])
def test_added_token_options(check, family, normalized):
    reference = sentencepiece_style(family)
    options = {
        "<left>": {"lstrip": True},
        "<right>": {"rstrip": True},
        "<both>": {"lstrip": True, "rstrip": True},
        "zebra": {"single_word": True},
        "quay": {},
        "quayside": {},
        "\n\n": {},
        "ﬁord": {},
    }
    reference.add_tokens(
        [AddedToken(text, normalized=normalized, **flags) for text, flags in options.items()]
    )
    check(reference, mixed_texts(300, [*options, "fiord", "_zebra", "ézebra"]))


def test_harmless_messages_keep_their_ids(check):
    reference = sentencepiece_style("gemma")
    ordinary = ["\n\n", "▁▁▁▁", "ferry", "<table>", "</td>"]
    reference.add_tokens([AddedToken(text, normalized=False) for text in ordinary])
    for ours in check(reference, mixed_texts(100, ordinary)):
        assert ours["quoted"] == ours["ids"]


@pytest.mark.parametrize("template", ["<s> $A", "<s> $A </s>", "$A"])
def test_framing(check, template):
    reference = byte_level([])
    framing = processors.TemplateProcessing(single=template, special_tokens=[("<s>", 1), ("</s>", 2)])
    reference.post_processor = processors.Sequence([processors.ByteLevel(), framing])
    texts = mixed_texts(5)
    assert [ours["prompt"] for ours in check(reference, texts)] == [reference.encode(t).ids for t in texts]


@pytest.mark.parametrize("space_prefix", [False, True])
def test_sentencepiece_model_as_gguf(probe, tmp_path, space_prefix):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=3000,
        character_coverage=0.98,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=space_prefix,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=1,
        minloglevel=2,
    )
    reference = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = list(range(reference.vocab_size()))
    types = [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL]
    types += [TokenType.BYTE if reference.is_byte(i) else TokenType.NORMAL for i in ids[3:]]
    fields = {"token_scores": [reference.get_score(i) for i in ids], "add_space_prefix": space_prefix}
    path = write_gguf(tmp_path / "v.gguf", "llama", reference.id_to_piece(ids), types, **fields)

    texts = mixed_texts(500)
    for text, ours in zip(texts, probe(path, texts)["texts"], strict=True):
        assert ours["prompt"] == reference.encode(text, add_bos=True), ascii(text)
        assert ours["decoded"] == text.replace("▁", " ")
