#include "formats/sentence_transformers.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace turing::sentence_transformers {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxModulesBytes = 16 << 10;
constexpr int kMaxModuleSetting = 1 << 18;

// The one order that is supported: the model, then for an embedding its pooling, dense layers and Normalize.
struct Modules {
  std::optional<std::string> pooling;  // folders
  std::vector<std::string> dense;
  bool normalizes = false;
};

std::string text_of(const Json& module, const char* key) {
  if (!module.contains(key) || !module[key].is_string()) fail("{}: a module has no {}", kModules, key);
  return module[key];
}

std::string folder_of(const Json& module) {
  std::string path = text_of(module, "path");
  if (path.empty() || path.starts_with('.') || path.find('/') != std::string::npos || path != printable(path))
    fail("{}: the path \"{}\" is not a folder beside it", kModules, printable(path));
  return path;
}

// The library has moved its classes between versions, but kept their names.
std::string class_of(const Json& module) {
  const std::string type = text_of(module, "type");
  return type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : type;
}

Modules read_modules(const fs::path& folder) {
  if (!is_present(folder / kModules)) return {};
  const Json list = parse_json(read_file(folder / kModules, kMaxModulesBytes), kModules);
  if (!list.is_array()) fail("{} is not a list", kModules);
  Modules modules;
  for (size_t index = 0; index < list.size(); ++index) {
    const Json& module = list[index];
    const std::string name = class_of(module);
    const bool may_follow = modules.pooling && !modules.normalizes;
    if (index == 1 && name == "Pooling") {
      modules.pooling = folder_of(module);
    } else if (may_follow && name == "Dense") {
      modules.dense.push_back(folder_of(module));
    } else if (may_follow && name == "Normalize") {
      modules.normalizes = true;
    } else if (index != 0 || name != "Transformer" || !text_of(module, "path").empty()) {
      fail("{}: {} is not supported as module {}", kModules, printable(name), index);
    }
  }
  return modules;
}

std::string settings_file(const std::string& module) { return module + "/config.json"; }

Settings read_if_present(const fs::path& folder, const char* name) {
  return is_present(folder / name) ? read_json_settings(folder, name) : Settings(name);
}

// Earlier versions have a flag for each mode, and several modes at once lie side by side in the embedding.
Pooling read_pooling(const Settings& settings) {
  std::string mode = settings.text("pooling_mode", "");
  for (const std::string& flag : settings.keys_under("pooling_mode_")) {
    if (settings.has("pooling_mode") || !settings.flag("pooling_mode_" + flag, false)) continue;
    if (!mode.empty()) settings.refuse("pooling_mode_" + flag, "but only one mode at a time is supported");
    mode = flag;
  }
  if (mode.empty() || mode == "mean" || mode == "mean_tokens") return Pooling::kMean;
  if (mode == "cls" || mode == "cls_token") return Pooling::kFirst;
  if (mode == "lasttoken") return Pooling::kLast;
  settings.refuse(settings.has("pooling_mode") ? "pooling_mode" : "pooling_mode_" + mode);
}

Readout::Layer read_dense(const fs::path& folder, const std::string& module) {
  const Settings settings = read_json_settings(folder, settings_file(module));
  settings.require("use_residual", false);
  for (const char* key : {"module_input_name", "module_output_name"})
    settings.require(key, std::string("sentence_embedding"));
  const std::string activation = settings.text("activation_function");
  const bool tanh = activation == "torch.nn.modules.activation.Tanh";
  if (!tanh && activation != "torch.nn.modules.linear.Identity") settings.refuse("activation_function");
  return {module + ".linear", settings.integer("out_features", 1, kMaxModuleSetting),
          settings.flag("bias", true), tanh};
}

bool classifies(const Settings& config) {
  return std::ranges::any_of(config.texts("architectures"), [](const std::string& name) {
    return name.ends_with("ForSequenceClassification");
  });
}

Readout read_cross_encoder(const Settings& config) {
  if (!classifies(config))
    fail("the model neither ranks nor says how it embeds: it has no {} with a Pooling module", kModules);
  if (config.keys_under("id2label.").size() != 1)
    fail("the model is a classifier, which is supported only with one label, to rank");
  return config.text("model_type") == "bert" ? Readout::to_rank("pooler.dense", "classifier")
                                             : Readout::to_rank("classifier.dense", "classifier.out_proj");
}

// Settings with which the library would give the model other text, or keep only some of its output.
void refuse_rewriting(const Settings& text, const Settings& model) {
  for (const std::string prefix : {"modality_config.message.", "processing_kwargs."}) {
    for (const std::string& key : text.keys_under(prefix)) text.refuse(prefix + key);
  }
  if (!model.text("prompts." + model.text("default_prompt_name", ""), "").empty())
    model.refuse("default_prompt_name");
  if (model.has("truncate_dim")) model.refuse("truncate_dim");
}

std::optional<int> read_max_tokens(const fs::path& folder, const Settings& text) {
  if (text.has("max_seq_length")) return text.integer("max_seq_length", 1, INT32_MAX);
  constexpr double kNoLimit = 1e31;  // transformers writes 10^30
  const double most =
      read_if_present(folder, "tokenizer_config.json").number("model_max_length", 1, kNoLimit, kNoLimit);
  return most <= INT32_MAX ? std::optional<int>(most) : std::nullopt;
}

}  // namespace

bool is_encoder(const Settings& config) {
  const std::string type = config.text("model_type");
  return type == "bert" || type == "roberta" || type == "xlm-roberta";
}

ModuleFiles module_files(const fs::path& folder) {
  const Modules modules = read_modules(folder);
  ModuleFiles files;
  if (modules.pooling) files.settings.push_back(settings_file(*modules.pooling));
  for (const std::string& module : modules.dense) {
    files.settings.push_back(settings_file(module));
    files.weights.push_back(module + "/model.safetensors");
  }
  return files;
}

std::optional<Readout> read_readout(const fs::path& folder, const Settings& config) {
  const Modules modules = read_modules(folder);
  if (!modules.pooling && !is_encoder(config)) return std::nullopt;
  Readout readout = modules.pooling
                        ? Readout{read_pooling(read_json_settings(folder, settings_file(*modules.pooling)))}
                        : read_cross_encoder(config);
  for (const std::string& module : modules.dense) readout.layers.push_back(read_dense(folder, module));
  readout.normalizes = modules.normalizes;

  const Settings text = read_if_present(folder, kTextSettings);
  refuse_rewriting(text, read_if_present(folder, kModelSettings));
  readout.max_tokens = read_max_tokens(folder, text);
  return readout;
}

}  // namespace turing::sentence_transformers
