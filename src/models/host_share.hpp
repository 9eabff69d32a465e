#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "models/model.hpp"

// The weights that stay in the host's memory when a device cannot hold them all.
namespace turing {

// The empty share leaves everything to the device.
struct HostShare {
  int layers = 0;
  std::set<std::string> tensors;
  int64_t bytes = 0;
  int64_t step_bytes = 0;  // of those, what every decoding step reads
};

// What may stay. The head, an image encoder, routed experts and their routers never do.
class MovableMatrices {
 public:
  // It borrows `info`.
  explicit MovableMatrices(const ModelInfo& info);

  int layers() const { return static_cast<int>(by_layer_.size()); }
  // Null when it is the head too.
  const MatrixUse* table() const { return table_; }
  // Those of that many layers. They are spread evenly, so that a prompt fetches each while the device works
  // on the one before.
  std::vector<const MatrixUse*> of_layers(int count) const;
  // Those layers and the table.
  HostShare share(int layers) const;

 private:
  const MatrixUse* table_ = nullptr;
  std::vector<std::vector<const MatrixUse*>> by_layer_;
};

// As `load_model`.
std::unique_ptr<Model> load_split_model(const Checkpoint& checkpoint, Backend& backend,
                                        const HostShare& share);

}  // namespace turing
