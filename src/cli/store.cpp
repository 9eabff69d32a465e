// The commands that manage downloaded models.
#include <fmt/chrono.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "cli/terminal.hpp"

namespace turing::cli {

void pull(const std::string& name) { print(hub::pull(name, download_progress()).string() + '\n'); }

void list() {
  const std::vector<hub::CachedModel> models = hub::list();
  if (models.empty()) tell("no model has been downloaded");
  size_t width = 0;
  for (const auto& model : models) width = std::max(width, model.name.size());
  for (const auto& [name, bytes, modified] : models) {
    const std::time_t time = std::chrono::system_clock::to_time_t(std::chrono::file_clock::to_sys(modified));
    print(fmt::format("{:<{}}  {:>9}  {:%Y-%m-%d %H:%M}\n", name, width,
                      format_bytes(static_cast<int64_t>(bytes)), fmt::localtime(time)));
  }
}

void remove(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    print(fmt::format("removed {} and freed {}\n", name,
                      format_bytes(static_cast<int64_t>(hub::remove(name)))));
  }
}

}  // namespace turing::cli
