// Compiled once for each instruction set, under the name TURING_KERNELS.
#include "stem/kernels/gather.hpp"
#include "stem/kernels/layer_norm.hpp"
#include "stem/kernels/product.hpp"

namespace turing::stem {
namespace {

template <class Value>
void embed_as(const Strip& strip) {
  const Stem& stem = strip.stem;
  const int features = stem.ranks[0] + stem.ranks[1] + stem.ranks[2];
  gather<Value>(strip);

  for (int plane = 0, first = 0; plane < kPlanes; first += stem.ranks[plane++]) {
    multiply<Value>(strip, {.layer = stem.depthwise,
                            .inputs = stem.kernel * stem.kernel,
                            .layer_outputs = features,
                            .first_output = first,
                            .outputs = stem.ranks[plane],
                            .input = strip.patches[plane],
                            .output = strip.features});
  }
  constexpr bool kBytes = sizeof(Value) == 1;
  for (int row = 0; kBytes && row < strip.count; ++row) {
    strip.feature_steps[row] = put_scaled(
        reinterpret_cast<Code*>(strip.feature_codes.data + row * strip.feature_codes.stride),
        reinterpret_cast<const float*>(strip.features.data + row * strip.features.stride), features);
  }

  multiply<Value>(strip,
                  {.layer = stem.pointwise,
                   .inputs = features,
                   .layer_outputs = stem.width,
                   .first_output = 0,
                   .outputs = stem.width,
                   .bias = stem.bias,
                   .input = kBytes ? strip.feature_codes : strip.features,
                   .steps = kBytes ? strip.feature_steps : nullptr,
                   .output = {reinterpret_cast<std::byte*>(strip.tokens), stem.width * sizeof(float)}});

  if (stem.norm_weight != nullptr) layer_norm(strip);
}

void embed_strip(const Strip& strip) {
  (strip.stem.depthwise.scales != nullptr ? embed_as<Code> : embed_as<float>)(strip);
}

}  // namespace

extern const Kernels TURING_KERNELS{.name = kName, .embed_strip = embed_strip};

}  // namespace turing::stem
