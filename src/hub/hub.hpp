#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace turing {
class Checkpoint;
}

// Model names to local files, through the cache that Hugging Face's own tools use, and Ollama's store.
namespace turing::hub {

struct Progress {
  std::string_view file;
  uint64_t done;
  uint64_t total;
};
// Called often while a file downloads, last with `done == total`. It may be empty, and may throw to stop.
using OnProgress = std::function<void(const Progress&)>;

// The GGUF file (the first, when split), Hugging Face folder or Ollama manifest that `model` names. The first
// of these wins: a path, a hub id whose files are all in the cache, a name in Ollama's store, a download.
std::filesystem::path locate(std::string_view model, const OnProgress& on_progress);

// For a path that `locate` gave: a manifest's weights, or else that path.
std::filesystem::path weights_of(const std::filesystem::path& located);

inline constexpr std::string_view kNoProjector = "none";

// Where a projector is this GGUF model's, whatever else lies beside it.
std::filesystem::path namesake_projector(std::filesystem::path model);

// The checkpoint at a path that `locate` gave. A GGUF model gets the projector of its manifest, or the mmproj
// file that lies beside it; one that cannot be used becomes its `image_obstacle`. A `projector` that is given
// must be usable, or `kNoProjector`.
std::unique_ptr<Checkpoint> open(const std::filesystem::path& located, std::string_view quant = "",
                                 std::string_view projector = "");

// The checkpoint of the model that `locate` would give, without a download: only its settings and the names,
// types and shapes of its tensors may be used.
std::unique_ptr<Checkpoint> preview(std::string_view model, std::string_view quant,
                                    std::string_view projector);

// What `locate` would give for a model in the cache or in Ollama's store; nothing for any other text. It
// makes no request and never reads `id` as a path, so a stranger may choose it.
std::optional<std::filesystem::path> find(std::string_view id);

// As `locate` for a hub id, never a path, but always asks the hub for the newest revision.
std::filesystem::path pull(std::string_view model, const OnProgress& on_progress);

struct CachedModel {
  std::string name;  // as `locate` takes it
  uint64_t bytes;
  std::filesystem::file_time_type modified;
};

// The complete models that can run, whichever tool downloaded them.
std::vector<CachedModel> list();

// The one name of a model that `find` finds: the one in `list`, if it is there. Fails on text that is no id.
std::string canonical_name(std::string_view id);

// Deletes a hub id's files from the cache, at every revision unless it names one. Returns the bytes freed.
uint64_t remove(std::string_view model);

}  // namespace turing::hub
