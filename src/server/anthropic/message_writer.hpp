#pragma once

#include <nlohmann/json.hpp>

#include "engine/event.hpp"
#include "server/call.hpp"

namespace turing::server::anthropic {

// One reply, block by block: as events while it grows, or whole at the end.
class MessageWriter {
 public:
  // Declares the call a stream, if it is one.
  MessageWriter(Call& call, const std::string& model, bool is_streamed, bool shows_thought);
  MessageWriter(const MessageWriter&) = delete;
  MessageWriter& operator=(const MessageWriter&) = delete;

  // Before any part. Nothing is sent yet, so that a refusal can still have its own status.
  void expect(int prompt_tokens);
  void add(const ReplyParts& parts);
  void finish(const Finished& finished);

 private:
  void start();
  void add_thought(const std::string& thought);
  void add_text(const std::string& text);
  void add_call(const CallPiece& piece);

  bool is_in(const char* type) const;
  void open_block(Json empty);
  void emit_delta(const char* type, const char* field, const std::string& value);
  void close_block();
  void emit(const char* type, const Json& fields);

  Call& call_;
  Json message_;
  bool shows_thought_;
  bool has_started_ = false;
  std::string content_;  // of the open block, which gets it when it closes
};

}  // namespace turing::server::anthropic
