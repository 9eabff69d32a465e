// Parts: a model, and perhaps its mmproj.
#include "fuzz/fuzz.hpp"
#include "fuzz/run_model.hpp"

void turing::fuzz::consume(std::string_view input) {
  static const TemporaryFolder folder;
  const auto model = folder.write("model.gguf", take_part(input));
  run_model(model, input.empty() ? "" : folder.write("mmproj.gguf", input));
}
