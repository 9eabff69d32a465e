#include "runtime/modelfile.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "base/text.hpp"
#include "hub/ollama_store.hpp"

namespace turing {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxLayerBytes = 16 << 20;
constexpr int kOllamasRepeatWindow = 64;

using hub::ollama::Layers;

constexpr const char* kConfig = "modelfile/config.json";
constexpr const char* kTemplate = "modelfile/template";
constexpr const char* kSystem = "modelfile/system";
constexpr const char* kParameters = "modelfile/parameters.json";
constexpr const char* kMessages = "modelfile/messages.json";
constexpr std::pair<const char*, fs::path Layers::*> kLayers[] = {{kConfig, &Layers::config},
                                                                  {kTemplate, &Layers::go_template},
                                                                  {kSystem, &Layers::system},
                                                                  {kParameters, &Layers::parameters},
                                                                  {kMessages, &Layers::messages}};

std::string read_text(const NamedFiles& layers, const char* name) {
  return layers.contains(name) ? read_file(*layers.at(name), kMaxLayerBytes) : "";
}

Settings read_settings(const NamedFiles& layers, const char* name, const std::string& origin) {
  return layers.contains(name) ? parse_json_settings(read_text(layers, name), origin) : Settings(origin);
}

std::vector<Preset::Message> read_messages(const NamedFiles& layers) {
  constexpr std::string_view kOrigin = "the model's stored conversation";
  if (!layers.contains(kMessages)) return {};
  std::vector<Preset::Message> messages;
  try {
    for (const Json& message : parse_json(read_text(layers, kMessages), kOrigin))
      messages.push_back({lower(message.at("role").get<std::string>()), message.value("content", "")});
  } catch (const Json::exception& error) {
    fail("{} is malformed: {}", kOrigin, json_error_cause(error));
  }
  return messages;
}

void apply_sampling(const Settings& stored, Sampling& sampling) {
  const auto take = [&](std::string_view key, float& value, double least, double most) {
    if (stored.has(key)) value = static_cast<float>(stored.number(key, least, most));
  };
  take("temperature", sampling.temperature, 0, 100);
  take("top_p", sampling.top_p, 0, 1);
  take("min_p", sampling.min_p, 0, 1);
  take("repeat_penalty", sampling.repetition_penalty, 0, 100);
  take("presence_penalty", sampling.presence_penalty, -100, 100);
  take("frequency_penalty", sampling.frequency_penalty, -100, 100);
  sampling.top_k = std::max(0, stored.integer("top_k", -1, INT32_MAX, sampling.top_k));
  const int window = stored.integer("repeat_last_n", -1, INT32_MAX,
                                    stored.has("repeat_penalty") ? kOllamasRepeatWindow : -1);
  if (window >= 0) sampling.repetition_window = window;
  for (const int64_t seed : stored.integers("seed"))
    if (seed != -1) sampling.seed = seed;
  stored.require("typical_p", 1.0);
}

// Most stored stops spell control tokens, which are no part of a reply's text.
void add_stop(const std::string& stop, ModelFiles& files) {
  const Tokenizer& tokenizer = *files.text.tokenizer;
  const std::vector<Token> tokens = tokenizer.encode({stop});
  if (tokens.empty()) return;
  const Token last = tokens.back();
  std::vector<Token>& ends = files.defaults.end_tokens;
  if (!tokenizer.is_control(last) || tokenizer.bytes(last) != stop) {
    files.defaults.stop.push_back(stop);
  } else if (last < files.info.vocabulary && std::ranges::count(ends, last) == 0) {
    ends.push_back(last);
  }
}

// Whether Ollama does more with a prompt than pass it on, by a Go template or by code of its own.
bool is_laid_out_by_ollama(const NamedFiles& layers) {
  std::string layout = read_text(layers, kTemplate);
  std::erase_if(layout, [](char c) { return c == ' ' || c == '\n' || c == '-'; });
  return (!layout.empty() && layout != "{{.Prompt}}") ||
         !read_settings(layers, kConfig, "the model's stored configuration").text("renderer", "").empty();
}

}  // namespace

NamedFiles find_modelfile(const fs::path& located, const Checkpoint& checkpoint) {
  const Layers blobs = hub::ollama::is_manifest(located) ? hub::ollama::read_layers(located) : Layers{};
  NamedFiles layers;
  for (const auto& [name, blob] : kLayers) {
    if (checkpoint.text_files().contains(name)) layers[name] = checkpoint.text_files().at(name);
    if (!(blobs.*blob).empty()) layers[name] = std::make_shared<const File>(blobs.*blob);
  }
  return layers;
}

bool has_preset(const NamedFiles& modelfile) {
  return modelfile.contains(kSystem) || modelfile.contains(kMessages) || modelfile.contains(kParameters);
}

void apply_modelfile(ModelFiles& files) {
  const NamedFiles& layers = files.modelfile;
  Preset& preset = files.preset;
  preset = {.system = read_text(layers, kSystem), .messages = read_messages(layers)};
  if (!is_utf8(preset.system)) fail("the model's stored system prompt is not UTF-8");
  if (files.text.chat_template.empty() && is_laid_out_by_ollama(layers)) {
    preset.chat_obstacle =
        "the model has only Ollama's own chat template, not a Jinja one, so it can only continue raw text";
  }

  const Settings stored = read_settings(layers, kParameters, "the model's stored parameters");
  if (const int context = stored.integer("num_ctx", INT32_MIN, INT32_MAX, 0); context > 0)
    preset.context = context;
  if (files.info.task != Task::kGenerate) return;
  apply_sampling(stored, files.defaults.sampling);
  if (const int most = stored.integer("num_predict", INT32_MIN, INT32_MAX, -1); most > 0)
    files.defaults.max_tokens = most;
  for (const std::string& stop : stored.texts("stop")) add_stop(stop, files);
}

}  // namespace turing
