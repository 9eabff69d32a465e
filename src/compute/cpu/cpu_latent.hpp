#pragma once

#include "compute/cpu/weight_memory.hpp"
#include "compute/cpu/workers.hpp"
#include "compute/latent.hpp"

namespace turing::cpu {

std::unique_ptr<Latent> make_cpu_latent(Workers& workers, WeightMemory& weights);

}  // namespace turing::cpu
