#pragma once

#include <optional>
#include <vector>

#include "models/blocks/mixture.hpp"

namespace turing {

// Every decoder_sparse_step-th layer has experts, unless mlp_only_layers lists it.
std::vector<std::optional<MixtureSpec>> read_qwen_mixtures(const Settings& settings, int layers,
                                                           bool renormalises);

}  // namespace turing
