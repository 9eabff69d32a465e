#pragma once

#include <memory>

#include "compute/compaction.hpp"
#include "compute/cpu/attention.hpp"

namespace turing::cpu {

std::unique_ptr<Compaction> make_cpu_compaction(Workers& workers, Attention& attention);

}  // namespace turing::cpu
