#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "engine/request.hpp"
#include "formats/checkpoint.hpp"
#include "hub/hub.hpp"
#include "models/model.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing {

// A model that has been found and checked, but whose weights have not been read.
struct ModelFiles {
  std::filesystem::path path;
  std::unique_ptr<Checkpoint> checkpoint;
  ModelInfo info;
  TextAssets text;
  Request defaults;  // the makers' sampling settings and every end token; no prompt
};

// `name` is a path or a hub id. With a `quant` such as "Q4_K_M", matrices are quantised as they load.
ModelFiles open_model(std::string_view name, std::string_view quant = "",
                      const hub::OnProgress& on_progress = {});

// As `open_model`, but fails, saying what the model is for, unless it writes text.
ModelFiles open_generator(std::string_view name, std::string_view quant, const hub::OnProgress& on_progress);

}  // namespace turing
