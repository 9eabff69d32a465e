#include "server/catalog.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "hub/hub.hpp"
#include "server/disclosure.hpp"
#include "server/problem.hpp"

namespace turing::server {
namespace {

namespace fs = std::filesystem;

// Ollama's clients add the tag, and ignore case.
std::string plain(std::string_view name) {
  constexpr std::string_view kLatest = ":latest";
  if (name.ends_with(kLatest)) name.remove_suffix(kLatest.size());
  return lower(name);
}

// Without the folders, which are nobody else's business.
std::string name_of_path(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  if (fs::is_directory(whole)) return (whole / "").parent_path().filename();
  return whole.extension() == ".gguf" ? whole.stem() : whole.filename();
}

template <class Look>
auto without_leaking_folders(const Look& look) {
  try {
    return look();
  } catch (const Error& error) {
    throw Problem(500, without_folders(error.what()));
  }
}

// Absolute, so that nothing later takes it for a hub id.
std::optional<fs::path> find_cached(std::string_view name) {
  const auto path = without_leaking_folders([&] { return hub::find(name); });
  return path ? std::optional(fs::absolute(*path)) : std::nullopt;
}

}  // namespace

ListedModel with_size_and_date(ModelName model) {
  std::error_code unreadable;
  const auto size_of = [&](const fs::path& file) {
    return fs::is_regular_file(file, unreadable) ? fs::file_size(file, unreadable) : 0;
  };
  uint64_t bytes = size_of(model.path);
  for (const auto& entry : fs::directory_iterator(model.path, unreadable)) bytes += size_of(entry);
  const auto modified = fs::last_write_time(model.path, unreadable);
  return {std::move(model), bytes,
          unreadable ? std::chrono::system_clock::time_point() : std::chrono::file_clock::to_sys(modified)};
}

void Catalog::add(const std::string& argument, const fs::path& path) {
  const std::string name = argument == path ? name_of_path(path) : argument;
  if (find_added(name) != nullptr) fail("two models are both named '{}'; rename one's file or folder", name);
  arguments_[argument] = name;
  added_.push_back({name, fs::absolute(path)});
}

void Catalog::add_alias(const std::string& alias, const std::string& name) {
  if (find_added(alias) != nullptr) fail("the alias '{}' already names a model", alias);
  aliases_[alias] = find(name);
}

const ModelName* Catalog::find_added(std::string_view name) const {
  const auto argument = arguments_.find(std::string(name));
  const std::string wanted = plain(argument != arguments_.end() ? argument->second : name);
  for (const ModelName& model : added_) {
    if (wanted.empty() || plain(model.name) == wanted) return &model;
  }
  for (const auto& [alias, model] : aliases_) {
    if (plain(alias) == wanted) return &model;
  }
  return nullptr;
}

std::optional<ModelName> Catalog::find_exactly(std::string_view name) const {
  if (const ModelName* model = find_added(name)) return *model;
  if (const auto path = find_cached(name)) {
    const auto added = std::ranges::find(added_, *path, &ModelName::path);
    return added != added_.end() ? *added : ModelName{hub::canonical_name(name), *path};
  }
  for (const ListedModel& model : list()) {
    if (plain(model.name) == plain(name)) return model;
  }
  return std::nullopt;
}

ModelName Catalog::find(std::string_view name) const {
  if (const auto model = find_exactly(name)) return *model;
  if (name.empty()) throw Problem(400, "model is required", "", "model");
  if (const auto any = aliases_.find("*"); any != aliases_.end()) return any->second;
  throw Problem(
      404,
      fmt::format("model '{}' not found; /v1/models lists those that are here, and /api/pull downloads one",
                  printable(name)),
      "model_not_found", "model");
}

std::vector<ListedModel> Catalog::list() const {
  std::vector<ListedModel> models;
  models.reserve(added_.size() + aliases_.size());
  for (const ModelName& model : added_) models.push_back(with_size_and_date(model));
  for (const auto& [alias, model] : aliases_) {
    if (alias != "*") models.push_back(with_size_and_date({alias, model.path}));
  }
  for (const auto& [name, bytes, modified] : without_leaking_folders(hub::list)) {
    const auto path = find_cached(name);
    if (!path || std::ranges::count(added_, *path, &ModelName::path) > 0) continue;
    models.push_back({{name, *path}, bytes, std::chrono::file_clock::to_sys(modified)});
  }
  return models;
}

}  // namespace turing::server
