#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace turing::hub {

inline constexpr std::string_view kMainRevision = "main";

// org/repo[:tag][@revision]
struct ModelName {
  std::string repository;
  std::string tag;       // a GGUF file's type or name; may be empty
  std::string revision;  // a branch, a git tag or a commit; may be empty

  std::string_view revision_or_main() const { return revision.empty() ? kMainRevision : revision; }
  std::string text() const;
};

bool is_repository(std::string_view text);

// Whether `text`, which names no file, was meant to: such a name is never sent to the hub.
bool is_meant_as_path(std::string_view text);

// Also takes the hub's prefixes and the addresses of its pages.
std::optional<ModelName> try_parse_name(std::string_view text);
ModelName parse_name(std::string_view text);

}  // namespace turing::hub
