#include "server/anthropic/message_writer.hpp"

namespace turing::server::anthropic {
namespace {

const char* stop_reason(FinishReason reason) {
  switch (reason) {
    case FinishReason::kStopString: return "stop_sequence";
    case FinishReason::kMaxTokens: return "max_tokens";
    case FinishReason::kContextFull: return "model_context_window_exceeded";
    default: return "end_turn";
  }
}

// The three kinds of input add up to the prompt. Filling the cache is free, so it counts as plain input.
Json describe(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.reply_tokens}};
}

}  // namespace

MessageWriter::MessageWriter(Call& call, const std::string& model, bool is_streamed)
    : call_(call), message_{{"id", "msg_" + call.id()}, {"type", "message"},        {"role", "assistant"},
                            {"model", model},           {"content", Json::array()}, {"stop_reason", nullptr},
                            {"stop_sequence", nullptr}} {
  if (!is_streamed) return;
  call.stream(Framing::kServerSentEvents, [this] {
    if (message_.contains("usage")) start();  // it is unknown while the model loads
    emit("ping", Json::object());
  });
}

void MessageWriter::expect(int prompt_tokens) {
  message_["usage"] = describe({.prompt_tokens = prompt_tokens});
}

void MessageWriter::add_text(const std::string& text) {
  start();
  if (text.empty()) return;
  enter_block({{"type", "text"}, {"text", ""}})["text"].get_ref<std::string&>() += text;
  emit("content_block_delta",
       {{"index", message_["content"].size() - 1}, {"delta", {{"type", "text_delta"}, {"text", text}}}});
}

void MessageWriter::finish(const Finished& finished) {
  start();
  close_block();
  const Json ending{{"stop_reason", stop_reason(finished.reason)},
                    {"stop_sequence", finished.stop.empty() ? Json() : Json(finished.stop)}};
  message_.update(ending);
  message_["usage"] = describe(finished.usage);
  emit("message_delta", {{"delta", ending}, {"usage", message_["usage"]}});
  emit("message_stop", Json::object());
  if (!call_.is_streamed()) call_.reply(message_);
}

void MessageWriter::start() {
  if (!std::exchange(has_started_, true)) emit("message_start", {{"message", message_}});
}

Json& MessageWriter::enter_block(const Json& empty) {
  Json& blocks = message_["content"];
  if (blocks.empty() || blocks.back()["type"] != empty["type"]) {
    close_block();
    emit("content_block_start", {{"index", blocks.size()}, {"content_block", empty}});
    blocks.push_back(empty);
  }
  return blocks.back();
}

void MessageWriter::close_block() {
  const Json& blocks = message_["content"];
  if (!blocks.empty()) emit("content_block_stop", {{"index", blocks.size() - 1}});
}

void MessageWriter::emit(const char* type, const Json& fields) {
  if (!call_.is_streamed()) return;
  Json event{{"type", type}};
  event.update(fields);
  call_.send(event, type);
}

}  // namespace turing::server::anthropic
