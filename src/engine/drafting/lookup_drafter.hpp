#pragma once

#include <memory>

#include "engine/drafting/drafter.hpp"

namespace turing {

// Guesses that a sequence goes on as it did after earlier occurrences of its last tokens.
std::unique_ptr<Drafter> make_lookup_drafter();

}  // namespace turing
