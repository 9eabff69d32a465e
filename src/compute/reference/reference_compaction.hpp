#pragma once

#include <memory>

#include "compute/compaction.hpp"

namespace turing {

std::unique_ptr<Compaction> make_reference_compaction();

}  // namespace turing
