#pragma once

#include <vector>

#include "engine/drafting/draft_tree.hpp"
#include "engine/load.hpp"
#include "engine/mask_workers.hpp"

namespace turing {

// The guesses that a step checks for one request. Both arrays go by node.
struct Draft {
  DraftTree tree;                       // depth first, and the likeliest child first
  std::vector<DrafterKind> sources{1};  // the surest drafter of each token
  std::vector<Mask> masks{1};           // of the token after each
};

}  // namespace turing
