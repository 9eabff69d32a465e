#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compute/codebooks.hpp"
#include "formats/fitted.hpp"
#include "models/cache_basis.hpp"

namespace turing {

inline constexpr char kColdCodeKind[] = "cold-code";

// Codebooks of one family, for coordinates whose mean square is 1.
struct RatedBooks {
  std::vector<pairs::Point> points;  // as for `Codebooks`
  std::vector<float> errors;         // by bits: the mean squared error of a coordinate
};

// The lossy code of a model's keys and values, in the host's memory. Engines and threads may share it.
class ColdCode {
 public:
  static constexpr double kFewestBits = 2, kUsualBits = 4, kMostBits = 6;
  // A prefix's first and last tokens draw the most attention, and stay exact.
  static constexpr int kExactFirst = 4, kExactLast = 32;

  // What a `PairCode` points to. The heads of the keys come first, and then those of the values.
  struct Layer {
    std::vector<float> means;
    std::vector<float> forward;
    std::vector<float> backward;
    std::vector<pairs::Band> bands;
    int heads = 0;
    int row_bytes = 0;
  };

  // Deals out `bits` for each number, scales included, to the bands where they prevent the most harm.
  ColdCode(std::span<const LayerBasis> basis, const RatedBooks& books, std::string_view family, double bits);

  const std::string& name() const { return name_; }
  // Of all that decoding depends on.
  const std::string& digest() const { return digest_; }
  // Of the layers that it codes.
  int64_t page_bytes() const;
  const pairs::Codebooks& books() const { return books_; }
  // Null for a layer that has no basis, and so stays exact.
  const Layer* layer(int index) const;

 private:
  std::string name_;
  std::string digest_;
  pairs::Codebooks books_;
  std::vector<Layer> layers_;
};

// The name is `hex` or its rival `scalar`, alone or with the bits: `hex-3.5`. Fails unless the checkpoint has
// codebooks that were fitted to this model and to the basis that it has now.
ColdCode read_cold_code(const Checkpoint& checkpoint, const ModelInfo& exact, std::string_view name = "hex");

// What that reads. It is not yet signed.
Fitted store_cold_code(std::span<const LayerBasis> basis, const RatedBooks& hexagonal,
                       const RatedBooks& scalar);

}  // namespace turing
