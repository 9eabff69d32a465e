#include "runtime/preset.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace turing {

Json Preset::applied_to(const Json& given) const {
  if ((system.empty() && messages.empty()) || !given.is_array()) return nullptr;
  const auto first_turn = std::find_if(given.begin(), given.end(), [](const Json& message) {
    const auto role = message.find("role");
    return role == message.end() || (*role != "system" && *role != "developer");
  });
  Json all(given.begin(), first_turn);
  if (all.empty() && !system.empty()) all.push_back({{"role", "system"}, {"content", system}});
  for (const auto& [role, content] : messages) all.push_back({{"role", role}, {"content", content}});
  all.insert(all.end(), first_turn, given.end());
  return all;
}

}  // namespace turing
