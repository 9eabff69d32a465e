"""Tiny model folders, with tokenizers of the kinds that published models have."""

import io
import json
import subprocess

import sentencepiece
from models.tiny_checkpoints import VOCABULARY, build_model
from text.tokenizer.sample_text import PROSE, mixed_texts
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

CONTROLS = ["<unk>", "<s>", "</s>"]
TEMPLATE = "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}"
TEXTS = mixed_texts(40)


def byte_level(size=VOCABULARY - 4, pattern=None, nfc=False, ignore_merges=False):
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not pattern))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.normalizer = normalizers.NFC() if nfc else None
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=CONTROLS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    return tokenizer


def sentence_piece(size, adds_space):
    """As transformers turns a tokenizer.model into a tokenizer.json."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        byte_fallback=True,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = {pieces.id_to_piece(index): index for index in range(size)}
    cuts = [(piece[:cut], piece[cut:]) for piece in ids for cut in range(1, len(piece))]
    merges = [pair for pair in cuts if pair[0] in ids and pair[1] in ids]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁")] * adds_space + [normalizers.Replace(" ", "▁")]
    )
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    return tokenizer


def save_folder(folder, variant="llama", tokenizer=None, **changes):
    model = build_model(variant, **changes)
    model.save_pretrained(folder)
    (tokenizer or byte_level()).save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return model


def read_tokenizer(build, model, texts=()):
    done = subprocess.run(
        [build / "tokenizer_probe", model],
        input=json.dumps(texts),
        capture_output=True,
        text=True,
        check=True,
    )
    return json.loads(done.stdout)


WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s|"
WORDS += r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"

# By the name that llama.cpp knows each pipeline by.
TOKENIZERS = {
    "gpt-2": lambda: byte_level(700),
    "llama-bpe": lambda: byte_level(700, WORDS % r"\p{N}{1,3}", ignore_merges=True),
    "dbrx": lambda: byte_level(700, WORDS % r"\p{N}{1,3}"),
    "qwen2": lambda: byte_level(700, WORDS % r"\p{N}", nfc=True),
    "stablelm2": lambda: byte_level(700, WORDS % r"\p{N}"),
    "sentencepiece": lambda: sentence_piece(700, adds_space=True),
    "sentencepiece-no-space": lambda: sentence_piece(700, adds_space=False),
}


def save_with_tokenizer(folder, name):
    tokenizer = TOKENIZERS[name]()
    tokenizer.add_tokens(["<think>"])
    save_folder(folder, tokenizer=tokenizer, vocab_size=720)
    return tokenizer
