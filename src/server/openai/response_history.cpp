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

History::History(Call& call, const Prompter& prompter)
    : call_(call), prompter_(prompter), messages_(std::make_unique<Json>(Json::array())) {
  Fields& body = call.body();
  if (const auto previous = body.get<std::string>("previous_response_id")) resume(*previous);
  if (const Json* input = body.find("input"); input != nullptr && input->is_string()) {
    messages_->push_back({{"role", "user"}, {"content", *input}});
    return;
  }
  size_t referenced_bytes = 0;
  for (Fields& item : body.objects("input")) {
    if (!is_reference(item)) {
      add_item(item);
    } else if ((referenced_bytes += add_referenced(item)) > ResponseStore::kBytesPerTenant) {
      body.refuse("input",
                  fmt::format("refers to over {} MiB of responses", ResponseStore::kBytesPerTenant >> 20));
    }
  }
  if (messages_->empty()) body.refuse("input", "must hold at least one message");
}

History::~History() = default;

bool History::store(const Json& response) && {
  for (Fields& item : Fields(response).objects("output")) add_item(item);
  for (ImageFile& image : std::span(images_).subspan(stored_images_.size())) {
    image.name = "previous_response_id";  // where a later request has it from
    stored_images_.push_back(std::make_shared<const ImageFile>(std::move(image)));
  }
  return call_.services().responses.put(
      call_.tenant(), {response["id"], response.dump(), messages_->dump(), std::move(stored_images_)});
}

void History::resume(const std::string& id) {
  const auto stored = find_response(call_, id, "previous_response_id");
  *messages_ = parse_json(stored->history, "the stored conversation");
  stored_images_ = stored->images;
  for (const auto& image : stored_images_) images_.push_back(*image);
}

void History::add_message(Fields& item) {
  Json& messages = *messages_;
  const std::string role = read_role(item, prompter_);
  if (item.find("content") == nullptr) item.refuse("content", "is required");
  Json content = read_content(item, "content", images_);
  if (role == "assistant" && is_blank(assistant_message(messages)["content"])) {
    messages.back()["content"] = std::move(content);
  } else {
    messages.push_back({{"role", role}, {"content", std::move(content)}});
  }
}

// An item's id ends as its response's does. Returns the bytes that were read.
size_t History::add_referenced(Fields& reference) {
  const auto id = reference.require<std::string>("id");
  const auto stored = find_response(call_, fmt::format("{}{}", kResponsePrefix, id.substr(id.rfind('_') + 1)),
                                    reference.path_of("id"));
  const Json response = parse_json(stored->response, "the stored response");
  for (Fields& item : Fields(response).objects("output")) {
    if (item.get<std::string>("id") != id) continue;
    add_item(item);
    return stored->response.size();
  }
  reference.refuse("id", "names no item of its response");
}

void History::add_item(Fields& item) {
  Json& messages = *messages_;
  const std::string type = item.get<std::string>("type").value_or("message");
  if (type == "message") {
    add_message(item);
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
                        {"content", read_content(item, "output", images_)}});
  } else {
    item.refuse("type", fmt::format("is '{}', which is not supported", printable(type)));
  }
}

}  // namespace turing::server::openai
