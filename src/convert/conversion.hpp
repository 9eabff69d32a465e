#pragma once

#include <filesystem>

#include "base/function_ref.hpp"
#include "formats/fitted.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing {

// A model on its way into a file. Each matrix is written as the checkpoint would load it: in the type that
// its mix chooses, and rounded by its tensor's importance.
struct Conversion {
  std::filesystem::path source;
  const Checkpoint& checkpoint;
  const TextAssets& text;
  const NamedFiles& modelfile;  // which only a .tgate keeps
  int threads;
  FunctionRef<void(double share_done)> on_progress;  // called on the writer's own thread
  std::string name;                                  // the model's, for people
  const FittedKinds* fitted = nullptr;               // which only a .tgate keeps
};

}  // namespace turing
