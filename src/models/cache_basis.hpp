#pragma once

#include <string>
#include <vector>

#include "formats/fitted.hpp"
#include "models/model.hpp"

// What is fitted for a coded cache, and how a .tgate holds it.
namespace turing {

inline constexpr char kCacheBasisKind[] = "kv-basis";

// Of one key head's keys, or of its values. Its components have a variance of about 1, and come in bands of
// 16, the most important first.
struct HeadBasis {
  std::vector<float> mean;      // [width]
  std::vector<float> forward;   // [width, width]: y = (x - mean) * forward
  std::vector<float> backward;  // its inverse
  // [bands] the harm of a unit of squared error in a component, on one scale for the whole model.
  std::vector<float> importance;
};

// Both are by key head, and empty for a layer whose cache stays as it is.
struct LayerBasis {
  std::vector<HeadBasis> keys;
  std::vector<HeadBasis> values;
};

// A setting gives each band its bits: [layers that have a basis, heads, keys and values, bands].
using CacheBits = std::vector<uint8_t>;

// Why the model can have neither a coded cache nor an attention budget; usually empty.
std::string cache_obstacle(const Checkpoint& checkpoint);

// Fails for none, a later version, or another model's.
Fitted read_cache_fit(const Checkpoint& checkpoint, const ModelInfo& info);
std::vector<LayerBasis> basis_of(const Fitted& fitted);
inline std::vector<LayerBasis> read_cache_basis(const Checkpoint& checkpoint, const ModelInfo& info) {
  return basis_of(read_cache_fit(checkpoint, info));
}
std::vector<std::string> cache_settings(const Fitted& fitted);
// Fails, naming those that there are, for an unknown setting.
CacheBits cache_bits(const Fitted& fitted, const std::string& setting);

// Signed, and without settings.
Fitted store_cache_basis(const std::vector<LayerBasis>& basis, const Checkpoint& checkpoint,
                         const ModelInfo& info, std::string model_name);
void store_cache_bits(Fitted& fitted, const std::string& setting, const CacheBits& bits);

}  // namespace turing
