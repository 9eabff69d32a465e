#pragma once

#include "compute/host_experts.hpp"

namespace turing {

std::unique_ptr<HostExperts> make_host_experts(int threads);

}  // namespace turing
