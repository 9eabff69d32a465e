#pragma once

#include <nlohmann/json.hpp>

#include "server/call.hpp"
#include "server/openai/response_tools.hpp"

namespace turing::server::openai {

// Builds a response from a reply's events, and reports each change to a call that is streamed.
class ResponseWriter {
 public:
  // `response` holds the settings that the request had.
  ResponseWriter(Call& call, const Tokenizer& tokenizer, const ResponseTools& tools, Json response);

  // `scores` are those of the text.
  void add(const ReplyParts& parts, std::span<const Scored> scores);
  void finish(const Finished& end);
  void fail(const Problem& problem);

  Json& response() { return response_; }
  // After `finish` or `fail`: the stream's last event, or the whole answer.
  void send();

 private:
  enum class Kind : uint8_t { kNone, kReasoning, kMessage, kFunctionCall, kCustomCall };

  void open_response();
  void open_item(Kind kind, std::string_view id_prefix, const Json& fields);
  void open_part(Json part);
  void open_message();
  void open_call(const CallPiece& piece);
  void close_part();
  void close_item(std::string_view status);
  void emit(std::string_view type, const Json& fields);
  void emit_about_item(std::string_view type, Json fields);
  void emit_about_part(std::string_view type, Json fields);

  Call& call_;
  const Tokenizer& tokenizer_;
  const ResponseTools& tools_;
  Json response_;
  int sequence_number_ = 0;

  // Of the item that is open.
  Kind kind_ = Kind::kNone;
  Json item_;
  Json part_;
  std::string text_;  // its part's, or its arguments
};

}  // namespace turing::server::openai
