#include "server/openai/response_writer.hpp"

#include "server/openai/choices.hpp"
#include "server/openai/spelling.hpp"

namespace turing::server::openai {

ResponseWriter::ResponseWriter(Call& call, const Tokenizer& tokenizer, Json response)
    : call_(call), tokenizer_(tokenizer), response_(std::move(response)) {
  response_.update({{"created_at", unix_time()},
                    {"completed_at", nullptr},
                    {"status", "in_progress"},
                    {"error", nullptr},
                    {"incomplete_details", nullptr},
                    {"output", Json::array()},
                    {"usage", nullptr}});
}

void ResponseWriter::add(const Sampled& sampled, const TokenScore* score) {
  open_message();
  Json logprobs = Json::array();
  if (score != nullptr) {
    logprobs.push_back(describe_score(tokenizer_, sampled.token, *score));
    part_["logprobs"].push_back(logprobs.back());
  }
  part_["text"].get_ref<std::string&>() += sampled.parts.text;
  if (sampled.parts.text.empty() && logprobs.empty()) return;
  emit_about_text("output_text.delta", {{"delta", sampled.parts.text}, {"logprobs", std::move(logprobs)}});
}

void ResponseWriter::finish(const Finished& end) {
  const char* status = was_cut_short(end) ? "incomplete" : "completed";
  open_message();
  close_message(status);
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
      {"output_tokens_details", {{"reasoning_tokens", 0}}},
      {"total_tokens", usage.prompt_tokens + usage.reply_tokens}};
}

void ResponseWriter::fail(const Problem& problem) {
  open_response();
  if (!message_.is_null()) close_message("incomplete");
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

void ResponseWriter::open_message() {
  if (!message_.is_null()) return;
  open_response();
  const std::string id = response_["id"];
  message_ = {{"id", "msg" + id.substr(id.find('_'))},
              {"type", "message"},
              {"status", "in_progress"},
              {"role", "assistant"},
              {"content", Json::array()}};
  emit("output_item.added", {{"output_index", response_["output"].size()}, {"item", message_}});
  part_ = {
      {"type", "output_text"}, {"text", ""}, {"annotations", Json::array()}, {"logprobs", Json::array()}};
  emit_about_text("content_part.added", {{"part", part_}});
}

void ResponseWriter::close_message(std::string_view status) {
  emit_about_text("output_text.done", {{"text", part_["text"]}, {"logprobs", part_["logprobs"]}});
  emit_about_text("content_part.done", {{"part", part_}});
  message_["status"] = status;
  message_["content"].push_back(std::exchange(part_, nullptr));
  emit("output_item.done", {{"output_index", response_["output"].size()}, {"item", message_}});
  response_["output"].push_back(std::exchange(message_, nullptr));
}

void ResponseWriter::emit(std::string_view type, const Json& fields) {
  if (!call_.is_streamed()) return;
  const std::string name = fmt::format("response.{}", type);
  Json event = {{"type", name}, {"sequence_number", sequence_number_++}};
  event.update(fields);
  call_.send(event, name);
}

void ResponseWriter::emit_about_text(std::string_view type, Json fields) {
  fields.update(
      {{"item_id", message_["id"]}, {"output_index", response_["output"].size()}, {"content_index", 0}});
  emit(type, fields);
}

}  // namespace turing::server::openai
