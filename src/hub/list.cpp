#include <algorithm>
#include <set>

#include "hub/cache.hpp"
#include "hub/gguf_files.hpp"
#include "hub/hub.hpp"
#include "hub/ollama_store.hpp"

namespace turing::hub {
namespace {

namespace fs = std::filesystem;

struct Revision {
  std::string name;  // as a model's name spells it
  std::string commit;
};

// The main branch, the other refs, and then every commit by its hash.
std::vector<Revision> revisions_of(const RepositoryCache& cache) {
  std::vector<Revision> revisions;
  for (const auto& [name, commit] : cache.refs()) {
    if (name == kMainRevision)
      revisions.insert(revisions.begin(), {"", commit});
    else
      revisions.push_back({name, commit});
  }
  for (const std::string& commit : cache.commits()) revisions.push_back({commit, commit});
  return revisions;
}

// Those of the GGUF models that are there, and then the empty tag.
std::vector<std::string> tags_of(const Snapshot& snapshot) {
  std::vector<std::string> tags;
  const std::vector<GgufModel> models = gguf_models(snapshot.listing);
  for (const GgufModel& model : models)
    if (snapshot.holds_all(model.parts)) tags.push_back(tag_of(models, model));
  tags.emplace_back();
  return tags;
}

// The files of a model, which is the same under any name. None if it is incomplete or cannot run.
using Blobs = std::set<fs::path>;

Blobs blobs_of(const Snapshot& snapshot, const ModelName& name) {
  Blobs blobs;
  try {
    for (const std::string& path : select_held_files(snapshot, name).files)
      blobs.insert(fs::canonical(snapshot.folder / path));
  } catch (const Error&) {
    return {};
  }
  return blobs;
}

// A model that has several names is visited under the first.
void for_each_model(const std::string& repository, FunctionRef<void(const ModelName&, const Blobs&)> visit) {
  const RepositoryCache cache(repository);
  std::set<Blobs> seen;
  for (const Revision& revision : revisions_of(cache)) {
    const Snapshot snapshot = cache.snapshot(revision.commit);
    for (const std::string& tag : tags_of(snapshot)) {
      const ModelName name{repository, tag, revision.name};
      const Blobs blobs = blobs_of(snapshot, name);
      if (!blobs.empty() && seen.insert(blobs).second) visit(name, blobs);
    }
  }
}

CachedModel measure(const ModelName& name, const Blobs& blobs) {
  CachedModel model{name.text(), 0, fs::file_time_type::min()};
  for (const fs::path& blob : blobs) {
    model.bytes += fs::file_size(blob);
    model.modified = std::max(model.modified, fs::last_write_time(blob));
  }
  return model;
}

// Empty for a model that another hides under both of its names.
std::string name_of_stored(const fs::path& manifest) {
  for (const std::string& name : {ollama::short_name(manifest), ollama::full_name(manifest)})
    if (find(name) == manifest) return name;
  return "";
}

std::optional<CachedModel> measure_stored(const fs::path& manifest) {
  try {
    const fs::path weights = ollama::read_layers(manifest).weights;
    const std::string name = name_of_stored(manifest);
    expect_known_architecture(weights, name);
    if (name.empty()) return std::nullopt;
    return CachedModel{name, fs::file_size(weights), fs::last_write_time(manifest)};
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<CachedModel> list() {
  return in_cache([] {
    std::vector<CachedModel> models;
    const auto add = [&](const ModelName& name, const Blobs& blobs) {
      models.push_back(measure(name, blobs));
    };
    for (const std::string& repository : RepositoryCache::repositories()) for_each_model(repository, add);
    for (const fs::path& manifest : ollama::manifests())
      if (const auto model = measure_stored(manifest)) models.push_back(*model);
    return models;
  });
}

std::string canonical_name(std::string_view id) {
  return in_cache([&] {
    if (const auto stored = ollama::find(id); stored && find(id) == stored) return name_of_stored(*stored);
    const ModelName name = parse_name(id);
    const RepositoryCache cache(name.repository);
    const std::optional<std::string> commit = cache.commit_of(name.revision_or_main());
    if (!commit) return name.text();
    const Blobs wanted = blobs_of(cache.snapshot(*commit), name);
    std::string listed = name.text();
    for_each_model(name.repository, [&](const ModelName& other, const Blobs& blobs) {
      if (blobs == wanted) listed = other.text();
    });
    return listed;
  });
}

}  // namespace turing::hub
