#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Model names to local files, through the cache that Hugging Face's own tools use.
namespace turing::hub {

struct Progress {
  std::string_view file;
  uint64_t done;
  uint64_t total;
};
// Called often while a file downloads, last with `done == total`. It may be empty, and may throw to stop.
using OnProgress = std::function<void(const Progress&)>;

// The GGUF file (the first, when split) or Hugging Face folder that `model` names: a path, or a hub id,
// which is downloaded unless the cache holds all of it.
std::filesystem::path locate(std::string_view model, const OnProgress& on_progress);

// What `locate` would give for a hub id whose files are all in the cache; nothing for any other text. It
// makes no request and never reads `id` as a path, so a stranger may choose it.
std::optional<std::filesystem::path> find(std::string_view id);

// As `locate` for a hub id, never a path, but always asks the hub for the newest revision.
std::filesystem::path pull(std::string_view model, const OnProgress& on_progress);

struct CachedModel {
  std::string name;  // as `locate` and `remove` take it
  uint64_t bytes;
  std::filesystem::file_time_type modified;
};

// The complete models that can run, whichever tool downloaded them.
std::vector<CachedModel> list();

// The one name of a hub id's model: the one in `list`, if it is there. Fails on text that is no id.
std::string canonical_name(std::string_view id);

// Deletes a hub id's files from the cache, at every revision unless it names one. Returns the bytes freed.
uint64_t remove(std::string_view model);

}  // namespace turing::hub
