#include "text/chat/chat_template.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "text/chat/instructions.hpp"
#include "text/chat/loose_tools.hpp"
#include "text/chat/tool_text.hpp"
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

void require_text(std::string_view text) {
  if (!is_utf8(text)) fail("the conversation holds text that is not valid UTF-8");
}

// So the caller's strings hold no `markup`, and nothing that walks them overflows the stack.
void require_sound(const Json& json, int depth = 0) {
  if (depth > kMaxJsonDepth) fail("the conversation is nested more than {} deep", kMaxJsonDepth);
  if (json.is_string()) require_text(json.get_ref<const std::string&>());
  if (!json.is_structured()) return;
  for (auto item = json.begin(); item != json.end(); ++item) {
    if (json.is_object()) require_text(item.key());
    require_sound(*item, depth + 1);
  }
}

Value quoted_string(std::string_view text) {
  jinja::Text value;
  for (bool quoted = true; !text.empty(); quoted = !quoted) {
    const size_t size = std::min(text.find(quoted ? kMarkupStart : kMarkupEnd), text.size());
    value.append(text.substr(0, size), quoted);
    text.remove_prefix(std::min(size + 1, text.size()));
  }
  return value;
}

// Every string in it, keys too, is the caller's.
Value quoted_value(const Json& json) {
  if (json.is_string()) return quoted_string(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return jinja::Integer{json.get<uint64_t>()};
  if (json.is_number_integer()) return jinja::Integer{json.get<int64_t>()};
  if (json.is_number_float()) return json.get<double>();
  if (json.is_array()) {
    List list;
    for (const Json& item : json) list.add(quoted_value(item));
    return list;
  }
  if (!json.is_object()) return Value::none();
  Dict dict;
  for (const auto& entry : json.items()) {
    dict.set(quoted_string(entry.key()), quoted_value(entry.value()));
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
  const bool has_reasoning = !reasoning_of(message).is_null();
  const Value thoughts = quoted_value(reasoning_of(message));
  Dict fields;
  if (has_reasoning) fields.set(quoted_string("thinking"), thoughts);
  for (const auto& field : message.items()) {
    if (!field.value().is_null())
      fields.set(quoted_string(field.key()), field_value(field.key(), field.value()));
  }
  if (needs_parts && message.contains("content") && message["content"].is_string())
    fields.set(quoted_string("content"), quoted_value(as_parts(message["content"])));
  if (has_reasoning) fields.set(quoted_string("reasoning_content"), thoughts);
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

void require_sound(const Conversation& conversation) {
  require_objects(conversation.messages, "messages");
  if (conversation.messages.empty()) fail("the conversation has no messages");
  if (is_given(conversation.tools)) require_objects(*conversation.tools, "tools");
  if (is_given(conversation.variables)) {
    if (!conversation.variables->is_object()) fail("the template's variables must be an object");
    for (const char* name : {"messages", "tools", "add_generation_prompt"}) {
      if (conversation.variables->contains(name)) fail("'{}' cannot be given as a template variable", name);
    }
  }
  for (const Json* json : {&conversation.messages, conversation.tools, conversation.variables}) {
    if (json != nullptr) require_sound(*json);
  }
  require_text(conversation.instruction);
}

// All but `messages`.
Dict variables_of(const Conversation& conversation, const Json* tools,
                  const std::map<std::string, std::string>& special_tokens) {
  Dict variables;
  for (const auto& [name, spelling] : special_tokens)
    variables.set(Value::plain(name), Value::plain(spelling));
  variables.set(Value::plain("documents"), Value::none());
  if (is_given(conversation.variables)) {
    for (const auto& entry : conversation.variables->items())
      variables.set(Value::plain(entry.key()), quoted_value(entry.value()));
  }
  variables.set(Value::plain("tools"), is_given(tools) ? quoted_value(*tools) : Value::none());
  variables.set(Value::plain("add_generation_prompt"), conversation.opens_reply());
  return variables;
}

Json sample_question() { return Json::array({{{"role", "user"}, {"content", "Sample question."}}}); }

Json sample_tools() {
  return Json::parse(R"([{"type": "function", "function": {"name": "sample_tool", "description": "A tool.",
    "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}},
    "required": ["key"]}}}])");
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source, std::map<std::string, std::string> special_tokens)
    : special_tokens_(std::move(special_tokens)), syntax_(syntax_of(source)) {
  template_ = std::make_shared<const jinja::Template>(without_byte_order_mark(source));
  const Json question = sample_question();
  Dict variables = variables_of({question}, nullptr, special_tokens_);
  const auto render_sample = [&](const Json& messages) { return render_as_given(messages, variables); };
  roles_in_parts_ = roles_that_need_parts(render_sample);
  if (syntax_.knows_tools) {
    variables.set(Value::plain("tools"), quoted_value(sample_tools()));
    syntax_.knows_tools =
        sample_prompt(render_sample, question).text.find("sample_tool") != std::string::npos;
  }
  replay_ = learn_replay(syntax_, render_sample);
}

MarkedText ChatTemplate::render(const Conversation& conversation) const {
  require_sound(conversation);
  Json instruction = conversation.instruction.empty() ? Json() : Json(conversation.instruction);
  const Json* tools = conversation.tools;
  if (!is_given(tools) || tools->empty()) return render_with(conversation, tools, std::move(instruction));

  if (syntax_.knows_tools) {
    try {
      return render_with(conversation, tools, instruction);
    } catch (const Error&) {
      Dict variables = variables_of(conversation, nullptr, special_tokens_);
      const auto accepts = [&](const Json& some) {
        variables.set(Value::plain("tools"), quoted_value(some));
        const auto render_sample = [&](const Json& messages) { return render_as_given(messages, variables); };
        return !sample_prompt(render_sample, sample_question()).text.empty();
      };
      if (accepts(*tools) || !accepts(sample_tools())) throw;  // the tools are not the cause
      const Json fitted = fitted_tools(*tools, accepts);
      if (accepts(fitted)) return render_with(conversation, &fitted, std::move(instruction));
    }
  }
  prepend_content(instruction, tools_text(syntax_.calls, *tools));
  return render_with(conversation, nullptr, std::move(instruction));
}

MarkedText ChatTemplate::render_as_given(const Json& messages, Dict& variables) const {
  variables.set(Value::plain("messages"), messages_value(messages, roles_in_parts_));
  return template_->render(variables);
}

MarkedText ChatTemplate::render_with(const Conversation& conversation, const Json* tools,
                                     Json instruction) const {
  Dict variables = variables_of(conversation, tools, special_tokens_);
  const auto render_messages = [&](const Json& messages) {
    const std::optional<Json> adapted = replayed(messages, replay_, syntax_.calls);
    return render_as_given(adapted ? *adapted : messages, variables);
  };
  std::optional<Json> placed = place_instructions(conversation.messages, render_messages);
  if (!instruction.is_null()) {
    if (!placed) placed = conversation.messages;
    add_instruction(*placed, std::move(instruction), render_messages);
  }
  const Json& messages = placed ? *placed : conversation.messages;
  return conversation.continue_final_message ? render_unfinished(messages, render_messages)
                                             : render_messages(messages);
}

}  // namespace turing
