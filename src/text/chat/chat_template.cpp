#include "text/chat/chat_template.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "text/chat/instructions.hpp"
#include "text/jinja/template.hpp"
#include "text/jinja/value.hpp"

namespace turing {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;

// Templates build control tokens from these, as in '<|' + message.role + '|>'.
constexpr std::string_view kKnownRoles[] = {"system",   "developer", "user",  "assistant",  "tool",
                                            "function", "ipython",   "model", "observation"};

// Templates disagree on what reasoning is called. The first that a message has counts.
constexpr const char* kReasoningNames[] = {"reasoning_content", "thinking", "reasoning"};

Value string_value(std::string_view text, bool quoted) {
  if (!is_utf8(text)) fail("the conversation holds text that is not valid UTF-8");
  return jinja::Text(text, quoted);
}

// Every string in it, keys too, is the caller's.
Value quoted_value(const Json& json, int depth = 0) {
  if (depth > kMaxJsonDepth) fail("the conversation is nested more than {} deep", kMaxJsonDepth);
  if (json.is_string()) return string_value(json.get_ref<const std::string&>(), true);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return jinja::Integer{json.get<uint64_t>()};
  if (json.is_number_integer()) return jinja::Integer{json.get<int64_t>()};
  if (json.is_number_float()) return json.get<double>();
  if (json.is_array()) {
    List list;
    for (const Json& item : json) list.add(quoted_value(item, depth + 1));
    return list;
  }
  if (!json.is_object()) return Value::none();
  Dict dict;
  for (const auto& entry : json.items()) {
    dict.set(string_value(entry.key(), true), quoted_value(entry.value(), depth + 1));
  }
  return dict;
}

Value field_value(std::string_view name, const Json& field) {
  const bool is_known_role = name == "role" && field.is_string() &&
                             std::ranges::count(kKnownRoles, field.get_ref<const std::string&>()) > 0;
  return is_known_role ? Value::plain(field.get_ref<const std::string&>()) : quoted_value(field);
}

// As transformers prepares a message: null fields are dropped, and reasoning goes by two names.
Value message_value(const Json& message, bool needs_parts) {
  const auto* reasoning = std::ranges::find_if(
      kReasoningNames, [&](const char* name) { return message.contains(name) && !message[name].is_null(); });
  const bool has_reasoning = reasoning != std::end(kReasoningNames);
  const Value thoughts = has_reasoning ? quoted_value(message[*reasoning]) : Value();
  Dict fields;
  if (has_reasoning) fields.set(string_value("thinking", true), thoughts);
  for (const auto& field : message.items()) {
    if (!field.value().is_null())
      fields.set(string_value(field.key(), true), field_value(field.key(), field.value()));
  }
  if (needs_parts && message.contains("content") && message["content"].is_string())
    fields.set(string_value("content", true), quoted_value(as_parts(message["content"])));
  if (has_reasoning) fields.set(string_value("reasoning_content", true), thoughts);
  return fields;
}

Value messages_value(const Json& messages, const std::set<std::string, std::less<>>& roles_in_parts) {
  List list;
  for (const Json& message : messages)
    list.add(message_value(message, roles_in_parts.contains(role_of(message))));
  return list;
}

bool is_given(const Json* json) { return json && !json->is_null(); }

void require_objects(const Json& list, std::string_view name) {
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_object))) {
    fail("'{}' must be a list of objects", name);
  }
}

// All but `messages`.
Dict variables_of(const Conversation& conversation,
                  const std::map<std::string, std::string>& special_tokens) {
  Dict variables;
  for (const auto& [name, spelling] : special_tokens)
    variables.set(Value::plain(name), Value::plain(spelling));
  variables.set(Value::plain("documents"), Value::none());
  if (is_given(conversation.variables)) {
    if (!conversation.variables->is_object()) fail("the template's variables must be an object");
    for (const auto& entry : conversation.variables->items()) {
      if (entry.key() == "messages" || entry.key() == "tools" || entry.key() == "add_generation_prompt") {
        fail("'{}' cannot be given as a template variable", entry.key());
      }
      variables.set(Value::plain(entry.key()), quoted_value(entry.value()));
    }
  }
  const bool has_tools = is_given(conversation.tools);
  if (has_tools) require_objects(*conversation.tools, "tools");
  variables.set(Value::plain("tools"), has_tools ? quoted_value(*conversation.tools) : Value::none());
  variables.set(Value::plain("add_generation_prompt"), conversation.opens_reply());
  return variables;
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source, std::map<std::string, std::string> special_tokens)
    : special_tokens_(std::move(special_tokens)) {
  template_ = std::make_shared<const jinja::Template>(without_byte_order_mark(source));
  roles_in_parts_ = roles_that_need_parts([&](const Json& sample) { return render({sample}); });
}

MarkedText ChatTemplate::render(const Conversation& conversation) const {
  require_objects(conversation.messages, "messages");
  if (conversation.messages.empty()) fail("the conversation has no messages");
  Dict variables = variables_of(conversation, special_tokens_);
  const auto render_messages = [&](const Json& messages) {
    variables.set(Value::plain("messages"), messages_value(messages, roles_in_parts_));
    return template_->render(variables);
  };
  const std::optional<Json> placed = place_instructions(conversation.messages, render_messages);
  const Json& messages = placed ? *placed : conversation.messages;
  return conversation.continue_final_message ? render_unfinished(messages, render_messages)
                                             : render_messages(messages);
}

}  // namespace turing
