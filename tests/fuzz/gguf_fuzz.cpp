#include "fuzz/fuzz.hpp"
#include "fuzz/run_model.hpp"

void turing::fuzz::consume(std::string_view input) {
  static const TemporaryFolder folder;
  run_model(folder.write("model.gguf", input));
}
