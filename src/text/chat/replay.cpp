#include "text/chat/replay.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "text/chat/tool_text.hpp"

namespace turing {
namespace {

// Nine letters and digits, as Mistral's templates demand.
std::string short_id(std::string_view id) {
  constexpr size_t kSize = 9;
  constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  if (id.size() == kSize && id.find_first_not_of(kDigits) == std::string_view::npos) return std::string(id);
  uint64_t hash = 0xCBF29CE484222325;  // FNV-1a: the same on every build, as a seeded reply must be
  for (const char byte : id) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  std::string digits;
  for (; digits.size() < kSize; hash /= kDigits.size()) digits += kDigits[hash % kDigits.size()];
  return digits;
}

bool is_blank(const Json& content) {
  return content.is_string() ? content.get_ref<const std::string&>().empty() : content.empty();
}

class History {
 public:
  History(const Replay& replay, const CallSyntax& syntax) : replay_(replay), syntax_(syntax) {}

  void add(Json message) {
    if (role_of(message) == "tool") return results_.push_back(std::move(message));
    end_round();
    if (member(message, "tool_calls").empty()) message.erase("tool_calls");
    if (member(message, "tool_calls").is_array()) {
      calling_ = std::move(message);
    } else if (role_of(message) == "user" && after_result_ &&
               (replay_.results_as_text || replay_.user_joins_result)) {
      append_content(messages_.back()["content"], std::move(message["content"]));
    } else {
      push(std::move(message));
    }
  }

  Json finish() && {
    end_round();
    if (replay_.system_joins_user && after_result_) join_system_to_last_user();
    return std::move(messages_);
  }

 private:
  void push(Json message) {
    messages_.push_back(std::move(message));
    after_result_ = false;
  }

  // A round is a message with calls and the results that follow it.
  void end_round() {
    const Json calls = member(calling_, "tool_calls");
    std::map<std::string_view, size_t> places;
    for (size_t i = 0; i < calls.size(); ++i) places.emplace(text_of(calls[i], "id"), i);
    const bool splits = replay_.one_call_a_message && !calls.empty();
    std::vector<std::vector<Json>> results(splits ? calls.size() : 1);
    for (size_t i = 0; i < results_.size(); ++i) {
      const auto named = places.find(text_of(results_[i], "tool_call_id"));
      const size_t place = named != places.end() && places.size() == calls.size() ? named->second : i;
      if (replay_.needs_result_names && place < calls.size() && text_of(results_[i], "name").empty())
        results_[i]["name"] = text_of(function_of(calls[place]), "name");
      results[std::min(place, results.size() - 1)].push_back(std::move(results_[i]));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (i > 0) calling_ = {{"role", "assistant"}, {"content", ""}};
      if (splits) calling_["tool_calls"] = Json::array({calls[i]});
      if (!calls.empty()) add_calls(std::exchange(calling_, nullptr));
      for (Json& result : results[i]) add_result(std::move(result));
      if (replay_.results_as_text && !results[i].empty())
        append_content(messages_.back()["content"], kAfterResults);
    }
    results_.clear();
  }

  void add_calls(Json message) {
    if (replay_.calls_as_text) {
      std::string text = calls_text(syntax_, message["tool_calls"], calls_written_);
      calls_written_ += message["tool_calls"].size();
      message.erase("tool_calls");
      if (is_blank(member(message, "content"))) message["content"] = nullptr;
      append_content(message["content"], std::move(text), "\n");
      return push(std::move(message));
    }
    for (Json& call : message["tool_calls"]) {
      if (replay_.needs_short_ids && call.is_object()) call["id"] = short_id(text_of(call, "id"));
      if (replay_.arguments_as_text && member(member(call, "function"), "arguments").is_object())
        call["function"]["arguments"] = json_text(call["function"]["arguments"]);
    }
    if (!is_blank(member(message, "content"))) move_remark(message);
    if (replay_.needs_content && member(message, "content").is_null()) message["content"] = "";
    push(std::move(message));
  }

  void move_remark(Json& message) {
    if (replay_.remark == Replay::Remark::kOwnMessage) {
      push({{"role", "assistant"}, {"content", std::exchange(message["content"], "")}});
    } else if (replay_.remark == Replay::Remark::kAsReasoning && message["content"].is_string()) {
      Json reasoning = is_blank(reasoning_of(message)) ? Json() : reasoning_of(message);
      append_content(reasoning, std::exchange(message["content"], ""));
      message.erase("thinking");
      message.erase("reasoning");
      message["reasoning_content"] = std::move(reasoning);
    }
  }

  void add_result(Json result) {
    if (!replay_.results_as_text) {
      if (replay_.needs_short_ids) result["tool_call_id"] = short_id(text_of(result, "tool_call_id"));
      push(std::move(result));
    } else {
      if (messages_.empty() || role_of(messages_.back()) != "user") push({{"role", "user"}});
      append_content(messages_.back()["content"], result_content(std::move(result["content"])), "\n");
    }
    after_result_ = true;
  }

  void join_system_to_last_user() {
    const auto user = std::find_if(messages_.rbegin(), messages_.rend(),
                                   [](const Json& message) { return role_of(message) == "user"; });
    if (user == messages_.rend() || role_of(messages_.front()) != "system") return;
    prepend_content((*user)["content"], std::move(messages_.front()["content"]));
    messages_.erase(0);
  }

  const Replay& replay_;
  const CallSyntax& syntax_;
  Json messages_ = Json::array();
  Json calling_;
  std::vector<Json> results_;
  bool after_result_ = false;
  size_t calls_written_ = 0;
};

// Tries changes on samples, and keeps those without which the template shows less.
class Lessons {
 public:
  Lessons(const ReplySyntax& syntax, RenderMessages render) : syntax_(syntax), render_(render) {}

  Replay learn() {
    learn_calls();
    learn_results();
    if (!replay_.calls_as_text) learn_remarks();
    const Json question = say("user", "Question"), system = say("system", "Rule");
    const Json two_calls = {question, calls({1, 2}), result(1), result(2)};
    adopt(&Replay::one_call_a_message, two_calls, {"value1", "value2"});
    adopt(&Replay::user_joins_result, {question, calls({1}), result(1), say("user", "More")}, {"More"});
    adopt(&Replay::system_joins_user, {system, question, calls({1}), result(1)}, {"Rule"},
          {system, question});
    return replay_;
  }

 private:
  using Texts = std::initializer_list<std::string_view>;

  static Json say(const char* role, const char* text) { return {{"role", role}, {"content", text}}; }

  static Json calls(std::initializer_list<int> numbers) {
    Json message = say("assistant", "");
    for (const int number : numbers) {
      const std::string digit = std::to_string(number);
      const Json function = {{"name", "sample"}, {"arguments", {{"key", "value" + digit}}}};
      message["tool_calls"].push_back(
          {{"id", "call_of_sample_" + digit}, {"type", "function"}, {"function", function}});
    }
    return message;
  }

  static Json result(int number) {
    const std::string digit = std::to_string(number);
    return {{"role", "tool"}, {"content", "Result" + digit}, {"tool_call_id", "call_of_sample_" + digit}};
  }

  static Json round(Json calling = calls({1})) {
    return {say("user", "Question"), std::move(calling), result(1)};
  }

  // Empty if the template raises an error.
  std::string prompt(const Json& messages) const {
    return sample_prompt(render_, replayed(messages, replay_, syntax_.calls).value_or(messages)).text;
  }

  // In this order.
  bool shows(const Json& messages, Texts texts) const {
    const std::string shown = prompt(messages);
    size_t offset = 0;
    return std::ranges::all_of(texts, [&](std::string_view text) {
      return (offset = shown.find(text, offset)) != std::string::npos;
    });
  }

  // A change is no remedy for what the template does not show even in `control`.
  void adopt(bool Replay::*change, const Json& messages, Texts texts, const Json& control = nullptr) {
    if (shows(messages, texts) || (!control.is_null() && !shows(control, texts))) return;
    replay_.*change = true;
    replay_.*change = shows(messages, texts);
  }

  int triggers_in(const Json& messages) const {
    const std::string shown = prompt(messages);
    int count = 0;
    for (size_t at = 0; (at = shown.find(syntax_.calls.trigger, at)) != std::string::npos; ++at) ++count;
    return count;
  }

  // Some templates open only a conversation's first calls properly.
  bool opens_every_round() const {
    Json twice = round();
    twice.insert(twice.end(), {calls({2}), result(2)});
    const int once = triggers_in(round());
    return once <= triggers_in(Json::array({say("user", "Question")})) || triggers_in(twice) > once;
  }

  // Starts from all that a template may demand, and drops what this one can do without.
  void learn_calls() {
    replay_.needs_short_ids = replay_.needs_result_names = true;
    adopt(&Replay::arguments_as_text, round(), {"value1"});
    if (!syntax_.is_known || !shows(round(), {"value1"}) || !opens_every_round()) {
      replay_.calls_as_text = true;
      return;
    }
    Json bare = calls({1});
    bare.erase("content");
    Json last = round(bare);
    adopt(&Replay::needs_content, last, {"value1"});
    last.erase(2);
    if (!replay_.needs_content) adopt(&Replay::needs_content, last, {"value1"});
  }

  void learn_results() {
    replay_.results_as_text = (replay_.calls_as_text && !syntax_.knows_tools) || !shows(round(), {"Result1"});
    for (bool Replay::*demand : {&Replay::needs_short_ids, &Replay::needs_result_names}) {
      const bool showed = shows(round(), {"Result1"});
      replay_.*demand = false;
      replay_.*demand = showed && !shows(round(), {"Result1"});
    }
  }

  void learn_remarks() {
    Json calling = calls({1});
    calling["content"] = "Remark";
    calling["reasoning_content"] = "Thought";
    Json longer = round(calling);
    longer.insert(longer.end(), {say("assistant", "Answer"), say("user", "More")});
    using enum Replay::Remark;
    for (const Replay::Remark remark : {kBesideCalls, kAsReasoning, kOwnMessage}) {
      replay_.remark = remark;
      if (shows(round(calling), {"Remark", "Result1"}) && shows(longer, {"More"})) return;
    }
    replay_.remark = kBesideCalls;
  }

  const ReplySyntax& syntax_;
  RenderMessages render_;
  Replay replay_;
};

}  // namespace

Replay learn_replay(const ReplySyntax& syntax, RenderMessages render) {
  return Lessons(syntax, render).learn();
}

std::optional<Json> replayed(const Json& messages, const Replay& replay, const CallSyntax& syntax) {
  const auto uses_tools = [](const Json& message) {
    return role_of(message) == "tool" || message.contains("tool_calls");
  };
  if (std::none_of(messages.begin(), messages.end(), uses_tools)) return std::nullopt;
  History history(replay, syntax);
  for (const Json& message : messages) history.add(message);
  return std::move(history).finish();
}

}  // namespace turing
