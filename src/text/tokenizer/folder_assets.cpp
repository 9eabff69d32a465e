// Text assets from a Hugging Face folder: tokenizer.json and the files around it.

#include <charconv>
#include <map>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "base/file.hpp"
#include "formats/sentence_transformers.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "text/tokenizer/tokenizer_json.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing {
namespace tokenizer {
namespace {

namespace fs = std::filesystem;

std::string read_template_file(const fs::path& path) {
  constexpr uint64_t kMaxBytes = 4 << 20;
  const std::string source = read_file(path, kMaxBytes);
  require_utf8(source, path.string());
  return replace_all(without_byte_order_mark(source), "\r\n", "\n");
}

class FolderReader {
 public:
  explicit FolderReader(fs::path folder) : folder_(std::move(folder)) {}

  TextAssets read() {
    std::optional<Recipe> recipe;
    read_json_file(folder_ / "tokenizer.json", [&](JsonField root) { recipe = read_tokenizer_json(root); });
    for (AddedToken& token : recipe->added_tokens) added_tokens_[token.id] = std::move(token);

    // Later files overrule earlier ones.
    read_if_present("tokenizer_config.json", [&](JsonField root) { read_config(root); });
    if (!config_is_complete_)
      read_if_present("special_tokens_map.json", [&](JsonField root) { read_special_tokens(root); });
    read_if_present("chat_template.json", [&](JsonField root) { read_templates(root["chat_template"]); });
    if (const fs::path path = folder_ / "chat_template.jinja"; is_present(path))
      assets_.chat_template = read_template_file(path);
    if (const fs::path path = folder_ / "additional_chat_templates/tool_use.jinja"; is_present(path))
      assets_.tool_chat_template = read_template_file(path);

    read_if_present(sentence_transformers::kTextSettings, [&](JsonField root) {
      if (root["do_lower_case"].flag_or(false)) recipe->normalizer.add_lowercase_first();
    });

    complete(*recipe);
    add_tokenizer(assets_, std::move(*recipe));
    return std::move(assets_);
  }

 private:
  void read_if_present(const char* name, FunctionRef<void(JsonField)> reader) const {
    if (is_present(folder_ / name)) read_json_file(folder_ / name, reader);
  }

  void read_config(JsonField config) {
    const JsonField added_tokens = config["added_tokens_decoder"];
    config_is_complete_ = static_cast<bool>(added_tokens);
    added_tokens.for_each_field([&](std::string_view key, JsonField entry) {
      Token id = kNoToken;
      const char* end = std::from_chars(key.begin(), key.end(), id).ptr;
      if (end != key.end() || id < 0 || id >= kMaxTokens) fail("{} is not a token id", excerpt(key));
      added_tokens_[id] = read_added_token(entry, id);
    });
    wants_bos_ = config["add_bos_token"].flag_or(false);
    read_special_tokens(config);
    if (const JsonField extra = config["extra_special_tokens"]; extra.is_object()) read_special_tokens(extra);
    read_templates(config["chat_template"]);
  }

  void read_special_tokens(JsonField object) {
    object.for_each_field([&](std::string_view name, JsonField value) {
      if (!name.ends_with("_token") || !(value.is_string() || value.is_object())) return;
      assets_.special_tokens[std::string(name)] = (value.is_string() ? value : value["content"]).string();
    });
  }

  // One template, or several by name, as an object or as a list.
  void read_templates(JsonField templates) {
    const auto keep = [&](std::string_view name, JsonField source) {
      if (name == "default") assets_.chat_template = source.string();
      if (name == "tool_use") assets_.tool_chat_template = source.string();
    };
    if (templates.is_string()) return keep("default", templates);
    if (templates.is_object()) return templates.for_each_field(keep);
    templates.for_each_item([&](JsonField entry) { keep(entry["name"].string(), entry["template"]); });
  }

  // Brings what the other files say about tokens into the recipe.
  void complete(Recipe& recipe) {
    std::map<std::string, Token> ids;
    for (const auto& [id, token] : added_tokens_) ids[token.content] = id;

    for (const auto& [name, spelling] : assets_.special_tokens) {
      const Token id = ids.contains(spelling) ? ids[spelling] : recipe.vocabulary.find(spelling);
      if (id == kNoToken) continue;
      // Some models pad with an ordinary token, which has to stay text.
      if (name == "bos_token" || name == "eos_token" || looks_like_markup(spelling))
        added_tokens_.try_emplace(id, AddedToken{.id = id, .content = spelling, .special = true});
      if (name == "eos_token" || name == "eot_token") assets_.end_tokens.push_back(id);
      // DeepSeek asks for BOS in its configuration only.
      if (name == "bos_token" && wants_bos_ && recipe.framing.before.empty()) recipe.framing.before = {id};
    }

    recipe.added_tokens.clear();
    for (auto& [id, token] : added_tokens_) recipe.added_tokens.push_back(std::move(token));
  }

  fs::path folder_;
  TextAssets assets_;
  std::map<Token, AddedToken> added_tokens_;
  bool config_is_complete_ = false;  // then special_tokens_map.json is a leftover, as it is to transformers
  bool wants_bos_ = false;
};

}  // namespace
}  // namespace tokenizer

TextAssets load_text_assets(const std::filesystem::path& hugging_face_folder) {
  return tokenizer::FolderReader(hugging_face_folder).read();
}

}  // namespace turing
