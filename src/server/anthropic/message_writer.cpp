#include "server/anthropic/message_writer.hpp"

#include "server/anthropic/signature.hpp"

namespace turing::server::anthropic {
namespace {

const char* stop_reason(FinishReason reason, bool has_calls) {
  switch (reason) {
    case FinishReason::kStopString: return "stop_sequence";
    case FinishReason::kMaxTokens: return "max_tokens";
    case FinishReason::kContextFull: return "model_context_window_exceeded";
    default: return has_calls ? "tool_use" : "end_turn";
  }
}

// The three kinds of input add up to the prompt. Filling the cache is free, so it counts as plain input.
Json describe_usage(const Usage& usage) {
  Json described{{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
                 {"cache_creation_input_tokens", 0},
                 {"cache_read_input_tokens", usage.cached_tokens},
                 {"output_tokens", usage.reply_tokens}};
  if (usage.thought_tokens > 0)
    described["output_tokens_details"] = {{"thinking_tokens", usage.thought_tokens}};
  return described;
}

}  // namespace

MessageWriter::MessageWriter(Call& call, const std::string& model, bool is_streamed, bool shows_thought)
    : call_(call),
      message_{{"id", "msg_" + call.id()}, {"type", "message"},        {"role", "assistant"},
               {"model", model},           {"content", Json::array()}, {"stop_reason", nullptr},
               {"stop_sequence", nullptr}},
      shows_thought_(shows_thought) {
  if (!is_streamed) return;
  call.stream(Framing::kServerSentEvents, [this] {
    if (message_.contains("usage")) start();  // it is unknown while the model loads
    emit("ping", Json::object());
  });
}

void MessageWriter::expect(int prompt_tokens) {
  message_["usage"] = describe_usage({.prompt_tokens = prompt_tokens});
}

void MessageWriter::add(const ReplyParts& parts) {
  start();
  if (!parts.thought.empty()) add_thought(parts.thought);
  if (!parts.text.empty()) add_text(parts.text);
  for (const CallPiece& piece : parts.calls) add_call(piece);
}

void MessageWriter::finish(const Finished& finished) {
  start();
  close_block();
  const Json ending{{"stop_reason", stop_reason(finished.reason, is_in("tool_use"))},
                    {"stop_sequence", finished.stop.empty() ? Json() : Json(finished.stop)}};
  message_.update(ending);
  message_["usage"] = describe_usage(finished.usage);
  emit("message_delta", {{"delta", ending}, {"usage", message_["usage"]}});
  emit("message_stop", Json::object());
  if (!call_.is_streamed()) call_.reply(message_);
}

void MessageWriter::start() {
  if (!std::exchange(has_started_, true)) emit("message_start", {{"message", message_}});
}

void MessageWriter::add_thought(const std::string& thought) {
  if (!is_in("thinking")) open_block({{"type", "thinking"}, {"thinking", ""}, {"signature", ""}});
  content_ += thought;
  if (shows_thought_) emit_delta("thinking_delta", "thinking", thought);
}

void MessageWriter::add_text(const std::string& text) {
  if (!is_in("text")) open_block({{"type", "text"}, {"text", ""}});
  content_ += text;
  emit_delta("text_delta", "text", text);
}

void MessageWriter::add_call(const CallPiece& piece) {
  if (!piece.name.empty()) {
    open_block(
        {{"type", "tool_use"}, {"id", random_id("toolu_")}, {"name", piece.name}, {"input", Json::object()}});
  }
  content_ += piece.arguments;
  if (!piece.arguments.empty()) emit_delta("input_json_delta", "partial_json", piece.arguments);
}

bool MessageWriter::is_in(const char* type) const {
  const Json& blocks = message_["content"];
  return !blocks.empty() && blocks.back()["type"] == type;
}

void MessageWriter::open_block(Json empty) {
  close_block();
  Json& blocks = message_["content"];
  emit("content_block_start", {{"index", blocks.size()}, {"content_block", empty}});
  blocks.push_back(std::move(empty));
}

void MessageWriter::emit_delta(const char* type, const char* field, const std::string& value) {
  emit("content_block_delta",
       {{"index", message_["content"].size() - 1}, {"delta", {{"type", type}, {field, value}}}});
}

void MessageWriter::close_block() {
  Json& blocks = message_["content"];
  if (blocks.empty()) return;
  Json& block = blocks.back();
  const std::string content = std::exchange(content_, {});
  if (is_in("thinking")) {
    const std::string signature = sign(shows_thought_ ? "" : content);
    block.update({{"thinking", shows_thought_ ? content : ""}, {"signature", signature}});
    emit_delta("signature_delta", "signature", signature);
  } else if (is_in("text")) {
    block["text"] = content;
  } else {
    block["input"] = parse_json(content, "the model's tool call");
  }
  emit("content_block_stop", {{"index", blocks.size() - 1}});
}

void MessageWriter::emit(const char* type, const Json& fields) {
  if (!call_.is_streamed()) return;
  Json event{{"type", type}};
  event.update(fields);
  call_.send(event, type);
}

}  // namespace turing::server::anthropic
