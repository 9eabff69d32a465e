#pragma once

#include <nlohmann/json.hpp>

#include "server/call.hpp"
#include "text/reply/parts.hpp"

namespace turing::server::ollama {

// The reply of /api/generate or /api/chat, which differ only in where the text goes: a line for each piece
// and one to end with, or all in one object.
class ReplyWriter {
 public:
  enum class Shape : uint8_t { kResponse, kMessage };

  // Declares the call a stream, if it is one.
  ReplyWriter(Call& call, Shape shape, bool is_streamed);
  ReplyWriter(const ReplyWriter&) = delete;
  ReplyWriter& operator=(const ReplyWriter&) = delete;

  // `logprob` is null, or the token's entry.
  void add(const ReplyParts& parts, Json logprob);
  void finish(std::string_view reason, const Json& summary = Json::object());

 private:
  // A call is sent whole, so it waits for the next one or for the end.
  void complete_call();
  void send_news();
  // Takes what has been added since the last.
  Json next_line(bool done);

  Call& call_;
  Shape shape_;
  std::string model_;
  std::optional<CallPiece> growing_call_;
  std::string thought_;
  std::string text_;
  Json calls_;
  Json logprobs_;
};

}  // namespace turing::server::ollama
