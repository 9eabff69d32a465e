#pragma once

#include <string>
#include <string_view>

// A thinking block's signature proves nothing here. It carries a thought that the block does not show, so
// that the next turn's prompt has it again, and the server keeps no state.
namespace turing::server::anthropic {

// Never empty, since clients drop a block without one.
std::string sign(std::string_view hidden_thought);

// Empty for a signature from elsewhere.
std::string hidden_thought_of(std::string_view signature);

}  // namespace turing::server::anthropic
