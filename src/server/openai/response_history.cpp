#include "server/openai/response_history.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/openai/messages.hpp"
#include "server/openai/response_tools.hpp"

namespace turing::server::openai {
namespace {

// An assistant's reasoning, text and calls are items of their own, but one message.
Json& assistant_message(Json& messages) {
  if (messages.empty() || messages.back()["role"] != "assistant") {
    messages.push_back({{"role", "assistant"}, {"content", ""}});
  }
  return messages.back();
}

void add_message(Json& messages, Fields& item, const Prompter& prompter) {
  const std::string role = read_role(item, prompter);
  if (item.find("content") == nullptr) item.refuse("content", "is required");
  std::string text = read_text(item, "content");
  if (role == "assistant" && assistant_message(messages)["content"].get_ref<std::string&>().empty()) {
    messages.back()["content"] = std::move(text);
  } else {
    messages.push_back({{"role", role}, {"content", std::move(text)}});
  }
}

void add_reasoning(Json& messages, Fields& item) {
  std::string text = read_text(item, "content");
  if (text.empty()) text = read_text(item, "summary");
  if (text.empty()) return;
  messages.push_back({{"role", "assistant"}, {"content", ""}, {"reasoning_content", std::move(text)}});
}

bool is_reference(Fields& item) {
  const std::optional<std::string> type = item.get<std::string>("type");
  return type ? type == "item_reference" : item.find("role") == nullptr && item.find("id") != nullptr;
}

// An item's id ends as its response's does. Returns the bytes that were read.
size_t add_referenced(Json& messages, Fields& reference, Call& call, const Prompter& prompter) {
  const auto id = reference.require<std::string>("id");
  const auto stored = find_response(call, fmt::format("{}{}", kResponsePrefix, id.substr(id.rfind('_') + 1)),
                                    reference.path_of("id"));
  const Json response = parse_json(stored->response, "the stored response");
  for (Fields& item : Fields(response).objects("output")) {
    if (item.get<std::string>("id") != id) continue;
    add_item(messages, item, prompter);
    return stored->response.size();
  }
  reference.refuse("id", "names no item of its response");
}

}  // namespace

std::shared_ptr<const StoredResponse> find_response(Call& call, std::string_view id,
                                                    const std::string& field) {
  auto stored = call.services().responses.find(call.tenant(), id);
  if (stored) return stored;
  throw Problem(404,
                fmt::format("the response '{}' is not stored here; send the whole conversation as input",
                            printable(id)),
                field == "previous_response_id" ? "previous_response_not_found" : "", field);
}

Json read_history(Call& call, const Prompter& prompter) {
  Fields& body = call.body();
  Json messages = Json::array();
  if (const auto previous = body.get<std::string>("previous_response_id")) {
    messages = parse_json(find_response(call, *previous, "previous_response_id")->history,
                          "the stored conversation");
  }
  if (const Json* input = body.find("input"); input != nullptr && input->is_string()) {
    messages.push_back({{"role", "user"}, {"content", *input}});
    return messages;
  }
  size_t referenced_bytes = 0;
  for (Fields& item : body.objects("input")) {
    if (!is_reference(item)) {
      add_item(messages, item, prompter);
    } else if ((referenced_bytes += add_referenced(messages, item, call, prompter)) >
               ResponseStore::kBytesPerTenant) {
      body.refuse("input",
                  fmt::format("refers to over {} MiB of responses", ResponseStore::kBytesPerTenant >> 20));
    }
  }
  if (messages.empty()) body.refuse("input", "must hold at least one message");
  return messages;
}

void add_item(Json& messages, Fields& item, const Prompter& prompter) {
  const std::string type = item.get<std::string>("type").value_or("message");
  if (type == "message") {
    add_message(messages, item, prompter);
  } else if (type == "reasoning") {
    add_reasoning(messages, item);
  } else if (type == "function_call") {
    Json call = read_call(item.require<std::string>("call_id"), item);
    call["function"]["name"] = read_function_name(item);
    assistant_message(messages)["tool_calls"].push_back(std::move(call));
  } else if (type == "custom_tool_call") {
    Json call = template_call(item.require<std::string>("call_id"), read_function_name(item),
                              {{ResponseTools::kCustomInput, item.require<std::string>("input")}});
    assistant_message(messages)["tool_calls"].push_back(std::move(call));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back({{"role", "tool"},
                        {"tool_call_id", item.require<std::string>("call_id")},
                        {"content", read_text(item, "output")}});
  } else {
    item.refuse("type", fmt::format("is '{}', which is not supported", printable(type)));
  }
}

}  // namespace turing::server::openai
