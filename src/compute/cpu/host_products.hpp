#pragma once

#include "compute/host_products.hpp"

namespace turing {

std::unique_ptr<HostProducts> make_host_products(int threads);

}  // namespace turing
