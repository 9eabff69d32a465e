#include <algorithm>
#include <set>

#include "hub/cache.hpp"
#include "hub/file_lock.hpp"
#include "hub/gguf_files.hpp"
#include "hub/hub.hpp"
#include "hub/ollama_store.hpp"
#include "hub/projectors.hpp"
#include "hub/spelling.hpp"

namespace turing::hub {
namespace {

namespace fs = std::filesystem;

using Hashes = std::set<std::string>;

bool is_gguf(const std::string& path) { return upper(path).ends_with(".GGUF"); }

// Deleting goes by name inside these folders and follows no link, so it stays in the cache if they do.
void expect_no_linked_folder(const RepositoryCache& cache) {
  std::vector<fs::path> folders = entries_of(cache.folder() / "snapshots");
  folders.insert(folders.end(), {cache.folder(), cache.folder() / "blobs", cache.folder() / "snapshots",
                                 cache.folder() / "refs"});
  for (const fs::path& folder : folders)
    if (fs::is_symlink(folder))
      fail("{} is a link, and only files inside the cache are removed", folder.string());
}

// The bytes freed: none for a link.
uint64_t erase(const fs::path& path) {
  const uint64_t bytes = fs::is_regular_file(fs::symlink_status(path)) ? fs::file_size(path) : 0;
  fs::remove(path);
  return bytes;
}

// huggingface_hub may keep a blob's bytes in a store that repositories share, at blobs/XX/HASH in the cache.
uint64_t erase_if_unshared(const fs::path& stored, const fs::path& cache_folder) {
  if (stored.parent_path().parent_path() != fs::canonical(cache_folder) / "blobs") return 0;
  const FileLock lock(fs::path(stored) += ".lock");
  for (const fs::path& repository : entries_of(cache_folder))
    for (const fs::path& blob : entries_of(repository / "blobs"))
      if (fs::is_symlink(blob) && fs::weakly_canonical(blob) == stored) return 0;
  fs::remove(fs::path(stored) += ".refs");
  return erase(stored);
}

// `file` is a blob, finished or not.
uint64_t erase_blob(const RepositoryCache& cache, const fs::path& file, const std::string& hash) {
  const FileLock lock(cache.blob_lock(hash));
  if (!fs::is_symlink(file)) return erase(file);
  const fs::path stored = fs::weakly_canonical(file);
  fs::remove(file);
  return erase_if_unshared(stored, cache.folder().parent_path());
}

void add_linked_hash(const fs::path& path, Hashes& hashes) {
  if (fs::is_symlink(path)) hashes.insert(fs::read_symlink(path).filename());
}

// Without a tag: the safetensors model where there is one, and else everything.
std::set<std::string> named_files(const Snapshot& snapshot, const ModelName& name, bool keeps_gguf) {
  std::set<std::string> paths;
  if (name.tag.empty()) {
    for (const std::string& path : files_under(snapshot.folder)) paths.insert(path);
    for (const auto& [path, file] : snapshot.listing) paths.insert(path);
    if (keeps_gguf) std::erase_if(paths, is_gguf);
    return paths;
  }
  const std::vector<GgufModel> models = gguf_models(snapshot.listing);
  const std::vector<const GgufModel*> found = match_tag(models, name.tag);
  if (found.size() > 1) fail("{} could be several files; use a file name as the tag", name.text());
  if (found.empty()) return paths;
  paths.insert(found.front()->parts.begin(), found.front()->parts.end());
  const auto projector_of = [&](const GgufModel& model) {
    return choose_projector(snapshot.listing, model.parts.front()).path;
  };
  const std::string projector = projector_of(*found.front());
  const auto shares_it = [&](const GgufModel& other) {
    return &other != found.front() && snapshot.holds_all(other.parts) && projector_of(other) == projector;
  };
  if (!projector.empty() && snapshot.holds_all(found.front()->parts) &&
      std::ranges::none_of(models, shares_it))
    paths.insert(projector);
  return paths;
}

// A snapshot that is left without files goes too, with its refs.
void prune(const RepositoryCache& cache, const Snapshot& snapshot) {
  const auto is_under_way = [&](const auto& entry) {
    return fs::exists(cache.partial_blob(entry.second.hash));
  };
  if (!files_under(snapshot.folder).empty() ||
      std::any_of(snapshot.listing.begin(), snapshot.listing.end(), is_under_way))
    return;
  fs::remove_all(snapshot.folder);
  for (const auto& [revision, commit] : cache.refs())
    if (commit == snapshot.folder.filename()) fs::remove(cache.folder() / "refs" / revision);
}

uint64_t remove_model(const ModelName& name) {
  const RepositoryCache cache(name.repository);
  expect_no_linked_folder(cache);
  std::vector<Snapshot> snapshots;
  for (const std::string& commit : cache.commits())
    if (name.revision.empty() || commit == cache.commit_of(name.revision))
      snapshots.push_back(cache.snapshot(commit));
  const bool keeps_gguf = std::any_of(snapshots.begin(), snapshots.end(),
                                      [](const Snapshot& it) { return has_safetensors(it.listing); });

  std::vector<fs::path> links;
  Hashes hashes;
  for (const Snapshot& snapshot : snapshots) {
    const std::set<std::string> named = named_files(snapshot, name, keeps_gguf);
    for (const std::string& path : files_under(snapshot.folder))
      if (named.contains(path)) links.push_back(snapshot.folder / path);
    for (const auto& [path, file] : snapshot.listing)
      if (named.contains(path)) hashes.insert(file.hash);
  }

  uint64_t freed = 0;
  bool has_removed = !links.empty();
  for (const fs::path& link : links) {
    add_linked_hash(link, hashes);
    freed += erase(link);
  }
  Hashes in_use;
  for (const std::string& path : files_under(cache.folder() / "snapshots"))
    add_linked_hash(cache.folder() / "snapshots" / path, in_use);
  const bool is_everything = name.tag.empty() && name.revision.empty() && in_use.empty();
  for (const fs::path& blob : entries_of(cache.folder() / "blobs")) {
    const std::string file = blob.filename(), hash = file.substr(0, file.find('.'));
    if (in_use.contains(hash) || !(is_everything || hashes.contains(hash))) continue;
    freed += erase_blob(cache, blob, hash);
    has_removed = true;
  }
  if (!has_removed && !(is_everything && fs::exists(cache.folder())))
    fail("{} is not in the cache", name.text());

  for (const Snapshot& snapshot : snapshots) prune(cache, snapshot);
  if (cache.commits().empty() && entries_of(cache.folder() / "blobs").empty()) fs::remove_all(cache.folder());
  return freed;
}

}  // namespace

uint64_t remove(std::string_view model) {
  if (const auto stored = ollama::find(model); stored && find(model) == stored)
    fail("{} is in Ollama's store, which Turing only reads; ollama rm deletes it",
         ollama::short_name(*stored));
  return in_cache([&] { return remove_model(parse_name(model)); });
}

}  // namespace turing::hub
