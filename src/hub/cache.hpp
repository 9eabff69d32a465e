#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "hub/snapshot.hpp"

namespace turing::hub {

// One repository's part of Hugging Face's cache:
//
//   .locks/models--ORG--REPO/HASH.lock
//   models--ORG--REPO/blobs/HASH[.incomplete]
//                     snapshots/COMMIT/PATH    a relative link to a blob
//                     refs/REVISION            a commit
//                     trees/COMMIT[.turing].json
//                     .no_exist/COMMIT/PATH    marks a file that the commit lacks
class RepositoryCache {
 public:
  explicit RepositoryCache(std::string_view repository);

  static std::vector<std::string> repositories();

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path blob(std::string_view hash) const { return folder_ / "blobs" / hash; }
  std::filesystem::path partial_blob(std::string_view hash) const { return blob(hash) += ".incomplete"; }
  std::filesystem::path blob_lock(std::string_view hash) const;

  std::vector<std::string> commits() const;
  // Commits by branch or git tag.
  std::map<std::string, std::string> refs() const;
  std::optional<std::string> commit_of(std::string_view revision) const;
  Snapshot snapshot(const std::string& commit) const;
  bool is_known_absent(const std::string& commit, const std::string& path) const;

  // A snapshot with the hub's listing, which is not on the disk until it is recorded.
  Snapshot planned_snapshot(const std::string& commit, Listing listing) const;
  void record(const Snapshot& snapshot) const;
  void link(const Snapshot& snapshot, const std::string& path) const;
  void set_ref(std::string_view revision, const std::string& commit) const;

 private:
  std::filesystem::path folder_;
};

// What is in a folder, sorted; nothing when there is no such folder.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);
// The files and links at any depth, relative to the folder. Links are not followed.
Paths files_under(const std::filesystem::path& folder);

// Runs `work`, turning the file system's exceptions into ours.
template <class Work>
auto in_cache(const Work& work) {
  try {
    return work();
  } catch (const std::filesystem::filesystem_error& error) {
    fail("cannot use {}: {}", error.path1().string(), error.code().message());
  }
}

}  // namespace turing::hub
