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

constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kConfig = "tokenizer_config.json";
constexpr const char* kSpecialTokens = "special_tokens_map.json";
constexpr const char* kTemplates = "chat_template.json";
constexpr const char* kTemplate = "chat_template.jinja";
constexpr const char* kToolTemplate = "additional_chat_templates/tool_use.jinja";
constexpr const char* kOptionalFiles[] = {kConfig,   kSpecialTokens, kTemplates,
                                          kTemplate, kToolTemplate,  sentence_transformers::kTextSettings};

std::string read_template_file(const File& file) {
  constexpr uint64_t kMaxBytes = 4 << 20;
  const std::string source = read_file(file, kMaxBytes);
  require_utf8(source, file.path().string());
  return replace_all(without_byte_order_mark(source), "\r\n", "\n");
}

class FolderReader {
 public:
  explicit FolderReader(const NamedFiles& files) : files_(files) {}

  TextAssets read() {
    std::optional<Recipe> recipe;
    read_if_present(kTokenizer, [&](JsonField root) { recipe = read_tokenizer_json(root); });
    if (!recipe) fail("the model has no {}", kTokenizer);
    for (AddedToken& token : recipe->added_tokens) added_tokens_[token.id] = std::move(token);

    // Later files overrule earlier ones.
    read_if_present(kConfig, [&](JsonField root) { read_config(root); });
    if (!config_is_complete_)
      read_if_present(kSpecialTokens, [&](JsonField root) { read_special_tokens(root); });
    read_if_present(kTemplates, [&](JsonField root) { read_templates(root["chat_template"]); });
    if (files_.contains(kTemplate)) assets_.chat_template = read_template_file(*files_.at(kTemplate));
    if (files_.contains(kToolTemplate))
      assets_.tool_chat_template = read_template_file(*files_.at(kToolTemplate));

    read_if_present(sentence_transformers::kTextSettings, [&](JsonField root) {
      if (root["do_lower_case"].flag_or(false)) recipe->normalizer.add_lowercase_first();
    });

    complete(*recipe);
    add_tokenizer(assets_, std::move(*recipe));
    return std::move(assets_);
  }

 private:
  void read_if_present(const char* name, FunctionRef<void(JsonField)> reader) const {
    if (files_.contains(name)) read_json_file(*files_.at(name), reader);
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

  const NamedFiles& files_;
  TextAssets assets_;
  std::map<Token, AddedToken> added_tokens_;
  bool config_is_complete_ = false;  // then special_tokens_map.json is a leftover, as it is to transformers
  bool wants_bos_ = false;
};

}  // namespace
}  // namespace tokenizer

NamedFiles open_text_files(const std::filesystem::path& folder) {
  NamedFiles files{{tokenizer::kTokenizer, std::make_shared<const File>(folder / tokenizer::kTokenizer)}};
  for (const char* name : tokenizer::kOptionalFiles)
    if (is_present(folder / name)) files[name] = std::make_shared<const File>(folder / name);
  return files;
}

TextAssets load_text_assets(const NamedFiles& text_files) {
  return tokenizer::FolderReader(text_files).read();
}

TextAssets load_text_assets(const std::filesystem::path& hugging_face_folder) {
  return load_text_assets(open_text_files(hugging_face_folder));
}

}  // namespace turing
