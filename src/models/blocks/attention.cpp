#include "models/blocks/attention.hpp"

#include "base/half.hpp"

namespace turing {
namespace {

template <class T>
const T* or_null(const std::optional<T>& part) {
  return part ? &*part : nullptr;
}

}  // namespace

void Attention::add_to(Rows x, Backend& backend, const Batch& batch, Scratch scratch) {
  const NormedRows input{x, parts_.norm, scratch.take(x.count, x.width)};
  const Rows queries = scratch.take(x.count, query_width());
  const Rows keys = scratch.take(x.count, key_width());
  const Rows values = scratch.take(x.count, key_width());
  const Rows attended = scratch.take(x.count, query_width());

  const Projection projections[] = {{parts_.query, queries}, {parts_.key, keys}, {parts_.value, values}};
  project(backend, input, parts_.norm_place, projections);
  backend.place({queries, keys, values, *cache_, or_null(parts_.query_norm), or_null(parts_.key_norm),
                 or_null(parts_.rotary)},
                batch);
  backend.attend({attended, queries, *cache_, parts_.scale, parts_.window, parts_.causal}, batch);
  backend.multiply(x, attended, parts_.output, Write::kAdd);
}

int Attention::scratch_width() const {
  return Scratch::footprint(parts_.query.matrix->columns) + 2 * Scratch::footprint(query_width()) +
         2 * Scratch::footprint(key_width());
}

int64_t Attention::row_weights() const {
  return 2 * (parts_.query.matrix->size() + parts_.key.matrix->size());
}

int64_t Attention::page_bytes() const { return int64_t{2} * kPageTokens * key_width() * sizeof(Half); }

void Attention::allocate_state(Backend& backend, int pages) {
  cache_ = backend.allocate_pages({key_width() / parts_.head_width, parts_.head_width, pages});
}

std::vector<int> read_windows(const Settings& settings, int layers, int first_sliding) {
  constexpr int kDefaultWindow = 4096;
  const int window = settings.is_null("sliding_window")
                         ? 0
                         : settings.integer("sliding_window", 1, INT32_MAX, kDefaultWindow);
  const std::vector<std::string> types = settings.texts("layer_types");
  if (!types.empty() && std::ssize(types) != layers)
    settings.refuse("layer_types", fmt::format("but not one of {} items", layers));

  std::vector<int> windows;
  for (int layer = 0; layer < layers; ++layer) {
    const bool slides = types.empty() ? layer >= first_sliding : types[layer] == "sliding_attention";
    if (!types.empty() && !slides && types[layer] != "full_attention")
      settings.refuse("layer_types", "but may hold only full_attention and sliding_attention");
    windows.push_back(slides ? window : 0);
  }
  return windows;
}

}  // namespace turing
