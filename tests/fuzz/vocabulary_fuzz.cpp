// Parts: a text to encode, and a GGUF file that holds a vocabulary.
#include "formats/gguf.hpp"
#include "fuzz/fuzz.hpp"
#include "fuzz/use_tokenizer.hpp"

void turing::fuzz::consume(std::string_view input) {
  static const TemporaryFolder folder;
  const std::string_view text = take_part(input);
  use_tokenizer(load_text_assets(read_gguf(folder.write("vocabulary.gguf", input)).metadata), text);
}
