#include "text/chat/instructions.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace turing {
namespace {

using Roles = std::vector<std::string_view>;

bool is_instruction(const Json& message) {
  return role_of(message) == "system" || role_of(message) == "developer";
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
    for (const std::string_view role : roles)
      messages.push_back({{"role", role}, {"content", fmt::format("Sample text {}.", messages.size())}});
    return messages;
  }

  bool shows_every_instruction(const Roles& roles) const {
    const Json messages = sample(roles);
    const std::string prompt = sample_prompt(render_, messages).text;
    return !prompt.empty() && std::all_of(messages.begin(), messages.end(), [&](const Json& message) {
      return !is_instruction(message) || prompt.find(text_of(message, "content")) != std::string::npos;
    });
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
      prepend_content(message["content"], std::exchange(waiting_, nullptr));
    } else if (role_of(message) != "tool") {  // nothing may come between a call and its results
      place_waiting();
    }
    messages_.push_back(std::move(message));
  }

  // For instructions that no user message follows.
  void place_waiting() {
    if (waiting_.is_null()) return;
    if (role_of(messages_.back()) != "user") messages_.push_back({{"role", "user"}});
    append_content(messages_.back()["content"], std::exchange(waiting_, nullptr));
  }

  Samples samples_;
  Json messages_ = Json::array();
  Json waiting_;  // the content of late instructions that have no place yet
  std::string_view first_role_ = "system";
  bool has_turns_ = false;
};

// The stretch of `prompt` between `before` and `after`, as a message's content. Null if there is none.
Json content_between(const MarkedText& prompt, std::string_view before, std::string_view after) {
  const std::string_view text = prompt.text;
  if (text.size() <= before.size() + after.size() || !text.starts_with(before) || !text.ends_with(after))
    return nullptr;
  const size_t end = text.size() - after.size();
  std::string content;
  size_t offset = before.size();
  const auto up_to = [&](size_t limit) {
    const size_t start = std::exchange(offset, std::clamp(limit, offset, end));
    return text.substr(start, offset - start);
  };
  for (const MarkedText::Range range : prompt.quoted) {
    content += markup(up_to(range.begin));
    content += up_to(range.end);
  }
  return content + markup(up_to(end));
}

}  // namespace

void add_instruction(Json& messages, Json text, RenderMessages render) {
  if (is_instruction(messages.front())) return append_content(messages.front()["content"], std::move(text));
  constexpr std::string_view kSample = "Sample instruction.";
  const Json question = {{"role", "user"}, {"content", "Sample question."}};
  Json instruction = {{"role", "system"}, {"content", kSample}};
  const std::string instructed = sample_prompt(render, {instruction, question}).text;
  if (const size_t at = instructed.find(kSample); at != std::string::npos) {
    instruction["content"] =
        content_between(sample_prompt(render, Json::array({question})), instructed.substr(0, at),
                        instructed.substr(at + kSample.size()));
    append_content(instruction["content"], std::move(text));
  } else if (role_of(messages.front()) == "user") {
    return prepend_content(messages.front()["content"], std::move(text));
  } else {
    instruction = {{"role", "user"}, {"content", std::move(text)}};
  }
  messages.insert(messages.begin(), std::move(instruction));
}

std::optional<Json> place_instructions(const Json& messages, RenderMessages render) {
  const bool starts_with_system = role_of(messages.front()) == "system";
  if (std::none_of(messages.begin() + starts_with_system, messages.end(), is_instruction))
    return std::nullopt;
  Placement placement(render);
  for (const Json& message : messages) placement.add(message);
  return std::move(placement).finish();
}

}  // namespace turing
