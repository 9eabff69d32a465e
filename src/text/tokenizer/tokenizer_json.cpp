#include "text/tokenizer/tokenizer_json.hpp"

#include <array>
#include <utility>

#include "base/error.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::tokenizer {
namespace {

[[noreturn]] void refuse(std::string_view what, std::string_view name) {
  fail("{} {} is not supported", what, excerpt(name));
}

// Visits a component's steps, through any depth of "Sequence", whose members are under `list`.
void for_each_step(JsonField component, std::string_view list,
                   FunctionRef<void(std::string_view type, JsonField step)> visit) {
  if (!component) return;
  const std::string_view type = component["type"].string();
  if (type != "Sequence") return visit(type, component);
  component[list].for_each_item([&](JsonField step) { for_each_step(step, list, visit); });
}

Pattern read_pattern(JsonField pattern) {
  if (const JsonField regex = pattern["Regex"]) return Pattern::regex(regex.string());
  return Pattern::literal(pattern["String"].string());
}

// --- The model

Vocabulary read_vocabulary(JsonField model) {
  // Early files name no type; among them only BPE has merges.
  const std::string_view type = model["type"].string_or(model["merges"] ? "BPE" : "without merges");
  if (type != "BPE") refuse("the tokenizer model", type);

  std::vector<std::string_view> spellings;
  model["vocab"].for_each_field([&](std::string_view spelling, JsonField entry) {
    const size_t id = entry.token();
    if (id >= spellings.size()) spellings.resize(id + 1);
    if (!spellings[id].empty()) fail("{} and {} share id {}", excerpt(spellings[id]), excerpt(spelling), id);
    spellings[id] = spelling;
  });
  return Vocabulary(spellings);
}

std::vector<Merge> read_merges(JsonField list, const Vocabulary& vocabulary) {
  std::vector<Merge> merges;
  list.for_each_item([&](JsonField entry) {
    const auto rank = static_cast<int32_t>(merges.size());
    if (entry.is_string()) return merges.push_back(merge_of(vocabulary, entry.string(), rank));

    std::array<std::string_view, 2> pair;
    size_t count = 0;
    entry.for_each_item([&](JsonField part) { pair[count++ % 2] = part.string(); });
    if (count != 2) fail("merge {} is not a pair", rank);
    merges.push_back(merge_of(vocabulary, pair[0], pair[1], rank));
  });
  return merges;
}

Bpe::Options read_options(JsonField model, const Vocabulary& vocabulary) {
  if (model["dropout"].number_or(0) != 0) refuse("the BPE setting", "dropout");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"})
    if (!model[affix].string_or("").empty()) refuse("the BPE setting", affix);
  return {.ignore_merges = model["ignore_merges"].flag_or(false),
          .byte_fallback = model["byte_fallback"].flag_or(false),
          .unknown = vocabulary.find(model["unk_token"].string_or("")),
          .fuse_unknown = model["fuse_unk"].flag_or(false)};
}

// --- The steps before the model

Normalizer read_normalizer(JsonField component) {
  Normalizer normalizer;
  for_each_step(component, "normalizers", [&](std::string_view type, JsonField step) {
    if (type == "NFC") return normalizer.add_unicode_form(UnicodeForm::kNfc);
    if (type == "NFD") return normalizer.add_unicode_form(UnicodeForm::kNfd);
    if (type == "NFKC") return normalizer.add_unicode_form(UnicodeForm::kNfkc);
    if (type == "NFKD") return normalizer.add_unicode_form(UnicodeForm::kNfkd);
    if (type == "Prepend") return normalizer.add_prepend(step["prepend"].string());
    if (type == "Replace")
      return normalizer.add_replace(read_pattern(step["pattern"]), step["content"].string());
    refuse("the normalizer", type);
  });
  return normalizer;
}

SplitBehavior read_behavior(JsonField step) {
  const std::string_view name = step["behavior"].string_or("Isolated");
  if (name == "Isolated") return SplitBehavior::kIsolated;
  if (name == "Removed") return SplitBehavior::kRemoved;
  if (name == "MergedWithPrevious") return SplitBehavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return SplitBehavior::kMergedWithNext;
  if (name == "Contiguous") return SplitBehavior::kContiguous;
  refuse("the split behavior", name);
}

PrependScheme read_prepend_scheme(JsonField metaspace) {
  const std::string_view name = metaspace["prepend_scheme"].string_or("always");
  if (name == "never" || !metaspace["add_prefix_space"].flag_or(true)) return PrependScheme::kNever;
  if (name == "first") return PrependScheme::kFirst;
  if (name == "always") return PrependScheme::kAlways;
  refuse("the prepend_scheme", name);
}

std::string_view read_space_mark(JsonField metaspace) {
  const std::string_view mark = metaspace["replacement"].string();
  if (mark.empty() || character_at(mark, 0).size != std::ssize(mark))
    refuse("the Metaspace replacement", mark);
  return mark;
}

PreTokenizer read_pre_tokenizer(JsonField component) {
  PreTokenizer words;
  for_each_step(component, "pretokenizers", [&](std::string_view type, JsonField step) {
    if (type == "Split") {
      words.add_split(read_pattern(step["pattern"]), read_behavior(step), step["invert"].flag_or(false));
    } else if (type == "Digits") {
      words.add_split(Pattern::regex(step["individual_digits"].flag_or(false) ? R"(\p{N})" : R"(\p{N}+)"));
    } else if (type == "Punctuation") {
      words.add_split(Pattern::regex(R"([\p{P}$+<=>^`|~])"), read_behavior(step));
    } else if (type == "ByteLevel") {
      if (step["add_prefix_space"].flag_or(true)) words.add_space_mark(" ", PrependScheme::kAlways);
      if (step["use_regex"].flag_or(true)) words.add_split(Pattern::regex(kGpt2Words));
      words.add_byte_alphabet();
    } else if (type == "Metaspace") {
      const std::string_view mark = read_space_mark(step);
      words.add_space_mark(mark, read_prepend_scheme(step));
      if (step["split"].flag_or(true))
        words.add_split(Pattern::literal(mark), SplitBehavior::kMergedWithNext);
    } else {
      refuse("the pre-tokenizer", type);
    }
  });
  return words;
}

// --- The steps after it

Framing read_template(JsonField processor) {
  constexpr size_t kMaxFramingTokens = 64;
  Framing framing;
  std::vector<Token>* side = &framing.before;
  size_t pieces = 0;
  processor["single"].for_each_item([&](JsonField piece) {
    if (++pieces > kMaxFramingTokens) fail("the post-processor has more than {} pieces", kMaxFramingTokens);
    if (piece["Sequence"]) {
      if (std::exchange(side, &framing.after) == &framing.after) fail("the post-processor repeats the text");
      return;
    }
    const std::string_view name = piece["SpecialToken"]["id"].string();
    const JsonField ids = processor["special_tokens"][name]["ids"];
    if (!ids) fail("the post-processor does not define {}", excerpt(name));
    ids.for_each_item([&](JsonField id) {
      if (side->size() == kMaxFramingTokens)
        fail("the post-processor adds more than {} tokens", kMaxFramingTokens);
      side->push_back(id.token());
    });
  });
  if (side != &framing.after) fail("the post-processor leaves the text out");
  return framing;
}

Framing read_framing(JsonField component) {
  Framing framing;
  bool framed = false;
  for_each_step(component, "processors", [&](std::string_view type, JsonField step) {
    if (type == "ByteLevel") return;  // moves offsets only
    if (type != "TemplateProcessing") refuse("the post-processor", type);
    if (std::exchange(framed, true)) refuse("a second post-processor", type);
    framing = read_template(step);
  });
  return framing;
}

Decoder read_decoder(JsonField component) {
  Decoder decoder;
  for_each_step(component, "decoders", [&](std::string_view type, JsonField step) {
    if (type == "ByteLevel") {
      decoder.byte_alphabet = true;
    } else if (type == "ByteFallback") {
      decoder.byte_fallback = true;
    } else if (type == "Metaspace") {
      decoder.space_mark = read_space_mark(step);
      decoder.strips_leading_space = read_prepend_scheme(step) != PrependScheme::kNever;
    } else if (type == "Replace" && step["content"].string() == " " && decoder.space_mark.empty()) {
      decoder.space_mark = step["pattern"]["String"].string();
    } else if (type == "Strip" && step["content"].string() == " " && step["start"].number_or(0) <= 1 &&
               step["stop"].number_or(0) == 0) {
      decoder.strips_leading_space = step["start"].number_or(0) == 1;
    } else if (type != "Fuse") {
      refuse("the decoder", type);
    }
  });
  return decoder;
}

}  // namespace

AddedToken read_added_token(JsonField entry, Token id) {
  const bool special = entry["special"].flag_or(false);
  return {.id = id,
          .content = std::string(entry["content"].string()),
          .special = special,
          .normalized = entry["normalized"].flag_or(!special),
          .single_word = entry["single_word"].flag_or(false),
          .lstrip = entry["lstrip"].flag_or(false),
          .rstrip = entry["rstrip"].flag_or(false)};
}

// "truncation" and "padding" are left over from training runs, and are not read.
Recipe read_tokenizer_json(JsonField root) {
  const JsonField model = root["model"];
  if (!model) fail("\"model\" is missing");
  Recipe recipe{read_vocabulary(model)};
  recipe.options = read_options(model, recipe.vocabulary);
  recipe.merges = read_merges(model["merges"], recipe.vocabulary);
  root["added_tokens"].for_each_item(
      [&](JsonField entry) { recipe.added_tokens.push_back(read_added_token(entry, entry["id"].token())); });
  recipe.normalizer = read_normalizer(root["normalizer"]);
  recipe.pre_tokenizer = read_pre_tokenizer(root["pre_tokenizer"]);
  recipe.framing = read_framing(root["post_processor"]);
  recipe.decoder = read_decoder(root["decoder"]);
  return recipe;
}

}  // namespace turing::tokenizer
