#pragma once

#include <cstdint>
#include <optional>

#include "text/chat/content.hpp"
#include "text/reply/syntax.hpp"

namespace turing {

// What must change in earlier tool calls and results for a template to show them. By default, nothing.
struct Replay {
  enum class Remark : uint8_t { kBesideCalls, kAsReasoning, kOwnMessage };

  bool calls_as_text = false;    // in the model's syntax
  bool results_as_text = false;  // in user messages
  bool arguments_as_text = false;
  bool needs_content = false;  // beside calls, if only an empty one
  bool needs_short_ids = false;
  bool needs_result_names = false;
  bool one_call_a_message = false;
  bool user_joins_result = false;        // no user message may follow a result
  bool system_joins_user = false;        // the system message is lost after a result
  Remark remark = Remark::kBesideCalls;  // where the text of a message with calls goes
};

// By rendering short samples, so a conversation is treated alike as it grows.
Replay learn_replay(const ReplySyntax& syntax, RenderMessages render);

// Gives nothing for messages without calls and results.
std::optional<Json> replayed(const Json& messages, const Replay& replay, const CallSyntax& syntax);

}  // namespace turing
