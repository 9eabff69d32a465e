// Parts: a text to encode, then the files below.
#include "fuzz/fuzz.hpp"
#include "fuzz/use_tokenizer.hpp"

void turing::fuzz::consume(std::string_view input) {
  const TemporaryFolder folder;
  const std::string_view text = take_part(input);
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"}) {
    if (const auto content = take_part(input); !content.empty()) folder.write(name, content);
  }
  use_tokenizer(load_text_assets(folder.path()), text);
}
