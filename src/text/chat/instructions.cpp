#include "text/chat/instructions.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace turing {
namespace {

using Roles = std::vector<std::string_view>;

constexpr std::string_view kSeparator = "\n\n";
constexpr const char* kSampleCallId = "call00001";  // Mistral's templates insist on nine characters

bool is_instruction(const Json& message) {
  return role_of(message) == "system" || role_of(message) == "developer";
}

void append_content(Json& content, Json more) {
  if (content.is_null()) {
    content = std::move(more);
  } else if (content.is_string() && more.is_string()) {
    content.get_ref<std::string&>().append(kSeparator).append(more.get_ref<const std::string&>());
  } else if (!more.is_null()) {
    content = as_parts(std::move(content));
    content.push_back({{"type", "text"}, {"text", kSeparator}});
    for (Json& part : as_parts(std::move(more))) content.push_back(std::move(part));
  }
}

// Finds out which orders of roles a template accepts.
class Samples {
 public:
  explicit Samples(RenderMessages render) : render_(render) {}

  bool accepts(const Roles& roles) {
    const auto [answer, is_new] = answers_.try_emplace(roles);
    if (is_new) answer->second = shows_every_instruction(roles);
    return answer->second;
  }

 private:
  static Json sample(const Roles& roles) {
    Json messages = Json::array();
    for (const std::string_view role : roles) {
      Json message = {{"role", role}, {"content", fmt::format("Sample text {}.", messages.size())}};
      if (role == "tool") {
        const Json function = {{"name", "sample"}, {"arguments", Json::object()}};
        messages.back()["tool_calls"].push_back(
            {{"id", kSampleCallId}, {"type", "function"}, {"function", function}});
        message["tool_call_id"] = kSampleCallId;
      }
      messages.push_back(std::move(message));
    }
    return messages;
  }

  bool shows_every_instruction(const Roles& roles) const {
    const Json messages = sample(roles);
    try {
      const std::string prompt = render_(messages).text;
      return std::all_of(messages.begin(), messages.end(), [&](const Json& message) {
        return !is_instruction(message) ||
               prompt.find(message["content"].get<std::string>()) != std::string::npos;
      });
    } catch (const Error&) {
      return false;
    }
  }

  RenderMessages render_;
  std::map<Roles, bool> answers_;
};

class Placement {
 public:
  explicit Placement(RenderMessages render) : samples_(render) {}

  void add(Json message) {
    if (!is_instruction(message)) return add_turn(std::move(message));
    const std::string_view given = role_of(message) == "system" ? "system" : "developer";
    for (const std::string_view role : {given, std::string_view("system")}) {
      if (!is_accepted(role)) continue;
      if (messages_.empty()) first_role_ = role;
      message["role"] = role;
      place_waiting();
      return messages_.push_back(std::move(message));
    }
    append_content(has_turns_ ? waiting_ : messages_.back()["content"], std::move(message["content"]));
  }

  Json finish() && {
    place_waiting();
    return std::move(messages_);
  }

 private:
  bool is_accepted(std::string_view role) {
    // One system message at the start is left for the template to judge.
    if (messages_.empty()) return role == "system" || samples_.accepts({role, "user"});
    if (!has_turns_) return samples_.accepts({first_role_, role, "user"});
    return samples_.accepts({first_role_, "user", "assistant", role, "user"});
  }

  void add_turn(Json message) {
    has_turns_ = true;
    if (role_of(message) == "user" && !waiting_.is_null()) {
      append_content(waiting_, std::move(message["content"]));
      message["content"] = std::exchange(waiting_, nullptr);
    } else if (role_of(message) != "tool") {  // nothing may come between a call and its results
      place_waiting();
    }
    messages_.push_back(std::move(message));
  }

  // For instructions that no user message follows.
  void place_waiting() {
    if (waiting_.is_null()) return;
    const std::string_view before = role_of(messages_.back());
    const bool joins =
        before == "user" || (before == "tool" && !samples_.accepts({"user", "assistant", "tool", "user"}));
    if (!joins) messages_.push_back({{"role", "user"}});
    append_content(messages_.back()["content"], std::exchange(waiting_, nullptr));
  }

  Samples samples_;
  Json messages_ = Json::array();
  Json waiting_;  // the content of late instructions that have no place yet
  std::string_view first_role_ = "system";
  bool has_turns_ = false;
};

}  // namespace

std::optional<Json> place_instructions(const Json& messages, RenderMessages render) {
  const bool starts_with_system = role_of(messages.front()) == "system";
  if (std::none_of(messages.begin() + starts_with_system, messages.end(), is_instruction))
    return std::nullopt;
  Placement placement(render);
  for (const Json& message : messages) placement.add(message);
  return std::move(placement).finish();
}

}  // namespace turing
