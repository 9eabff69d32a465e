"""Complete tiny folders that read images: random weights, a tokenizer, a chat template and a processor."""

from dataclasses import dataclass
from pathlib import Path

from models.tiny_vision import CONFIGS, IMAGE_TOKEN, build_vision_model, image_processor
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import (
    Gemma3Processor,
    Idefics3Processor,
    PreTrainedTokenizerFast,
    Qwen3VLProcessor,
    Qwen3VLVideoProcessor,
)

FAMILIES = ["idefics3", "gemma3", "qwen3_vl"]
CONTEXT = 2048

# Each has the habits of its family's own. This one writes no BOS, and its spacing depends on the first part.
IDEFICS3 = """{% for turn in messages %}{{ turn.role | capitalize }}:
{%- if turn.content is string %} {{ turn.content }}{% else %}
{{- "" if turn.content[0].type == "image" else " " }}
{%- for part in turn.content %}{{ "<image>" if part.type == "image" else part.text }}{% endfor %}
{%- endif %}<end_of_utterance>{{ "\\n" }}{% endfor %}{{ "Assistant:" if add_generation_prompt }}"""
# Shows only the first part of a system message, trims text, and refuses tools.
GEMMA3 = """{{ bos_token }}{% set rule = messages[0].content if messages[0].role == "system" else none %}
{%- for turn in messages[(0 if rule is none else 1):] %}
{%- if (turn.role == "user") != (loop.index is odd) %}{{ raise_exception("Turns must alternate") }}{% endif %}
{{- "<start_of_turn>" + ("user" if turn.role == "user" else "model") + "\\n" }}
{%- if loop.first and rule is not none %}
{{- (rule if rule is string else rule[0].text) + "\\n\\n" }}{% endif %}
{%- if turn.content is string %}{{ turn.content | trim }}{% else %}
{%- for part in turn.content %}
{{- "<start_of_image>" if part.type == "image" else part.text | trim }}{% endfor %}
{%- endif %}{{ "<end_of_turn>\\n" }}{% endfor %}{{ "<start_of_turn>model\\n" if add_generation_prompt }}"""
# Ignores the images of the system and the assistant.
QWEN3_VL = """{% for turn in messages %}{{ "<|im_start|>" + turn.role + "\\n" }}
{%- if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}
{%- if part.type == "text" %}{{ part.text }}
{%- elif turn.role in ("user", "tool") %}<|vision_start|><|image_pad|><|vision_end|>{% endif %}
{%- endfor %}{% endif %}{{ "<|im_end|>\\n" }}{% endfor %}
{{- "<|im_start|>assistant\\n" if add_generation_prompt }}"""

# The first three are padding, BOS and EOS, and the last stands for an image's token.
CONTROLS = {
    "idefics3": "<pad> <s> <end_of_utterance> <fake_token_around_image> <global-img> <row_1_col_1> <image>",
    "gemma3": "<pad> <bos> <end_of_turn> <start_of_turn> <start_of_image> <end_of_image> <image_soft_token>",
    "qwen3_vl": "<pad> <|im_start|> <|im_end|> <|vision_start|> <|vision_end|> <|video_pad|> <|image_pad|>",
}


@dataclass
class Reader:
    folder: Path
    model: object
    processor: object


def tiny_tokenizer(family):
    """Bytes, and line breaks that merge, as those around an image do in real vocabularies."""
    *controls, image = CONTROLS[family].split()
    merges = [("Ċ", "Ċ"), ("ĊĊ", "Ċ"), ("ĊĊ", "ĊĊ")]
    pieces = controls + sorted(pre_tokenizers.ByteLevel.alphabet()) + ["".join(pair) for pair in merges]
    pieces += [f"unused{index}" for index in range(IMAGE_TOKEN - len(pieces))] + [image]
    core = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens([*controls, image])
    pad, bos, eos = controls[:3]
    names = {"pad_token": pad, "eos_token": eos}
    if family != "qwen3_vl":
        core.post_processor = processors.TemplateProcessing(single=f"{bos} $A", special_tokens=[(bos, 1)])
        names["bos_token"] = bos
    if family == "gemma3":
        names["extra_special_tokens"] = {
            "boi_token": controls[4],
            "eoi_token": controls[5],
            "image_token": image,
        }
    return PreTrainedTokenizerFast(tokenizer_object=core, **names)


def tiny_processor(family):
    parts = image_processor(family), tiny_tokenizer(family)
    if family == "idefics3":
        return Idefics3Processor(*parts, image_seq_len=16, chat_template=IDEFICS3)
    if family == "gemma3":
        return Gemma3Processor(*parts, image_seq_length=16, chat_template=GEMMA3)
    return Qwen3VLProcessor(*parts, Qwen3VLVideoProcessor(), chat_template=QWEN3_VL)


def save_reader(family, folder):
    text = CONFIGS[family]["text_config"] | {"max_position_embeddings": CONTEXT}
    reader = Reader(folder, build_vision_model(family, text_config=text), tiny_processor(family))
    reader.model.save_pretrained(folder)
    reader.processor.save_pretrained(folder)
    return reader
