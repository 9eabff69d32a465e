#include "server/openai/response_writer.hpp"

#include "server/openai/choices.hpp"
#include "server/openai/spelling.hpp"

namespace turing::server::openai {
namespace {

// Empty for a call that was cut before its text, or whose reply failed.
std::string custom_input(const std::string& arguments) {
  const Json object = Json::parse(arguments, nullptr, false);
  const auto input = object.find(ResponseTools::kCustomInput);
  return input != object.end() && input->is_string() ? input->get<std::string>() : "";
}

}  // namespace

ResponseWriter::ResponseWriter(Call& call, const Tokenizer& tokenizer, const ResponseTools& tools,
                               Json response)
    : call_(call), tokenizer_(tokenizer), tools_(tools), response_(std::move(response)) {
  response_.update({{"created_at", unix_time()},
                    {"completed_at", nullptr},
                    {"status", "in_progress"},
                    {"error", nullptr},
                    {"incomplete_details", nullptr},
                    {"output", Json::array()},
                    {"usage", nullptr}});
}

void ResponseWriter::add(const ReplyParts& parts, std::span<const Scored> scores) {
  open_response();
  if (!parts.thought.empty()) {
    if (kind_ != Kind::kReasoning) {
      open_item(Kind::kReasoning, "rs",
                {{"type", "reasoning"}, {"summary", Json::array()}, {"content", Json::array()}});
      open_part({{"type", "reasoning_text"}, {"text", ""}});
    }
    text_ += parts.thought;
    emit_about_part("reasoning_text.delta", {{"delta", parts.thought}});
  }
  if (!parts.text.empty() || !scores.empty()) {
    if (kind_ != Kind::kMessage) open_message();
    Json logprobs = Json::array();
    for (const Scored& one : scores) {
      logprobs.push_back(describe_score(tokenizer_, one.token, one.score));
      part_["logprobs"].push_back(logprobs.back());
    }
    text_ += parts.text;
    emit_about_part("output_text.delta", {{"delta", parts.text}, {"logprobs", std::move(logprobs)}});
  }
  for (const CallPiece& piece : parts.calls) {
    if (!piece.name.empty()) open_call(piece);
    text_ += piece.arguments;
    if (kind_ == Kind::kFunctionCall && !piece.arguments.empty())
      emit_about_item("function_call_arguments.delta", {{"delta", piece.arguments}});
  }
}

void ResponseWriter::finish(const Finished& end) {
  const char* status = was_cut_short(end) ? "incomplete" : "completed";
  open_response();
  if (kind_ == Kind::kNone || (kind_ == Kind::kReasoning && !was_cut_short(end))) open_message();
  close_item(status);
  response_["status"] = status;
  if (was_cut_short(end)) {
    response_["incomplete_details"]["reason"] = "max_output_tokens";
  } else {
    response_["completed_at"] = unix_time();
  }
  const Usage& usage = end.usage;
  response_["usage"] = {
      {"input_tokens", usage.prompt_tokens},
      {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
      {"output_tokens", usage.reply_tokens},
      {"output_tokens_details", {{"reasoning_tokens", usage.thought_tokens}}},
      {"total_tokens", usage.prompt_tokens + usage.reply_tokens}};
}

void ResponseWriter::fail(const Problem& problem) {
  open_response();
  close_item("incomplete");
  response_["status"] = "failed";
  response_["store"] = false;
  response_["error"] = {{"code", problem.retry_after_seconds > 0 ? "rate_limit_exceeded" : "server_error"},
                        {"message", problem.what()}};
}

void ResponseWriter::send() {
  if (!call_.is_streamed()) return call_.reply(response_);
  emit(response_["status"].get<std::string>(), {{"response", response_}});
}

// Not before the model has answered, so that a request which is shed from the queue gets an HTTP error.
void ResponseWriter::open_response() {
  if (sequence_number_ > 0) return;
  emit("created", {{"response", response_}});
  emit("in_progress", {{"response", response_}});
}

// An item's id ends as its response's does, so that a reference finds it.
void ResponseWriter::open_item(Kind kind, std::string_view id_prefix, const Json& fields) {
  close_item("completed");
  kind_ = kind;
  const std::string id = response_["id"];
  item_ = {{"id", fmt::format("{}{}", id_prefix, id.substr(id.find('_')))}, {"status", "in_progress"}};
  item_.update(fields);
  emit("output_item.added", {{"output_index", response_["output"].size()}, {"item", item_}});
}

void ResponseWriter::open_part(Json part) {
  part_ = std::move(part);
  emit_about_part("content_part.added", {{"part", part_}});
}

void ResponseWriter::open_message() {
  open_item(Kind::kMessage, "msg", {{"type", "message"}, {"role", "assistant"}, {"content", Json::array()}});
  open_part(
      {{"type", "output_text"}, {"text", ""}, {"annotations", Json::array()}, {"logprobs", Json::array()}});
}

void ResponseWriter::open_call(const CallPiece& piece) {
  const auto& [name, space, is_custom] = tools_.of_function(piece.name);
  Json fields = {{"type", is_custom ? "custom_tool_call" : "function_call"},
                 {"call_id", random_id("call_")},
                 {"name", name},
                 {is_custom ? "input" : "arguments", ""}};
  if (!space.empty()) fields["namespace"] = space;
  open_item(is_custom ? Kind::kCustomCall : Kind::kFunctionCall,
            fmt::format("{}_{}", is_custom ? "ctc" : "fc", piece.index), fields);
}

void ResponseWriter::close_part() {
  part_["text"] = text_;
  emit_about_part("content_part.done", {{"part", part_}});
  item_["content"].push_back(std::exchange(part_, nullptr));
}

void ResponseWriter::close_item(std::string_view status) {
  switch (std::exchange(kind_, Kind::kNone)) {
    case Kind::kNone: return;
    case Kind::kReasoning:
      emit_about_part("reasoning_text.done", {{"text", text_}});
      close_part();
      break;
    case Kind::kMessage:
      emit_about_part("output_text.done", {{"text", text_}, {"logprobs", part_["logprobs"]}});
      close_part();
      break;
    case Kind::kFunctionCall:
      item_["arguments"] = text_;
      emit_about_item("function_call_arguments.done", {{"name", item_["name"]}, {"arguments", text_}});
      break;
    case Kind::kCustomCall:
      item_["input"] = custom_input(text_);
      emit_about_item("custom_tool_call_input.delta", {{"delta", item_["input"]}});
      emit_about_item("custom_tool_call_input.done", {{"input", item_["input"]}});
      break;
  }
  text_.clear();
  item_["status"] = status;
  emit("output_item.done", {{"output_index", response_["output"].size()}, {"item", item_}});
  response_["output"].push_back(std::exchange(item_, nullptr));
}

void ResponseWriter::emit(std::string_view type, const Json& fields) {
  if (!call_.is_streamed()) return;
  const std::string name = fmt::format("response.{}", type);
  Json event = {{"type", name}, {"sequence_number", sequence_number_++}};
  event.update(fields);
  call_.send(event, name);
}

void ResponseWriter::emit_about_item(std::string_view type, Json fields) {
  fields.update({{"item_id", item_["id"]}, {"output_index", response_["output"].size()}});
  emit(type, fields);
}

void ResponseWriter::emit_about_part(std::string_view type, Json fields) {
  fields["content_index"] = 0;
  emit_about_item(type, std::move(fields));
}

}  // namespace turing::server::openai
