#pragma once

#include <memory>

#include "compute/cpu/workers.hpp"
#include "compute/transcoding.hpp"

namespace turing::cpu {

std::unique_ptr<Transcoding> make_cpu_transcoding(Workers& workers);

}  // namespace turing::cpu
