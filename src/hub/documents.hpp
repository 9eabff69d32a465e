#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>

// The JSON that the hub and its cache hold. Every path and hash that comes out is safe as a file name.
namespace turing::hub {

inline constexpr uint64_t kMaxDocumentBytes = 128 << 20;

struct ListedFile {
  uint64_t size = 0;
  // Names the blob: SHA-256 for a large file, else git's SHA-1. Empty when unknown; the hub withholds
  // the hashes of a gated repository.
  std::string hash;
};

// A commit's files by path.
using Listing = std::map<std::string, ListedFile>;

// The hub's answers.
std::string parse_commit(std::string_view revision_answer);
Listing parse_tree_page(std::string_view tree_answer);

// The form that the cache keeps a listing in.
std::string format_listing(const Listing& listing);
Listing read_listing(const std::filesystem::path& file);

// The files that a safetensors index names.
std::set<std::string> read_shard_names(const std::filesystem::path& index);

// Why the model that a config.json describes cannot run; empty when it may.
std::string read_obstacle(const std::filesystem::path& config);

}  // namespace turing::hub
