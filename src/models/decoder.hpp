#pragma once

#include <memory>
#include <vector>

#include "models/blocks/block.hpp"
#include "models/geometry.hpp"
#include "models/weights.hpp"

namespace turing {

// What a family builds: an embedding, residual blocks in order, a norm and a head.
struct Decoder {
  Geometry geometry;
  Weights::Vocabulary vocabulary;
  const Matrix* positions = nullptr;  // learned, and added to the embedding; or null
  std::vector<std::unique_ptr<Block>> blocks;
  Norm final_norm;

  // The blocks up to the last that looks across tokens. After it, only rows whose logits are wanted matter.
  std::span<const std::unique_ptr<Block>> blocks_for_every_row() const;

  template <class Kind>
  void add(const typename Kind::Parts& parts) {
    blocks.push_back(std::make_unique<Kind>(parts));
  }
};

// The one layer loop, which every family runs under.
std::unique_ptr<Model> make_decoder_model(Decoder decoder, WeightStore weights, ModelInfo info,
                                          Backend& backend);

}  // namespace turing
