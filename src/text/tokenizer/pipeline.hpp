#pragma once

#include <memory>
#include <vector>

#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/bpe.hpp"
#include "text/tokenizer/normalizer.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"
#include "text/tokenizer/spelling.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace turing::tokenizer {

// The tokens that go around a raw prompt.
struct Framing {
  std::vector<Token> before;
  std::vector<Token> after;
};

// A tokenizer as a loader describes it, whichever format it came from.
struct Recipe {
  Vocabulary vocabulary;
  std::vector<Merge> merges;
  Bpe::Options options;
  std::vector<AddedToken> added_tokens;  // ids below kMaxTokens, and may lie past the vocabulary
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Framing framing;
  Decoder decoder;
};

std::unique_ptr<const Tokenizer> make_tokenizer(Recipe recipe);

}  // namespace turing::tokenizer
