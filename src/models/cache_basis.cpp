#include "models/cache_basis.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"
#include "compute/page_codes.hpp"
#include "models/block_weights.hpp"
#include "models/geometry.hpp"

namespace turing {
namespace {

constexpr int kBasisVersion = 1;
constexpr std::string_view kBitsPrefix = "bits/";

// What the record says of the entries.
struct Layout {
  explicit Layout(const Settings& record)
      : layers(record.integer("layers", 1, kMaxLayers)),
        coded(record.integers("coded_layers")),
        heads(record.integer("heads", 1, kMaxHeads)),
        width(record.integer("head_width", codes::kBandWidth, kMaxHeadWidth)) {
    if (coded.empty() || coded.front() < 0 || coded.back() >= layers ||
        std::ranges::adjacent_find(coded, std::greater_equal()) != coded.end())
      record.refuse("coded_layers", "but they ascend, from 0 to below the layers");
    if (width % codes::kBandWidth != 0) record.refuse("head_width", "which is not whole bands");
  }

  int layers;
  std::vector<int64_t> coded;
  int heads;
  int width;
};

struct Field {
  const char* name;
  std::vector<float> HeadBasis::*member;
  int (*size)(int width);
};

constexpr Field kFields[] = {
    {"mean", &HeadBasis::mean, [](int width) { return width; }},
    {"forward", &HeadBasis::forward, [](int width) { return width * width; }},
    {"backward", &HeadBasis::backward, [](int width) { return width * width; }},
    {"importance", &HeadBasis::importance, [](int width) { return width / codes::kBandWidth; }}};
constexpr std::pair<const char*, std::vector<HeadBasis> LayerBasis::*> kSides[] = {
    {"keys", &LayerBasis::keys}, {"values", &LayerBasis::values}};

std::string entry_name(int64_t layer, const char* side, const Field& field) {
  return fmt::format("{}/{}/{}", layer, side, field.name);
}

}  // namespace

Fitted read_cache_fit(const Checkpoint& checkpoint, const ModelInfo& info) {
  const auto reader = checkpoint.fitted().find(kCacheBasisKind);
  if (reader == checkpoint.fitted().end())
    fail(
        "the model has no fitted basis for its cache; make one with turing calibrate MODEL -o X.tgate --kv "
        "latent");
  Fitted fitted = reader->second();
  if (const int version = fitted.record.integer("version", 1, INT32_MAX); version > kBasisVersion)
    fail("{} has version {}, but this Turing reads only up to {}; update Turing", fitted.origin, version,
         kBasisVersion);
  fitted.require_made_for(checkpoint);
  if (const Layout layout(fitted.record);
      layout.layers != info.layers || layout.heads != info.key_heads || layout.width != info.head_width) {
    fail("{} was made for {}, not for this model: its layers or heads differ", fitted.origin,
         printable(fitted.record.text("model")));
  }
  return fitted;
}

std::vector<LayerBasis> basis_of(const Fitted& fitted) {
  const Layout layout(fitted.record);
  std::vector<LayerBasis> basis(layout.layers);
  for (const int64_t layer : layout.coded) {
    for (const auto& [side, member] : kSides) {
      std::vector<HeadBasis>& heads = basis[layer].*member;
      heads.resize(layout.heads);
      for (const Field& field : kFields) {
        const int size = field.size(layout.width);
        auto next = fitted.vector(entry_name(layer, side, field), layout.heads * size).begin();
        for (HeadBasis& head : heads) (head.*field.member).assign(next, next + size), next += size;
      }
    }
  }
  return basis;
}

std::vector<std::string> cache_settings(const Fitted& fitted) {
  std::vector<std::string> names;
  for (const auto& [name, entry] : fitted.entries) {
    if (name.starts_with(kBitsPrefix)) names.push_back(name.substr(kBitsPrefix.size()));
  }
  return names;
}

CacheBits cache_bits(const Fitted& fitted, const std::string& setting) {
  const std::string name = std::string(kBitsPrefix) + setting;
  if (!fitted.entries.contains(name)) {
    fail("the cache has no setting {}; there are f16, q8, {}", printable(setting),
         printable(fmt::to_string(fmt::join(cache_settings(fitted), ", "))));
  }
  const Layout layout(fitted.record);
  const std::string& stored =
      fitted.bytes(name, std::ssize(layout.coded) * layout.heads * 2 * (layout.width / codes::kBandWidth));
  const CacheBits bits(stored.begin(), stored.end());
  if (!std::ranges::all_of(bits, [](int own) { return std::ranges::count(codes::kBits, own) > 0; }))
    fail("{} is damaged: its {} has a number of bits that no band can have", fitted.origin, printable(name));
  return bits;
}

Fitted store_cache_basis(const std::vector<LayerBasis>& basis, const Checkpoint& checkpoint,
                         const ModelInfo& info, std::string model_name) {
  Fitted fitted{.origin = fmt::format("the new {}", kCacheBasisKind)};
  fitted.sign(checkpoint, std::move(model_name), embedding_of(info).tensor);
  std::vector<int64_t> coded;
  for (int64_t layer = 0; layer < std::ssize(basis); ++layer) {
    if (basis[layer].keys.empty()) continue;
    coded.push_back(layer);
    for (const auto& [side, member] : kSides) {
      for (const Field& field : kFields) {
        std::vector<float> all;
        for (const HeadBasis& head : basis[layer].*member)
          std::ranges::copy(head.*field.member, std::back_inserter(all));
        fitted.entries[entry_name(layer, side, field)] = std::move(all);
      }
    }
  }
  for (const auto& [key, value] : {std::pair{"version", kBasisVersion},
                                   {"layers", info.layers},
                                   {"heads", info.key_heads},
                                   {"head_width", info.head_width}})
    fitted.record.set(key, int64_t{value});
  fitted.record.set("coded_layers", std::move(coded));
  return fitted;
}

void store_cache_bits(Fitted& fitted, const std::string& setting, const CacheBits& bits) {
  fitted.entries[std::string(kBitsPrefix) + setting] = std::string(bits.begin(), bits.end());
}

}  // namespace turing
