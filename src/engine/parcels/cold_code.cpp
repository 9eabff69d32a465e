#include "engine/parcels/cold_code.hpp"

#include <charconv>
#include <queue>
#include <utility>

#include "base/digest.hpp"
#include "base/text.hpp"
#include "engine/parcels/model_stamp.hpp"

namespace turing {
namespace {

using pairs::Codebooks;

constexpr int kColdCodeVersion = 1;
constexpr std::string_view kHexagonal = "hex", kScalar = "scalar";

void for_each_head(const LayerBasis& layer, FunctionRef<void(const HeadBasis&)> visit) {
  for (const HeadBasis& head : layer.keys) visit(head);
  for (const HeadBasis& head : layer.values) visit(head);
}

std::string digest_of(std::span<const LayerBasis> basis) {
  Digest digest;
  for (const LayerBasis& layer : basis) {
    for_each_head(layer, [&](const HeadBasis& head) { digest.add_items(head.mean).add_items(head.forward); });
  }
  return spell_digest(digest.value());
}

// Each byte gives one more bit to each pair of some band. Errors fall by less with every bit, so taking the
// best gain each time is best overall.
std::vector<int> deal_bytes(std::span<const float> importance, std::span<const float> errors, int64_t bytes) {
  std::vector<int> bits(importance.size());
  std::priority_queue<std::pair<double, int>> gains;
  const auto offer = [&](int band) {
    if (bits[band] < pairs::kMostBits)
      gains.emplace(importance[band] * (double{errors[bits[band]]} - errors[bits[band] + 1]), band);
  };
  for (int band = 0; band < std::ssize(importance); ++band) offer(band);
  for (; bytes > 0 && !gains.empty(); --bytes) {
    const int band = gains.top().second;
    gains.pop();
    ++bits[band];
    offer(band);
  }
  return bits;
}

std::pair<std::string_view, double> parse_name(std::string_view name) {
  const std::string_view family = name.substr(0, name.find('-'));
  double bits = ColdCode::kUsualBits;
  bool is_sound = family == kHexagonal || family == kScalar;
  if (family != name) {
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data() + family.size() + 1, end, bits);
    is_sound &= stop == end && error == std::errc();
  }
  if (!(is_sound && bits >= ColdCode::kFewestBits && bits <= ColdCode::kMostBits)) {
    fail("the cold code is \"{}\", but must be hex or scalar, alone or with {} to {} bits, as in hex-3.5",
         printable(name), ColdCode::kFewestBits, ColdCode::kMostBits);
  }
  return {family, bits};
}

RatedBooks read_books(const Fitted& fitted, std::string_view family) {
  const std::vector<float>& numbers = fitted.vector(fmt::format("{}/points", family), 2 * Codebooks::kPoints);
  RatedBooks books{.errors = fitted.vector(fmt::format("{}/errors", family), pairs::kMostBits + 1)};
  for (size_t i = 0; i < numbers.size(); i += 2) books.points.push_back({numbers[i], numbers[i + 1]});
  return books;
}

void store_books(Fitted& fitted, std::string_view family, const RatedBooks& books) {
  std::vector<float> numbers;
  for (const auto [x, y] : books.points) numbers.insert(numbers.end(), {x, y});
  fitted.entries[fmt::format("{}/points", family)] = std::move(numbers);
  fitted.entries[fmt::format("{}/errors", family)] = books.errors;
}

}  // namespace

ColdCode::ColdCode(std::span<const LayerBasis> basis, const RatedBooks& books, std::string_view family,
                   double bits)
    : name_(fmt::format("{}-{}", family, bits)), books_(books.points) {
  std::vector<float> importance;
  int64_t scales = 0;
  for (const LayerBasis& fitted : basis) {
    Layer& layer = layers_.emplace_back();
    for_each_head(fitted, [&](const HeadBasis& head) {
      if (head.mean.size() != head.importance.size() * pairs::kBandWidth ||
          head.mean.size() > pairs::kMostHeadWidth) {
        fail("heads are {} wide, but the cold code needs a multiple of {}, up to {}", head.mean.size(),
             pairs::kBandWidth, pairs::kMostHeadWidth);
      }
      layer.means.insert(layer.means.end(), head.mean.begin(), head.mean.end());
      layer.forward.insert(layer.forward.end(), head.forward.begin(), head.forward.end());
      layer.backward.insert(layer.backward.end(), head.backward.begin(), head.backward.end());
      importance.insert(importance.end(), head.importance.begin(), head.importance.end());
      ++layer.heads;
      ++scales;
    });
  }

  const auto bytes =
      static_cast<int64_t>(bits * static_cast<double>(importance.size()) * pairs::kBandWidth / 8);
  const std::vector<int> dealt = deal_bytes(importance, books.errors, bytes - scales);
  Digest digest;
  digest.add_items(books_.points);
  for (auto next = dealt.begin(); Layer & layer : layers_) {
    layer.row_bytes = layer.heads;
    layer.bands.resize(layer.means.size() / pairs::kBandWidth);
    for (pairs::Band& band : layer.bands) {
      band = {layer.row_bytes, *next++};
      layer.row_bytes += band.bits;
    }
    digest.add_items(layer.means).add_items(layer.backward).add_items(layer.bands);
  }
  digest_ = spell_digest(digest.value());
}

int64_t ColdCode::page_bytes() const {
  int64_t bytes = 0;
  for (const Layer& layer : layers_) bytes += int64_t{kPageTokens} * layer.row_bytes;
  return bytes;
}

const ColdCode::Layer* ColdCode::layer(int index) const {
  return index < std::ssize(layers_) && layers_[index].heads > 0 ? &layers_[index] : nullptr;
}

ColdCode read_cold_code(const Checkpoint& checkpoint, const ModelInfo& exact, std::string_view name) {
  const auto [family, bits] = parse_name(name);
  const auto reader = checkpoint.fitted().find(kColdCodeKind);
  if (reader == checkpoint.fitted().end())
    fail("the model has no codebooks for cold pages; fit them with `turing calibrate --cold`");
  const Fitted fitted = reader->second();
  if (const int version = fitted.record.integer("version", 1, INT32_MAX); version > kColdCodeVersion)
    fail("{} has version {}, but this Turing reads only up to {}; update Turing", fitted.origin, version,
         kColdCodeVersion);
  fitted.require_made_for(checkpoint);
  const std::vector<LayerBasis> basis = read_cache_basis(checkpoint, exact);
  if (fitted.record.text("basis") != digest_of(basis))
    fail("{} was fitted to another {}; fit it again with `turing calibrate --cold`", fitted.origin,
         kCacheBasisKind);
  return {basis, read_books(fitted, family), family, bits};
}

Fitted store_cold_code(std::span<const LayerBasis> basis, const RatedBooks& hexagonal,
                       const RatedBooks& scalar) {
  Fitted fitted{fmt::format("the new {}", kColdCodeKind)};
  fitted.record.set("version", int64_t{kColdCodeVersion});
  fitted.record.set("basis", digest_of(basis));
  store_books(fitted, kHexagonal, hexagonal);
  store_books(fitted, kScalar, scalar);
  return fitted;
}

}  // namespace turing
