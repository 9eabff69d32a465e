#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "fit/drafter/dice.hpp"

// What a model is given, so that it writes many kinds of text about many things. All of it is model-written.
namespace turing::drafter {

// A message with this mark opens a new chat, and has the model's last reply in the mark's place.
inline constexpr std::string_view kLastReply = "{reply}";

// A user's messages, in order.
std::vector<std::string> draw_messages(Dice& dice);

// The start of a document, for a model that cannot chat.
std::string draw_opening(Dice& dice);

}  // namespace turing::drafter
