#include "hub/cache.hpp"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <random>

#include "base/file.hpp"
#include "hub/settings.hpp"
#include "hub/spelling.hpp"

namespace turing::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolderPrefix = "models--";

// Our listings have a name of their own: given one, huggingface_hub refuses to use a snapshot offline
// unless all that it lists is there.
constexpr const char* kOurListing = ".turing.json";
constexpr const char* kTheirListing = ".json";

// Has `create` make a file at a temporary path in `scratch`, and moves it to `path`.
void replace(const fs::path& path, const fs::path& scratch, FunctionRef<void(const fs::path&)> create) {
  fs::create_directories(path.parent_path());
  const fs::path temporary = scratch / fmt::format("{:08x}.tmp", std::random_device()());
  create(temporary);
  fs::rename(temporary, path);
}

void write_text(const fs::path& path, const fs::path& scratch, std::string_view text) {
  replace(path, scratch, [&](const fs::path& temporary) {
    std::ofstream out(temporary, std::ios::binary);
    out << text;
    out.close();
    if (!out) fail("cannot write {}: {}", path.string(), std::strerror(errno));
  });
}

}  // namespace

std::vector<fs::path> entries_of(const fs::path& folder) {
  if (!fs::is_directory(folder)) return {};
  std::vector<fs::path> entries(fs::directory_iterator(folder), fs::directory_iterator{});
  std::sort(entries.begin(), entries.end());
  return entries;
}

Paths files_under(const fs::path& folder) {
  Paths paths;
  if (!fs::is_directory(folder)) return paths;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
    if (entry.is_symlink() || !entry.is_directory()) paths.push_back(entry.path().lexically_relative(folder));
  return paths;
}

RepositoryCache::RepositoryCache(std::string_view repository) {
  const size_t slash = repository.find('/');
  folder_ = cache_folder() /
            fmt::format("{}{}--{}", kFolderPrefix, repository.substr(0, slash), repository.substr(slash + 1));
}

std::vector<std::string> RepositoryCache::repositories() {
  std::vector<std::string> found;
  for (const fs::path& entry : entries_of(cache_folder())) {
    std::string name = entry.filename();
    const size_t dashes = name.find("--", kFolderPrefix.size());
    if (!name.starts_with(kFolderPrefix) || dashes == std::string::npos) continue;
    name.replace(dashes, 2, 1, '/').erase(0, kFolderPrefix.size());
    if (is_repository(name)) found.push_back(name);
  }
  return found;
}

fs::path RepositoryCache::blob_lock(std::string_view hash) const {
  return folder_.parent_path() / ".locks" / folder_.filename() / fmt::format("{}.lock", hash);
}

std::vector<std::string> RepositoryCache::commits() const {
  std::vector<std::string> found;
  for (const fs::path& entry : entries_of(folder_ / "snapshots"))
    if (is_commit(entry.filename().string())) found.push_back(entry.filename());
  return found;
}

std::map<std::string, std::string> RepositoryCache::refs() const {
  std::map<std::string, std::string> found;
  for (const std::string& revision : files_under(folder_ / "refs"))
    if (const auto commit = commit_of(revision)) found[revision] = *commit;
  return found;
}

std::optional<std::string> RepositoryCache::commit_of(std::string_view revision) const {
  std::string commit(revision);
  if (!is_commit(commit)) std::ifstream(folder_ / "refs" / revision) >> commit;
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

Snapshot RepositoryCache::snapshot(const std::string& commit) const {
  Snapshot snapshot{.folder = folder_ / "snapshots" / commit};
  for (const char* extension : {kOurListing, kTheirListing}) {
    try {
      snapshot.listing = read_listing(folder_ / "trees" / (commit + extension));
      snapshot.is_listed = true;
      return snapshot;
    } catch (const Error&) {
      // Absent or damaged: the hub can list the files again.
    }
  }
  for (const std::string& path : files_under(snapshot.folder))
    if (fs::is_regular_file(snapshot.folder / path))
      snapshot.listing[path] = {fs::file_size(snapshot.folder / path)};
  return snapshot;
}

bool RepositoryCache::is_known_absent(const std::string& commit, const std::string& path) const {
  return fs::exists(folder_ / ".no_exist" / commit / path);
}

Snapshot RepositoryCache::planned_snapshot(const std::string& commit, Listing listing) const {
  return {.folder = folder_ / "snapshots" / commit, .listing = std::move(listing), .is_listed = true};
}

void RepositoryCache::record(const Snapshot& snapshot) const {
  fs::create_directories(snapshot.folder);
  fs::create_directories(folder_ / "blobs");
  write_text(folder_ / "trees" / (snapshot.folder.filename() += kOurListing), folder_,
             format_listing(snapshot.listing));
}

void RepositoryCache::link(const Snapshot& snapshot, const std::string& path) const {
  const fs::path link = snapshot.folder / path;
  const fs::path target = blob(snapshot.listing.at(path).hash).lexically_relative(link.parent_path());
  replace(link, folder_, [&](const fs::path& temporary) { fs::create_symlink(target, temporary); });
}

void RepositoryCache::set_ref(std::string_view revision, const std::string& commit) const {
  write_text(folder_ / "refs" / revision, folder_, commit);
}

}  // namespace turing::hub
