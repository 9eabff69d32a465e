#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compute/batch.hpp"
#include "compute/expert_usage.hpp"
#include "compute/operands.hpp"
#include "compute/routing.hpp"
#include "formats/matrix_source.hpp"

namespace turing {

// activation(sharpness * gate) / sharpness * (up + up_offset). With a `limit`, the gate is first kept below
// it, and `up` within it on both sides.
struct Gating {
  Activation activation = Activation::kSilu;
  float limit = 0;
  float sharpness = 1;
  float up_offset = 0;
};

// An expert is down(gating(gate(x), up(x))).
struct ExpertSources {
  MatrixSource gate;
  MatrixSource up;
  MatrixSource down;
};

struct ExpertParts {
  Norm norm;
  Linear router;  // has a row for each expert
  Routing routing;
  Gating gating;
  int hidden;
  // Called from any thread, for as long as the layer lives. Types and shapes are alike for all experts.
  std::function<ExpertSources(int expert)> sources;
  const float* gate_bias = nullptr;  // each [experts, the matrix's rows] or null
  const float* up_bias = nullptr;
  const float* down_bias = nullptr;
};

// A router and its experts, wherever their back end keeps them.
class ExpertLayer {
 public:
  explicit ExpertLayer(ExpertParts parts) : parts(std::move(parts)) {}
  virtual ~ExpertLayer() = default;

  int experts() const { return parts.router.matrix->rows; }
  int width() const { return parts.router.matrix->columns; }

  const ExpertParts parts;
};

struct ExpertCacheOptions {
  int64_t bytes;           // the most that its slots will ever take
  bool prefetches = true;  // runs each router early, and fetches what it will probably choose
  bool uses_host = true;   // a GPU may have the CPU compute a miss, which changes the result's low bits
  int64_t lent_bytes = 0;  // how much of `bytes` is pages, which it has only while they are lent
};

// A row of a step whose expert could not be read. What the step computed for its sequence is wrong.
struct ExpertFailure {
  int row;
  std::string message;
};

// A back end's operations for mixtures of experts.
class Experts {
 public:
  virtual ~Experts() = default;

  // Before any loading: experts will pass through a cache of slots instead of all being resident.
  virtual void use_cache(const ExpertCacheOptions& options) = 0;
  // Layers are loaded in the order in which they run.
  virtual std::unique_ptr<ExpertLayer> load(ExpertParts parts) = 0;

  // sum += the weighted outputs of the experts that norm(x) chooses, in ascending order. `sum` may be `x`,
  // which has the batch's rows or its outputs. With a cache, this is the one operation that may wait.
  virtual void mix(Rows sum, Rows x, const ExpertLayer& layer, const Batch& batch) = 0;
  // gates = gating(gates, ups) * sigmoid(row_logits), the last being [rows] or null. `ups` holds anything
  // afterwards.
  virtual void gate(Rows gates, Rows ups, const Gating& gating, const float* row_logits) = 0;

  // These three are called between steps, and the first only with a cache. No result depends on its size.
  virtual void resize_cache(int64_t bytes) = 0;
  virtual std::vector<ExpertFailure> take_failures() = 0;
  virtual ExpertUsage usage() const = 0;
};

}  // namespace turing
