#include "text/tokenizer/tokenizer_json.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"
#include "text/tokenizer/framing.hpp"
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

Recipe read_bpe(JsonField model) {
  Recipe recipe{read_vocabulary(model)};
  const Bpe::Options options = read_options(model, recipe.vocabulary);
  recipe.rules = Bpe::Rules{read_merges(model["merges"], recipe.vocabulary), options};
  return recipe;
}

Recipe read_word_piece(JsonField model) {
  Recipe recipe{read_vocabulary(model)};
  const Token unknown = recipe.vocabulary.find(model["unk_token"].string());
  if (unknown == kNoToken) fail("the unk_token is not in the vocabulary");
  recipe.rules = WordPiece::Rules{
      unknown, std::string(model["continuing_subword_prefix"].string()),
      static_cast<size_t>(std::clamp(model["max_input_chars_per_word"].number_or(100), 0.0, 1e9))};
  return recipe;
}

Recipe read_unigram(JsonField model) {
  if (model["byte_fallback"].flag_or(false)) refuse("the Unigram setting", "byte_fallback");
  std::vector<std::string_view> spellings;
  Unigram::Rules rules{model["unk_id"].token()};
  model["vocab"].for_each_item([&](JsonField entry) {
    entry.for_each_item([&](JsonField part) {
      part.is_string() ? spellings.push_back(part.string()) : rules.scores.push_back(part.number_or(0));
    });
    if (spellings.size() != rules.scores.size()) fail("an entry of \"vocab\" is not a piece and its score");
  });
  if (rules.unknown >= std::ssize(spellings)) fail("the unk_id is not in the vocabulary");
  return {Vocabulary(spellings), std::move(rules)};
}

Recipe read_model(JsonField model) {
  if (!model) fail("\"model\" is missing");
  // Early files name no type.
  const char* evident = model["merges"]                      ? "BPE"
                        : model["unk_id"]                    ? "Unigram"
                        : model["continuing_subword_prefix"] ? "WordPiece"
                                                             : "WordLevel";
  const std::string_view type = model["type"].string_or(evident);
  if (type == "BPE") return read_bpe(model);
  if (type == "WordPiece") return read_word_piece(model);
  if (type == "Unigram") return read_unigram(model);
  refuse("the tokenizer model", type);
}

// --- The steps before the model

std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  size_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) fail("{} is not base64", excerpt(text));
    bits = bits << 6 | value;
    if ((count += 6) >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

Normalizer::Bert read_bert_steps(JsonField step) {
  const bool lowercases = step["lowercase"].flag_or(true);
  return {.cleans = step["clean_text"].flag_or(true),
          .spaces_ideographs = step["handle_chinese_chars"].flag_or(true),
          .strips_accents = step["strip_accents"].flag_or(lowercases),
          .lowercases = lowercases};
}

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
    if (type == "Lowercase") return normalizer.add_lowercase();
    if (type == "Strip")
      return normalizer.add_strip(step["strip_left"].flag_or(true), step["strip_right"].flag_or(true));
    if (type == "BertNormalizer") return normalizer.add_bert(read_bert_steps(step));
    if (type == "Precompiled")
      return normalizer.add_character_map(CharacterMap(from_base64(step["precompiled_charsmap"].string())));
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
    } else if (type == "WhitespaceSplit" || type == "BertPreTokenizer") {
      words.add_space_split(type == "BertPreTokenizer");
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

// From ["[SEP]", 102].
Token read_named_token(JsonField pair) {
  JsonField id;
  pair.for_each_item([&](JsonField part) { id = part; });
  return (id ? id : pair).token();
}

void read_framing(JsonField component, Recipe& recipe) {
  bool framed = false;
  for_each_step(component, "processors", [&](std::string_view type, JsonField step) {
    if (type == "ByteLevel") return;  // moves offsets only
    if (std::exchange(framed, true)) refuse("a second post-processor", type);
    if (type == "BertProcessing" || type == "RobertaProcessing") {
      const Token separator = read_named_token(step["sep"]);
      recipe.framing = {{read_named_token(step["cls"])}, {separator}};
      recipe.pair_framing = (type == "BertProcessing" ? bert_pair : roberta_pair)(recipe.framing, separator);
      return;
    }
    if (type != "TemplateProcessing") refuse("the post-processor", type);
    recipe.framing = read_single_template(step);
    recipe.pair_framing = read_pair_template(step);
  });
}

Decoder read_decoder(JsonField component) {
  Decoder decoder;
  for_each_step(component, "decoders", [&](std::string_view type, JsonField step) {
    if (type == "ByteLevel") {
      decoder.byte_alphabet = true;
    } else if (type == "WordPiece") {
      decoder.continuation = step["prefix"].string();
      decoder.strips_leading_space = true;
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
  Recipe recipe = read_model(root["model"]);
  root["added_tokens"].for_each_item(
      [&](JsonField entry) { recipe.added_tokens.push_back(read_added_token(entry, entry["id"].token())); });
  recipe.normalizer = read_normalizer(root["normalizer"]);
  recipe.pre_tokenizer = read_pre_tokenizer(root["pre_tokenizer"]);
  read_framing(root["post_processor"], recipe);
  recipe.decoder = read_decoder(root["decoder"]);
  return recipe;
}

}  // namespace turing::tokenizer
