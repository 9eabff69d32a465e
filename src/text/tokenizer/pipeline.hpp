#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/bpe.hpp"
#include "text/tokenizer/normalizer.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"
#include "text/tokenizer/spelling.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "text/tokenizer/unigram.hpp"
#include "text/tokenizer/vocabulary.hpp"
#include "text/tokenizer/word_piece.hpp"

namespace turing::tokenizer {

// A tokenizer as a loader describes it, whichever format it came from.
struct Recipe {
  Vocabulary vocabulary;
  std::variant<Bpe::Rules, WordPiece::Rules, Unigram::Rules> rules;
  std::vector<AddedToken> added_tokens;  // ids below kMaxTokens, and may lie past the vocabulary
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Framing framing;
  std::optional<PairFraming> pair_framing;
  std::optional<InfillTokens> infill;  // where the file names them
  Decoder decoder;
};

// Gives `assets` its tokenizer, and the tokens that prompts are built from.
void add_tokenizer(TextAssets& assets, Recipe recipe);

}  // namespace turing::tokenizer
