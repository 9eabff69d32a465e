#include "server/ollama/reply_writer.hpp"

#include "server/ollama/parameters.hpp"
#include "server/timestamp.hpp"

namespace turing::server::ollama {

ReplyWriter::ReplyWriter(Call& call, Shape shape, bool is_streamed)
    : call_(call), shape_(shape), model_(read_model_name(call.body())) {
  // Clients parse every line, so the heartbeat is a piece without text.
  if (is_streamed) call.stream(Framing::kJsonLines, [this] { call_.send(next_line(false)); });
}

void ReplyWriter::add(const std::string& text, Json logprob) {
  if (text.empty() && logprob.is_null()) return;
  text_ += text;
  if (!logprob.is_null()) logprobs_.push_back(std::move(logprob));
  if (call_.is_streamed()) call_.send(next_line(false));
}

void ReplyWriter::finish(std::string_view reason, const Json& summary) {
  Json line = next_line(true);
  line["done_reason"] = reason;
  line.update(summary);
  call_.is_streamed() ? call_.send(line) : call_.reply(line);
}

Json ReplyWriter::next_line(bool done) {
  Json line{{"model", model_}, {"created_at", timestamp()}};
  if (shape_ == Shape::kMessage) {
    line["message"] = {{"role", "assistant"}, {"content", std::exchange(text_, {})}};
  } else {
    line["response"] = std::exchange(text_, {});
  }
  if (!logprobs_.is_null()) line["logprobs"] = std::exchange(logprobs_, nullptr);
  line["done"] = done;
  return line;
}

}  // namespace turing::server::ollama
