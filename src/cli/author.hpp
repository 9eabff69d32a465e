#pragma once

#include "cli/commands.hpp"
#include "fit/drafter/corpus.hpp"

namespace turing::cli {

struct OwnText {
  drafter::Corpus corpus;
  std::vector<float> final_gain;  // of the norm that read the corpus's hidden states
};

// Has the exact model write, and leaves `other_bytes` of the host's memory alone.
OwnText write_own_text(ModelFiles files, const RuntimeOptions& options, drafter::CorpusSize size,
                       int64_t other_bytes = 0);

}  // namespace turing::cli
