#pragma once

#include <cmath>

#include "formats/settings.hpp"

// Rotary settings that several architectures state alike.
namespace turing::gguf_names {

// GGUF shares a head's pairs among four axes, and transformers among three.
inline void drop_fourth_axis(Settings& settings) {
  const std::string key = "rope_parameters.mrope_section";
  const std::vector<int64_t> shares = settings.integers(key);
  if (shares.size() != 4 || shares[3] != 0) settings.refuse(key, "but must be three numbers and a 0");
  settings.set(key, std::vector(shares.begin(), shares.end() - 1));
}

// Rounded up, because its product with the width is rounded down.
inline void set_turned_share(Settings& settings, int turned, int head_width) {
  settings.set("rope_parameters.partial_rotary_factor",
               std::nextafter(static_cast<double>(turned) / head_width, 1.0));
}

}  // namespace turing::gguf_names
