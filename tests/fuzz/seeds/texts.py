"""Tokenizers, templates and grammars."""

import base64
import struct

from fuzz.seeds.common import TESTS, TEXT, parts
from fuzz.seeds.gguf_files import gguf_file

PIECES = ["<unk>", "<s>", "</s>", "[SEP]", "l", "o", "w", "ow", "low", "▁", "Ġ", "##l", "é"]
MERGES = ["o w", "l ow"]
PRINTABLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_ALPHABET = [chr(code) for code in [*PRINTABLE_BYTES, *range(256, 512 - len(PRINTABLE_BYTES))]]
BYTE_PIECES = list(dict.fromkeys(PIECES + BYTE_ALPHABET))


def character_map():
    """SentencePiece's double-array trie, with the one rule that "H" becomes "w"."""
    units = [0] * 256
    units[ord("H")] = ord("H") | 1 << 8 | 1 << 10
    units[ord("H") ^ 1] = 1 << 31
    return struct.pack("<257I", 4 * len(units), *units) + b"w\0"


def tokenizer():
    def step(kind, **settings):
        return {"type": kind, **settings}

    def ids(pieces):
        return {piece: number for number, piece in enumerate(pieces)}

    def file(model, normalizers, pre_tokenizers, processor, decoders):
        return {
            "model": model,
            "added_tokens": [
                {"id": 1, "content": "<s>", "special": True, "rstrip": True},
                {"id": 8, "content": "low", "single_word": True, "lstrip": True, "normalized": True},
            ],
            "normalizer": step("Sequence", normalizers=normalizers),
            "pre_tokenizer": step("Sequence", pretokenizers=pre_tokenizers),
            "post_processor": processor,
            "decoder": step("Sequence", decoders=decoders),
        }

    bos, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    framing = step(
        "TemplateProcessing",
        single=[bos, text],
        pair=[bos, text, bos, {"Sequence": {"id": "B", "type_id": 1}}],
        special_tokens={"<s>": {"id": "<s>", "ids": [1]}},
    )
    marks = {"cls": ["<s>", 1], "sep": ["[SEP]", 3]}
    metaspace = step("Metaspace", replacement="▁", prepend_scheme="first")
    split = step("Split", pattern={"Regex": r"(?i:'s)| ?\p{L}+|\s+(?!\S)"}, behavior="MergedWithNext")
    files = [
        file(
            step("BPE", vocab=ids(BYTE_PIECES), merges=MERGES, ignore_merges=True),
            [step("NFC")],
            [split, step("Digits", individual_digits=True), step("ByteLevel")],
            step("RobertaProcessing", **marks),
            [step("ByteLevel")],
        ),
        file(
            step("BPE", vocab=ids(PIECES), merges=[["o", "w"]], unk_token="<unk>", fuse_unk=True),
            [step("Prepend", prepend="▁"), step("Replace", pattern={"String": " "}, content="▁")],
            [step("Punctuation", behavior="Contiguous")],
            framing,
            [
                step("Replace", pattern={"String": "▁"}, content=" "),
                step("ByteFallback"),
                step("Strip", content=" ", start=1, stop=0),
            ],
        ),
        file(
            step("WordPiece", vocab=ids(PIECES), unk_token="<unk>", continuing_subword_prefix="##"),
            [step("BertNormalizer"), step("NFKD"), step("Lowercase")],
            [step("BertPreTokenizer")],
            step("BertProcessing", **marks),
            [step("WordPiece", prefix="##")],
        ),
        file(
            step("Unigram", unk_id=0, vocab=[[piece, -1.5] for piece in PIECES]),
            [
                step("Precompiled", precompiled_charsmap=base64.b64encode(character_map()).decode()),
                step("Strip"),
            ],
            [step("WhitespaceSplit"), metaspace],
            framing,
            [metaspace],
        ),
    ]
    special = {"bos_token": "<s>", "eos_token": {"content": "</s>"}}
    config = special | {"add_bos_token": True, "chat_template": [{"name": "default", "template": "a"}]}
    config["added_tokens_decoder"] = {"2": {"content": "</s>", "special": True}}
    for content in files:
        yield parts(TEXT, content, config)
    yield parts(TEXT, files[1], "", special)


def vocabulary():
    for model, pieces, more in [
        ("gpt2", BYTE_PIECES, {"pre": "llama-bpe", "merges": MERGES}),
        ("llama", PIECES, {"add_space_prefix": True, "add_eos_token": True}),
        ("llama", PIECES + [f"<0x{byte:02X}>" for byte in range(256)], {}),
        ("bert", PIECES, {"seperator_token_id": 3, "cls_token_id": 1}),
        ("t5", PIECES, {"precompiled_charsmap": list(character_map()), "add_space_prefix": True}),
    ]:
        fields = {
            "model": model,
            "tokens": pieces,
            "bos_token_id": 1,
            "eos_token_id": 2,
            "unknown_token_id": 0,
        }
        fields["token_type"] = [2, 3, 3, 4] + [6 if piece.startswith("<0x") else 1 for piece in pieces[4:]]
        fields["scores"] = [-float(rank) for rank in range(len(pieces))]
        yield parts(
            TEXT, gguf_file({f"tokenizer.ggml.{key}": value for key, value in (fields | more).items()})
        )


VARIABLES = {
    "people": [{"name": name, "age": 30, "tags": list(name)} for name in ["Zoë", "ann", "Bo"]],
    "schema": {"type": "a/b", "items": {"z": 1.5, "a": None}, "update": 1},
}


def jinja():
    for line in (TESTS / "text/jinja/snippets.txt").read_text().split("\n"):
        if line and not line.startswith(("#", "! ")):
            needed = [f"{{% set {name} = {value} %}}" for name, value in VARIABLES.items() if name in line]
            yield "".join([*needed, line]).translate(str.maketrans("␤␍␉", "\n\r\t")).encode()


SCHEMAS = [
    {
        "type": "object",
        "properties": {
            "a": {"type": "string", "pattern": r"^\w{2}-\d+$"},
            "b": {"enum": [1.5, "é", None, [{}]]},
        },
        "patternProperties": {"^x": {"type": "boolean"}},
        "additionalProperties": False,
        "required": ["a"],
    },
    {"type": "object", "propertyNames": {"maxLength": 3}, "minProperties": 1, "maxProperties": 4},
    {"type": "object", "properties": {"a": {}, "b": {}}, "dependentRequired": {"a": ["b"]}},
    {"type": "array", "prefixItems": [{"const": 1}], "items": {"type": "null"}, "minItems": 1, "maxItems": 3},
    {"type": ["integer", "string"], "minimum": -12, "exclusiveMaximum": 1e3, "multipleOf": 5, "minLength": 2},
    {"type": "number", "exclusiveMinimum": 0.25, "maximum": 7.125},
    {"anyOf": [{"type": "string", "format": name} for name in ["date-time", "uuid", "email", "ipv6"]]},
    {"oneOf": [{"type": "integer"}, {"allOf": [{"type": "string"}, {"not": {"enum": ["a"]}}]}]},
    {"if": {"type": "string"}, "then": {"maxLength": 2}, "else": {"type": "boolean"}},
    {"$ref": "#/$defs/tree", "$defs": {"tree": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}},
]
GRAMMAR = r"""root ::= sum ("\n" sum){0,2}  # lines
sum ::= term ([-+] term)*
term ::= [^\x00-/:-\u00ff]+ | "(" sum ")" | "é"? .
"""


def binding():
    for schema in SCHEMAS:
        yield parts("schema", schema)
    for signs in ["<tool_call>", "<tool_call> <parameter=", "[TOOL_CALLS] [ARGS]", '<|tool_call> <|"|>']:
        yield parts("tools", SCHEMAS[0], signs)
    yield parts("regex", r"^(?!x)(\d{2,3}|[^\w\u{e9}-])+\p{L}$")
    yield parts("regex", r"(?:a|b.*?)\x41{,4}[\s\S]?")
    yield parts("grammar", GRAMMAR)
