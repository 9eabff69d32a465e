#pragma once

#include <nlohmann/json.hpp>

#include "engine/event.hpp"
#include "server/call.hpp"

namespace turing::server::anthropic {

// One reply, block by block: as events while it grows, or whole at the end.
class MessageWriter {
 public:
  // Declares the call a stream, if it is one.
  MessageWriter(Call& call, const std::string& model, bool is_streamed);
  MessageWriter(const MessageWriter&) = delete;
  MessageWriter& operator=(const MessageWriter&) = delete;

  // Before any text. Nothing is sent yet, so that a refusal can still have its own status.
  void expect(int prompt_tokens);
  void add_text(const std::string& text);
  void finish(const Finished& finished);

 private:
  void start();
  // Makes the last block one of this kind, and returns it.
  Json& enter_block(const Json& empty);
  void close_block();
  void emit(const char* type, const Json& fields);

  Call& call_;
  Json message_;
  bool has_started_ = false;
};

}  // namespace turing::server::anthropic
