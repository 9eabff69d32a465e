#include "server/anthropic/conversation.hpp"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/anthropic/signature.hpp"
#include "server/openai/messages.hpp"

namespace turing::server::anthropic {
namespace {

// A block that differs in every request of a coding agent, and would defeat the prefix cache.
constexpr std::string_view kBillingPrefix = "x-anthropic-billing-header";

using Texts = std::vector<std::string>;

std::string join(const Texts& texts, std::string_view separator) {
  return fmt::to_string(fmt::join(texts, separator));
}

// Content is a string or a list of blocks.
std::optional<std::string> as_string(Fields& owner, std::string_view name) {
  const Json* content = owner.find(name);
  if (content == nullptr || content->is_array()) return std::nullopt;
  if (!content->is_string()) owner.refuse(name, "must be a string or an array of blocks");
  return content->get<std::string>();
}

[[noreturn]] void refuse_block(Fields& block, std::string_view place) {
  block.refuse("type", fmt::format("is '{}', which is not supported in {}",
                                   printable(block.require<std::string>("type")), place));
}

Texts read_texts(Fields& owner, std::string_view name, std::string_view place) {
  if (std::optional<std::string> text = as_string(owner, name)) return {*std::move(text)};
  Texts texts;
  for (Fields& block : owner.objects(name)) {
    const auto type = block.require<std::string>("type");
    if (type != "text" && type != "tool_reference") refuse_block(block, place);
    // An agent's search of its tools gives references. The model has been shown them all.
    texts.push_back(block.require<std::string>(type == "text" ? "text" : "tool_name"));
  }
  return texts;
}

void add_system(Json& messages, Fields& owner, std::string_view name) {
  Texts texts = read_texts(owner, name, "a system prompt");
  if (!as_string(owner, name)) {
    std::erase_if(texts, [](const std::string& text) { return text.starts_with(kBillingPrefix); });
  }
  const std::string text = join(texts, "");
  if (!text.empty()) messages.push_back({{"role", "system"}, {"content", text}});
}

void add_text(Texts& texts, Fields& block) {
  auto text = block.require<std::string>("text");
  if (!text.empty()) texts.push_back(std::move(text));
}

// Results go first, since they answer the message before.
void add_user(Json& messages, std::vector<Fields> blocks) {
  const size_t before = messages.size();
  Texts texts;
  for (Fields& block : blocks) {
    const auto type = block.require<std::string>("type");
    if (type == "text") {
      add_text(texts, block);
    } else if (type == "tool_result") {
      messages.push_back({{"role", "tool"},
                          {"tool_call_id", block.require<std::string>("tool_use_id")},
                          {"content", join(read_texts(block, "content", "a tool result"), "\n")}});
    } else {
      refuse_block(block, "a user's message");
    }
  }
  if (texts.empty() && messages.size() > before) return;
  messages.push_back({{"role", "user"}, {"content", join(texts, "\n")}});
}

Json read_call(Fields& block) {
  const std::optional<Fields> input = block.object("input");
  const auto id = block.require<std::string>("id");
  return openai::template_call(id, block.require<std::string>("name"),
                               input ? input->json() : Json::object());
}

void add_assistant(Json& messages, std::vector<Fields> blocks) {
  Texts texts;
  std::string reasoning;
  Json calls;
  for (Fields& block : blocks) {
    const auto type = block.require<std::string>("type");
    if (type == "text") {
      add_text(texts, block);
    } else if (type == "thinking") {
      reasoning += block.require<std::string>("thinking");
      reasoning += hidden_thought_of(block.get<std::string>("signature").value_or(""));
    } else if (type == "tool_use") {
      calls.push_back(read_call(block));
    } else if (type != "redacted_thinking") {  // which only Anthropic can read
      refuse_block(block, "an assistant's message");
    }
  }
  Json message{{"role", "assistant"}, {"content", join(texts, "\n")}};
  if (!reasoning.empty()) message["reasoning_content"] = reasoning;
  if (!calls.empty()) message["tool_calls"] = std::move(calls);
  messages.push_back(std::move(message));
}

void add_message(Json& messages, Fields& message) {
  const auto role = message.require<std::string>("role");
  if (message.find("content") == nullptr) message.refuse("content", "is required");
  if (role == "system") return add_system(messages, message, "content");
  if (role != "user" && role != "assistant") {
    message.refuse("role", fmt::format("is '{}', but must be user, assistant or system", printable(role)));
  }
  if (const std::optional<std::string> text = as_string(message, "content")) {
    return messages.push_back({{"role", role}, {"content", *text}});
  }
  (role == "user" ? add_user : add_assistant)(messages, message.objects("content"));
}

}  // namespace

Json read_messages(Fields& body) {
  Json messages = Json::array();
  add_system(messages, body, "system");
  std::vector<Fields> given = body.objects("messages");
  if (given.empty()) body.refuse("messages", "must hold at least one message");
  for (Fields& message : given) add_message(messages, message);
  return messages;
}

}  // namespace turing::server::anthropic
