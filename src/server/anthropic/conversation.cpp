#include "server/anthropic/conversation.hpp"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/anthropic/signature.hpp"
#include "server/inline_data.hpp"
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

// An agent's search of its tools gives references. The model has been shown them all.
std::string text_of(Fields& block, std::string_view place) {
  const auto type = block.require<std::string>("type");
  if (type != "text" && type != "tool_reference") refuse_block(block, place);
  return block.require<std::string>(type == "text" ? "text" : "tool_name");
}

void add_system(Json& messages, Fields& owner, std::string_view name) {
  Texts texts;
  if (std::optional<std::string> text = as_string(owner, name)) {
    texts.push_back(*std::move(text));
  } else {
    for (Fields& block : owner.objects(name)) texts.push_back(text_of(block, "a system prompt"));
    std::erase_if(texts, [](const std::string& text) { return text.starts_with(kBillingPrefix); });
  }
  const std::string text = join(texts, "");
  if (!text.empty()) messages.push_back({{"role", "system"}, {"content", text}});
}

Fields source_of(Fields& block) {
  std::optional<Fields> source = block.object("source");
  if (!source) block.refuse("source", "is required");
  return *std::move(source);
}

ImageFile read_file(Fields& source) {
  const auto type = source.require<std::string>("type");
  if (type == "url" || type == "file") refuse_reference(source, "type", fmt::format("is '{}'", type));
  if (type != "base64") source.refuse("type", fmt::format("is '{}', but must be base64", printable(type)));
  return require_inline(source, "data");
}

void add_image(Content& content, Fields& block) {
  if (std::optional<Fields> changes = block.object("transformations"))
    changes->allow_only("oversized_image", R"("downsize")");
  Fields source = source_of(block);
  content.add_image(read_file(source));
}

void add_document(Content& content, Fields& block);

// The `content` of a tool's result, or of a document, which cannot hold another.
void add_nested(Content& content, Fields& owner, bool is_document) {
  if (std::optional<std::string> text = as_string(owner, "content"))
    return content.add_text(*std::move(text));
  for (Fields& block : owner.objects("content")) {
    const auto type = block.require<std::string>("type");
    if (type == "image") {
      add_image(content, block);
    } else if (type == "document" && !is_document) {
      add_document(content, block);
    } else {
      content.add_text(text_of(block, is_document ? "a document" : "a tool result"));
    }
  }
}

void add_document(Content& content, Fields& block) {
  if (std::optional<Fields> citations = block.object("citations")) citations->allow_only("enabled", "false");
  for (const char* name : {"title", "context"}) {
    if (std::optional<std::string> text = block.get<std::string>(name)) content.add_text(*std::move(text));
  }
  Fields source = source_of(block);
  const auto type = source.require<std::string>("type");
  if (type == "text") return content.add_text(source.require<std::string>("data"));
  if (type == "content") return add_nested(content, source, true);
  content.add_image(read_file(source));
}

// Results go first, since they answer the message before.
void add_user(Json& messages, std::vector<Fields> blocks, Images& images) {
  const size_t before = messages.size();
  Content content(images);
  for (Fields& block : blocks) {
    const auto type = block.require<std::string>("type");
    if (type == "text") {
      if (auto text = block.require<std::string>("text"); !text.empty()) content.add_text(std::move(text));
    } else if (type == "image") {
      add_image(content, block);
    } else if (type == "document") {
      add_document(content, block);
    } else if (type == "tool_result") {
      const auto id = block.require<std::string>("tool_use_id");
      Content result(images);
      add_nested(result, block, false);
      messages.push_back({{"role", "tool"}, {"tool_call_id", id}, {"content", result.json()}});
    } else {
      refuse_block(block, "a user's message");
    }
  }
  if (content.empty() && messages.size() > before) return;
  messages.push_back({{"role", "user"}, {"content", content.json()}});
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
      if (auto text = block.require<std::string>("text"); !text.empty()) texts.push_back(std::move(text));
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

void add_message(Json& messages, Fields& message, Images& images) {
  const auto role = message.require<std::string>("role");
  if (message.find("content") == nullptr) message.refuse("content", "is required");
  if (role == "system") return add_system(messages, message, "content");
  if (role != "user" && role != "assistant") {
    message.refuse("role", fmt::format("is '{}', but must be user, assistant or system", printable(role)));
  }
  if (const std::optional<std::string> text = as_string(message, "content")) {
    return messages.push_back({{"role", role}, {"content", *text}});
  }
  if (role == "user") return add_user(messages, message.objects("content"), images);
  add_assistant(messages, message.objects("content"));
}

}  // namespace

Json read_messages(Fields& body, Images& images) {
  Json messages = Json::array();
  add_system(messages, body, "system");
  std::vector<Fields> given = body.objects("messages");
  if (given.empty()) body.refuse("messages", "must hold at least one message");
  for (Fields& message : given) add_message(messages, message, images);
  return messages;
}

}  // namespace turing::server::anthropic
