#include "hub/ollama_store.hpp"

#include <array>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/json.hpp"
#include "hub/settings.hpp"
#include "hub/spelling.hpp"

namespace turing::hub::ollama {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxManifestBytes = 16 << 20;
constexpr std::string_view kLayerPrefix = "application/vnd.ollama.image.";

// Host, namespace, model and tag.
using Name = std::array<std::string, 4>;
const Name kDefaults{"registry.ollama.ai", "library", "", "latest"};

constexpr std::pair<std::string_view, fs::path Layers::*> kUsedLayers[] = {
    {"model", &Layers::weights},       {"template", &Layers::go_template}, {"prompt", &Layers::go_template},
    {"system", &Layers::system},       {"params", &Layers::parameters},    {"messages", &Layers::messages},
    {"projector", &Layers::projector}, {"adapter", &Layers::adapter}};
// These do not change what a model writes.
constexpr std::string_view kIdleLayers[] = {"license", "draft", "embed"};

Name parse_ollama_name(std::string_view text) {
  Name name = kDefaults;
  const auto take_after = [&](size_t separator) {
    std::string part(text.substr(separator + 1));
    text = text.substr(0, separator);
    return part;
  };
  constexpr size_t kNowhere = std::string_view::npos;
  if (const size_t last = text.find_last_of(":/"); last != kNowhere && text[last] == ':')
    name[3] = take_after(last);
  size_t part = 2;
  for (; part > 0 && text.rfind('/') != kNowhere; --part) name[part] = take_after(text.rfind('/'));
  name[part] = text;
  return name;
}

Name name_of(fs::path manifest) {
  Name name;
  for (auto part = name.rbegin(); part != name.rend(); ++part, manifest = manifest.parent_path())
    *part = manifest.filename();
  return name;
}

fs::path manifests_folder_of(const fs::path& manifest) {
  return fs::absolute(manifest).parent_path().parent_path().parent_path().parent_path();
}

// Sorted, and only what can be part of a name. A store may be another user's, and closed to this one.
std::vector<fs::path> parts_in(const fs::path& folder) {
  const auto is_word = [](char c) { return is_letter(c) || is_digit(c) || c == '_'; };
  const auto is_allowed = [&](char c) { return is_word(c) || c == '-' || c == '.' || c == ':'; };
  std::vector<fs::path> parts;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(folder, unreadable)) {
    const std::string part = entry.path().filename();
    if (is_word(part.front()) && std::ranges::all_of(part, is_allowed)) parts.push_back(entry);
  }
  std::ranges::sort(parts);
  return parts;
}

// Those whose parts all pass `keep`, which takes a part's place in the name and its text.
template <class Keep>
std::vector<fs::path> walk(const Keep& keep) {
  std::vector<fs::path> found = ollama_stores();
  for (fs::path& store : found) store /= "manifests";
  for (size_t depth = 0; depth < kDefaults.size(); ++depth) {
    for (const fs::path& folder : std::exchange(found, {})) {
      for (const fs::path& entry : parts_in(folder))
        if (keep(depth, entry.filename().string())) found.push_back(entry);
    }
  }
  std::erase_if(found, [](const fs::path& path) { return !is_manifest(path); });
  return found;
}

fs::path blob_of(const fs::path& manifest, const std::string& digest) {
  constexpr size_t kPrefix = std::string_view("sha256:").size();
  if (!(digest.starts_with("sha256:") || digest.starts_with("sha256-")) ||
      !is_hash(lower(digest.substr(kPrefix)), kSha256Digits))
    fail("Ollama's manifest of {} has the malformed digest '{}'", short_name(manifest), printable(digest));
  return manifests_folder_of(manifest).parent_path() / "blobs" / ("sha256-" + digest.substr(kPrefix));
}

void add_layer(const fs::path& manifest, const Json& layer, Layers& layers) {
  const auto refuse = [&](std::string_view why) { fail("{} cannot run: {}", short_name(manifest), why); };
  std::string kind = layer.at("mediaType");
  if (kind.starts_with(kLayerPrefix)) kind.erase(0, kLayerPrefix.size());
  if (kind == "adapter" && !layers.adapter.empty()) refuse("it has several LoRA adapters");
  if (kind == "tensor") refuse("Ollama keeps it as separate tensors, not as a GGUF file");
  if (kind == "model" && !layers.weights.empty()) refuse("it has several layers of weights");
  for (const auto& [used, field] : kUsedLayers) {
    if (used != kind) continue;
    layers.*field = blob_of(manifest, layer.at("digest"));
    return;
  }
  if (std::ranges::count(kIdleLayers, kind) == 0)
    refuse(fmt::format("it has a layer of the unknown type {}", printable(kind)));
}

}  // namespace

std::optional<fs::path> find(std::string_view name) {
  const Name wanted = parse_ollama_name(name);
  const std::vector<fs::path> found =
      walk([&](size_t depth, const std::string& part) { return lower(part) == lower(wanted[depth]); });
  if (found.empty()) return std::nullopt;
  const auto exact = std::ranges::find(found, wanted, name_of);
  return exact != found.end() ? *exact : found.front();
}

std::vector<fs::path> manifests() {
  return walk([](size_t, const std::string&) { return true; });
}

bool is_manifest(const fs::path& path) {
  std::error_code unreadable;
  if (!fs::is_regular_file(path, unreadable)) return false;
  const fs::path folder = manifests_folder_of(path);
  return folder.filename() == "manifests" && fs::is_directory(folder.parent_path() / "blobs", unreadable);
}

std::string short_name(const fs::path& manifest) {
  const auto [host, space, model, tag] = name_of(fs::absolute(manifest));
  if (lower(host) != kDefaults[0]) return full_name(manifest);
  return fmt::format("{}{}:{}", lower(space) == kDefaults[1] ? "" : space + "/", model, tag);
}

std::string full_name(const fs::path& manifest) {
  const auto [host, space, model, tag] = name_of(fs::absolute(manifest));
  return fmt::format("{}/{}/{}:{}", host, space, model, tag);
}

Layers read_layers(const fs::path& manifest) {
  const std::string origin = "Ollama's manifest of " + short_name(manifest);
  const Json document = parse_json(read_file(manifest, kMaxManifestBytes), origin);
  Layers layers;
  try {
    for (const Json& layer : document.at("layers")) add_layer(manifest, layer, layers);
    if (const std::string config = document.value("/config/digest"_json_pointer, ""); !config.empty())
      layers.config = blob_of(manifest, config);
  } catch (const Json::exception& error) {
    fail("{} is malformed: {}", origin, json_error_cause(error));
  }
  if (layers.weights.empty())
    fail("{} cannot run: Ollama's store has no weights for it, as for a cloud model", short_name(manifest));
  return layers;
}

}  // namespace turing::hub::ollama
