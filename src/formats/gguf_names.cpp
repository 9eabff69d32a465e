#include "formats/gguf_names.hpp"

namespace turing::gguf_names {
namespace {

using Side = std::string_view Spelling::*;

std::optional<std::string> respell(std::span<const Spelling> modules, std::string_view name, Side from,
                                   Side to) {
  const std::string_view module = name.substr(0, name.rfind('.')), leaf = name.substr(module.size());
  for (const Spelling& spelling : modules) {
    const std::string_view pattern = spelling.*from;
    const size_t hole = pattern.find("{}");
    if (hole == std::string_view::npos) {
      if (module == pattern) return std::string(spelling.*to).append(leaf);
      continue;
    }
    const std::string_view start = pattern.substr(0, hole), end = pattern.substr(hole + 2);
    if (module.size() <= start.size() + end.size() || !module.starts_with(start) || !module.ends_with(end))
      continue;
    const std::string_view number = module.substr(hole, module.size() - hole - end.size());
    if (number.find_first_not_of("0123456789") == std::string_view::npos)
      return fmt::format(fmt::runtime(spelling.*to), number).append(leaf);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> to_common(std::span<const Spelling> modules, std::string_view name) {
  return respell(modules, name, &Spelling::stored, &Spelling::common);
}

std::optional<std::string> to_stored(std::span<const Spelling> modules, std::string_view name) {
  return respell(modules, name, &Spelling::common, &Spelling::stored);
}

std::string renumbered(std::string name, std::string_view start, std::span<const int64_t> from,
                       std::span<const int64_t> to) {
  for (size_t i = 0; name.starts_with(start) && i < from.size(); ++i) {
    if (const std::string old = fmt::format("{}{}.", start, from[i]); name.starts_with(old))
      return name.replace(0, old.size(), fmt::format("{}{}.", start, to[i]));
  }
  return name;
}

}  // namespace turing::gguf_names
