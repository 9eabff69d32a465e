#include "server/ollama/reply_writer.hpp"

#include "server/ollama/parameters.hpp"
#include "server/timestamp.hpp"

namespace turing::server::ollama {

ReplyWriter::ReplyWriter(Call& call, Shape shape, bool is_streamed)
    : call_(call), shape_(shape), model_(read_model_name(call.body())) {
  // Clients parse every line, so the heartbeat is a piece without text.
  if (is_streamed) call.stream(Framing::kJsonLines, [this] { call_.send(next_line(false)); });
}

void ReplyWriter::add(const ReplyParts& parts, Json logprob) {
  thought_ += parts.thought;
  text_ += parts.text;
  for (const CallPiece& piece : parts.calls) {
    if (growing_call_ && growing_call_->index == piece.index) {
      growing_call_->arguments += piece.arguments;
    } else {
      complete_call();
      growing_call_ = piece;
    }
  }
  if (!logprob.is_null()) logprobs_.push_back(std::move(logprob));
  send_news();
}

void ReplyWriter::finish(std::string_view reason, const Json& summary) {
  complete_call();
  send_news();
  Json line = next_line(true);
  line["done_reason"] = reason;
  line.update(summary);
  call_.is_streamed() ? call_.send(line) : call_.reply(line);
}

void ReplyWriter::complete_call() {
  if (!growing_call_) return;
  const auto& [index, name, arguments] = *growing_call_;
  Json function{
      {"index", index}, {"name", name}, {"arguments", parse_json(arguments, "the model's tool call")}};
  calls_.push_back({{"id", random_id("call_")}, {"function", std::move(function)}});
  growing_call_.reset();
}

void ReplyWriter::send_news() {
  const bool has_news = !thought_.empty() || !text_.empty() || !calls_.is_null() || !logprobs_.is_null();
  if (has_news && call_.is_streamed()) call_.send(next_line(false));
}

Json ReplyWriter::next_line(bool done) {
  Json line{{"model", model_}, {"created_at", timestamp()}};
  const bool is_message = shape_ == Shape::kMessage;
  if (is_message) line["message"] = {{"role", "assistant"}};
  Json& said = is_message ? line["message"] : line;
  said[is_message ? "content" : "response"] = std::exchange(text_, {});
  if (!thought_.empty()) said["thinking"] = std::exchange(thought_, {});
  if (!calls_.is_null()) said["tool_calls"] = std::exchange(calls_, nullptr);
  if (!logprobs_.is_null()) line["logprobs"] = std::exchange(logprobs_, nullptr);
  line["done"] = done;
  return line;
}

}  // namespace turing::server::ollama
