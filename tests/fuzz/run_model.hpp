#pragma once

#include "compute/reference/reference_backend.hpp"
#include "formats/checkpoint.hpp"
#include "models/logits.hpp"

namespace turing::fuzz {

// Whatever opens and loads must also run.
inline std::unique_ptr<Checkpoint> run_model(const std::filesystem::path& path) {
  auto checkpoint = open_checkpoint(path);
  checkpoint->describe();
  const auto backend = make_reference_backend();
  run_prompts(*load_model(*checkpoint, *backend), *backend, {{0, 0}}, 2);
  return checkpoint;
}

}  // namespace turing::fuzz
