#pragma once

#include <nlohmann/json.hpp>

#include "server/call.hpp"

namespace turing::server::openai {

// Builds a response from a reply's events, and reports each change to a call that is streamed.
class ResponseWriter {
 public:
  // `response` holds the settings that the request had.
  ResponseWriter(Call& call, const Tokenizer& tokenizer, Json response);

  // `score` may be null.
  void add(const Sampled& sampled, const TokenScore* score);
  void finish(const Finished& end);
  void fail(const Problem& problem);

  Json& response() { return response_; }
  // After `finish` or `fail`: the stream's last event, or the whole answer.
  void send();

 private:
  void open_response();
  void open_message();
  void close_message(std::string_view status);
  void emit(std::string_view type, const Json& fields);
  void emit_about_text(std::string_view type, Json fields);

  Call& call_;
  const Tokenizer& tokenizer_;
  Json response_;
  Json message_;  // null until it is opened
  Json part_;     // its text, until it is closed
  int sequence_number_ = 0;
};

}  // namespace turing::server::openai
