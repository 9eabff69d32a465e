#pragma once

#include <memory>

#include "compute/transcoding.hpp"

namespace turing {

// It tries every point for every pair, and moves one bit at a time.
std::unique_ptr<Transcoding> make_reference_transcoding();

}  // namespace turing
