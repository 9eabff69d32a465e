#include "fit/cold_fit.hpp"

#include <atomic>
#include <cstring>
#include <random>
#include <utility>

#include "base/half.hpp"
#include "engine/parcels/transfer.hpp"
#include "fit/codebook_fit.hpp"
#include "models/block_weights.hpp"

namespace turing {
namespace {

using pairs::Point;

constexpr size_t kMostChunks = 2;
constexpr int kStepRows = 128;  // in a step
constexpr int64_t kSamples = 1 << 20;
constexpr int64_t kFewestSamples = 1 << 14;

// Pages that return to the engine that they left need no stamp.
const ModelStamp kOwnEngine;

std::string read_and_take_out(Engine& engine, std::span<const Token> tokens, const ColdCode* code) {
  engine.submit({.prompt = {tokens.begin(), tokens.end()}, .max_tokens = 0});
  while (!engine.idle()) {
    for (const Event& event : engine.step()) {
      if (const auto* failed = event.as<Failed>()) throw Error(failed->message);
    }
  }
  return engine.cached_pages().take_out(tokens, {kOwnEngine, code});
}

// The pairs that the code would round: the head's coordinates, over its scale.
void add_pairs(std::vector<Point>& samples, const HeadBasis& head, const char* halves) {
  const size_t width = head.mean.size();
  std::vector<float> coordinates(width);
  for (size_t i = 0; i < width; ++i) {
    Half number{};
    std::memcpy(&number, halves + i * sizeof number, sizeof number);
    const float centred = to_float(number) - head.mean[i];
    if (!std::isfinite(centred)) fail("the model's keys or values are not finite on the calibration text");
    for (size_t j = 0; j < width; ++j) coordinates[j] += centred * head.forward[i * width + j];
  }
  const std::vector<pairs::Band> bands(width / pairs::kBandWidth, {.bits = 1});
  const float scale =
      pairs::scale_of(pairs::scale_code(coordinates.data(), bands.data(), static_cast<int>(bands.size())));
  for (size_t i = 0; i < width; i += 2)
    samples.push_back({coordinates[i] / scale, coordinates[i + 1] / scale});
}

// Takes each head of each coded position with that `chance`.
void add_samples(std::vector<Point>& samples, const Parcel& exact, std::span<const LayerBasis> basis,
                 double chance, std::mt19937& random) {
  for (size_t layer = 0; layer < basis.size(); ++layer) {
    const auto& [keys, values] = basis[layer];
    if (keys.empty()) continue;
    const size_t head_bytes = keys[0].mean.size() * sizeof(Half), heads = 2 * keys.size();
    const std::string_view rows = exact.sections[layer];
    for (size_t index = ColdCode::kExactFirst * heads; index < rows.size() / head_bytes; ++index) {
      if (static_cast<double>(random()) > chance * std::mt19937::max()) continue;
      const auto& side = index % heads < keys.size() ? keys : values;
      add_pairs(samples, side[index % keys.size()], rows.data() + index * head_bytes);
    }
  }
}

}  // namespace

std::string cold_obstacle(const Checkpoint& checkpoint) {
  const std::string why = cache_obstacle(checkpoint);
  return why.empty() ? cold_code_obstacle(describe_model(checkpoint)) : why;
}

Fitted fit_cold_code(const Checkpoint& checkpoint, const Tokenizer& tokenizer, std::span<const Chunk> chunks,
                     std::unique_ptr<Backend> cpu, std::string name) {
  if (const std::string why = cold_obstacle(checkpoint); !why.empty()) throw Error(why);
  const std::vector<LayerBasis> basis = read_cache_basis(checkpoint, describe_model(checkpoint));
  chunks = chunks.first(std::min(chunks.size(), kMostChunks));
  int64_t token_pairs = 0, tokens = 0;
  for (const LayerBasis& layer : basis) {
    for (const HeadBasis& head : layer.keys) token_pairs += std::ssize(head.mean);
  }
  for (const Chunk& chunk : chunks) tokens += std::max<int64_t>(std::ssize(chunk) - ColdCode::kExactFirst, 0);
  if (tokens * token_pairs < kFewestSamples) {
    fail(
        "the calibration text is too short for the cold code: it gives {} pairs of coordinates, and {} are "
        "needed",
        tokens * token_pairs, kFewestSamples);
  }

  const std::unique_ptr<Model> model = load_model(checkpoint, *cpu);
  const int context = static_cast<int>(std::ranges::max(chunks, {}, &Chunk::size).size());
  Engine engine(*model, *cpu, tokenizer, {kStepRows, 1, 1, context}, pages_for(context));
  std::vector<Point> samples;
  std::mt19937 random(1);  // NOLINT: the same text must give the same fit
  for (const Chunk& chunk : chunks) {
    add_samples(samples, open_parcel(read_and_take_out(engine, chunk, nullptr)), basis,
                static_cast<double>(kSamples) / static_cast<double>(tokens * token_pairs), random);
  }
  std::ranges::shuffle(samples, random);

  Fitted fitted = store_cold_code(basis, fit_hexagonal_books(samples), fit_scalar_books(samples));
  fitted.sign(checkpoint, std::move(name), embedding_of(model->info()).tensor);
  return fitted;
}

Request through_parcel(Engine& engine, Request request, const ColdCode* code) {
  engine.validate(request);
  const int count = request.first_scored - 1;
  if (count == 0) return request;
  // In a scope that was used before, the pages of the last trial would answer.
  static std::atomic<int64_t> trials;
  request.cache_scope = fmt::format("trial {}", trials++);
  request.use_cache = true;
  request.takes_cold_pages = true;
  const std::string bytes = read_and_take_out(engine, std::span(request.prompt).first(count), code);
  Parcel parcel = open_parcel(bytes);
  parcel.owner.clear();
  if (engine.cached_pages().put_in(parcel, {kOwnEngine, code, request.cache_scope, true}) != count)
    fail("the cache did not keep the {} tokens that were to go through a parcel", count);
  return request;
}

}  // namespace turing
