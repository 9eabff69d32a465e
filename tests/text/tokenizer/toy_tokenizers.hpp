#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/metadata.hpp"
#include "support/temporary_folder.hpp"
#include "text/tokenizer/spelling.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing {

// In the toy vocabularies, ids 0 to 255 are the bytes.
enum ToyToken : Token { kOw = 256, kLow, kBos, kEnd, kThink, kIndent, kToySize };

// A byte-level tokenizer.json. `fields` replace top-level fields, and `model_fields` those of the model.
inline std::string toy_json(std::map<std::string, std::string> fields = {},
                            std::map<std::string, std::string> model_fields = {}) {
  const auto object = [](const std::map<std::string, std::string>& entries) {
    std::string text;
    for (const auto& [key, value] : entries) text += fmt::format(",\"{}\":{}", key, value);
    return "{" + text.substr(1) + "}";
  };
  std::map<std::string, std::string> vocabulary = {{"ow", "256"}, {"low", "257"}};
  for (int byte = 0; byte < 256; ++byte) {
    const std::string escape = byte == '"' || byte == '\\' ? "\\" : "";
    vocabulary[escape + tokenizer::to_byte_alphabet(std::string(1, byte))] = std::to_string(byte);
  }
  model_fields.insert({{"type", R"("BPE")"}, {"vocab", object(vocabulary)}, {"merges", R"(["o w","l ow"])"}});
  fields.insert({{"model", object(model_fields)},
                 {"pre_tokenizer", R"({"type":"ByteLevel","add_prefix_space":false})"},
                 {"decoder", R"({"type":"ByteLevel"})"},
                 {"added_tokens", R"([{"id":258,"content":"<s>","special":true},
                                      {"id":259,"content":"<|im_end|>","special":true,"normalized":true},
                                      {"id":260,"content":"</think>"}, {"id":261,"content":"    "}])"}});
  return object(fields);
}

// Loads a folder of `files`, with the toy tokenizer.json unless they hold another.
inline TextAssets load_folder(std::map<std::string, std::string> files = {}) {
  const TemporaryFolder folder;
  files.insert({"tokenizer.json", toy_json()});
  for (const auto& [name, content] : files) folder.write(name, content);
  return load_text_assets(folder.path());
}

inline TextAssets load_json(const std::string& json) { return load_folder({{"tokenizer.json", json}}); }

// The same vocabulary as GGUF's `model` stores it: "gpt2" or "llama".
inline Metadata toy_gguf(const std::string& model) {
  const bool byte_level = model == "gpt2";
  std::vector<std::string> tokens(256);
  for (int byte = 0; byte < 256; ++byte) {
    tokens[byte] = tokenizer::to_byte_alphabet(std::string(1, byte));
    if (!byte_level && tokens[byte].size() > 1)
      tokens[byte] = byte == ' ' ? "▁" : tokenizer::fallback_spelling(byte);
  }
  tokens.insert(tokens.end(), {"ow", "low", "<s>", "<|im_end|>", "</think>", "    "});
  std::vector<int64_t> types(kBos, 1);
  types.insert(types.end(), {3, 3, 4, 4});
  return {{{"tokenizer.ggml.model", model},
           {"tokenizer.ggml.pre", std::string("gpt-2")},
           {"tokenizer.ggml.tokens", tokens},
           {"tokenizer.ggml.token_type", types},
           {"tokenizer.ggml.scores", std::vector<double>(kToySize)},
           {"tokenizer.ggml.merges", std::vector<std::string>{"o w", "l ow"}},
           {"tokenizer.ggml.bos_token_id", int64_t{kBos}},
           {"tokenizer.ggml.eos_token_id", int64_t{kEnd}}}};
}

inline std::vector<Token> byte_tokens(std::string_view text) {
  std::vector<Token> tokens;
  for (const uint8_t byte : text) tokens.push_back(byte);
  return tokens;
}

}  // namespace turing
