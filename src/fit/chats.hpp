#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "fit/referee.hpp"

namespace turing {

// What a user says in one exchange, turn by turn.
using Messages = std::vector<std::string>;

struct ChatPlan {
  int chats;
  int context;       // which each is to fill
  int reply_tokens;  // the most in one reply
  // Asks for the next reply. `turns` are the user's and the model's by turns.
  std::function<Request(std::span<const std::string> turns)> prompt;
};

// Deals `exchanges` out to chats in a fixed shuffle, and has the engine answer greedily until each chat is
// full or has none left. Only the replies count in the samples.
std::vector<Sample> hold_chats(Engine& engine, std::vector<Messages> exchanges, const ChatPlan& plan,
                               FunctionRef<void(double share_done)> on_progress);

}  // namespace turing
