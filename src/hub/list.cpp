#include <algorithm>
#include <set>

#include "hub/cache.hpp"
#include "hub/gguf_files.hpp"
#include "hub/hub.hpp"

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

// A model that has several names is shown under the first.
void list_repository(const std::string& repository, std::vector<CachedModel>& models) {
  const RepositoryCache cache(repository);
  std::set<std::set<fs::path>> shown;
  for (const Revision& revision : revisions_of(cache)) {
    const Snapshot snapshot = cache.snapshot(revision.commit);
    for (const std::string& tag : tags_of(snapshot)) {
      const ModelName name{repository, tag, revision.name};
      std::set<fs::path> blobs;
      try {
        for (const std::string& path : select_held_files(snapshot, name).files)
          blobs.insert(fs::canonical(snapshot.folder / path));
      } catch (const Error&) {
        continue;  // incomplete, or not a model that can run
      }
      if (!shown.insert(blobs).second) continue;
      CachedModel model{name.text(), 0, fs::file_time_type::min()};
      for (const fs::path& blob : blobs) {
        model.bytes += fs::file_size(blob);
        model.modified = std::max(model.modified, fs::last_write_time(blob));
      }
      models.push_back(model);
    }
  }
}

}  // namespace

std::vector<CachedModel> list() {
  return in_cache([] {
    std::vector<CachedModel> models;
    for (const std::string& repository : RepositoryCache::repositories()) list_repository(repository, models);
    return models;
  });
}

}  // namespace turing::hub
