#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "base/read_ahead.hpp"
#include "engine/request.hpp"
#include "formats/checkpoint.hpp"
#include "hub/hub.hpp"
#include "models/model.hpp"
#include "runtime/preset.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing {

// A model that has been found and checked, but whose weights have not been read.
struct ModelFiles {
  std::filesystem::path path;  // of the weights
  std::unique_ptr<Checkpoint> checkpoint;
  ModelInfo info;
  TextAssets text;
  Request defaults;                       // the makers' sampling settings and every end token; no prompt
  std::unique_ptr<ReadAhead> read_ahead;  // null until the model is about to load
  Preset preset;
  NamedFiles modelfile;  // what the preset and some of the defaults come from; usually empty
};

// `name` is a path, a hub id or a name in Ollama's store. With a `quant` such as "Q4_K_M", matrices are
// quantised as they load. `projector` is as for `hub::open`.
ModelFiles open_model(std::string_view name, std::string_view quant = "",
                      const hub::OnProgress& on_progress = {}, std::string_view projector = "");

// As `open_model`, for a model that is to load at once: the disk starts on its weights while its vocabulary
// is built. Fails, saying what the model is for, unless it writes text.
ModelFiles open_generator(std::string_view name, std::string_view quant, const hub::OnProgress& on_progress,
                          std::string_view projector = "");

}  // namespace turing
