#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "models/vision/patches.hpp"

namespace turing {
namespace {

// So few rows already keep a product from waiting for its weights.
constexpr int kLeastPieceRows = 48;

// Works in passes over all of a tile's patches, and cuts a pass into pieces of whole tokens. A layer takes
// two, because no patch can attend until all have their keys.
class TowerEncoder final : public ImageEncoder {
 public:
  TowerEncoder(const VisionTower& tower, Backend& backend, int most_tokens)
      : tower_(tower), backend_(backend), head_width_(tower.width / tower.heads) {
    passes_.push_back({Kind::kEmbed, 0});
    for (int layer = 0; layer < std::ssize(tower.layers); ++layer) {
      passes_.insert(passes_.end(), {{Kind::kStore, layer}, {Kind::kAttend, layer}});
      for (int plane = 0; plane < std::ssize(tower.projectors); ++plane) {
        if (tower.projectors[plane].after_layers == layer + 1) passes_.push_back({Kind::kProject, plane});
      }
    }
    const int most_patches = most_tokens * tower.group();
    pages_.resize(divide_up(most_patches, kPageTokens));
    std::iota(pages_.begin(), pages_.end(), 0);
    cache_ = backend.allocate_pages({tower.heads, head_width_, static_cast<int>(pages_.size())});
    residual_ = backend.allocate(static_cast<size_t>(most_patches) * tower.width);
    const int widest =
        std::max({tower.patch_values(), tower.width, tower.layers.front().mlp.up.matrix->rows});
    const int long_rows = tower.long_piece_rows(most_tokens);
    piece_rows_ = backend.reserve_long_products(long_rows, widest) ? long_rows : kPieceRows;
    scratch_floats_ = static_cast<size_t>(piece_rows_) *
                      (Scratch::footprint(tower.patch_values()) + 3 * Scratch::footprint(tower.width) +
                       Mlp(tower.layers.front().mlp).scratch_width() + Scratch::footprint(token_width()));
    scratch_ = backend.allocate(scratch_floats_);
  }

  void begin(const Bitmap& tile) override {
    patches_.emplace(tower_, tile);
    invariant(patches_->count() <= std::ssize(pages_) * kPageTokens, "a tile is within what was reserved");
    places_.clear();
    coordinates_.clear();
    for (int patch = 0; patch < patches_->count(); ++patch) {
      const auto [row, column] = patches_->place_of(patch);
      places_.push_back(row * (tile.width / tower_.patch) + column);
      coordinates_.insert(coordinates_.end(), {0, row, column});
    }
    pass_ = 0;
    first_ = 0;
    tokens_.assign(tower_.projectors.size() * plane_floats(), 0);
  }

  int64_t advance(int64_t multiplications) override {
    int64_t made = 0;
    do {
      const Pass pass = passes_[pass_];
      const int64_t each = patch_multiplications(pass);
      const int64_t affordable =
          std::clamp<int64_t>((multiplications - made) / each, kLeastPieceRows, most_rows(pass));
      const int tokens = std::max<int>(affordable / tower_.group(), 1);
      const int count = std::min(tokens * tower_.group(), patches_->count() - first_);
      run(pass, {residual_->data() + static_cast<size_t>(first_) * tower_.width, count, tower_.width});
      made += count * each;
      first_ = (first_ + count) % patches_->count();
      if (first_ == 0) ++pass_;
    } while (!done() && made < multiplications);
    return made;
  }

  bool done() const override { return pass_ == passes_.size(); }
  std::vector<float> take() override { return std::move(tokens_); }

 private:
  enum class Kind : uint8_t { kEmbed, kStore, kAttend, kProject };

  struct Pass {
    Kind kind;
    int index;  // of the layer or the projector
  };

  // A projector's rows are far wider than a layer's, so it takes no more tokens than a step may have.
  int most_rows(Pass pass) const {
    return pass.kind == Kind::kProject ? std::min(piece_rows_, kPieceRows * tower_.group()) : piece_rows_;
  }

  int token_width() const { return tower_.projectors.front().linears.back().matrix->rows; }
  size_t plane_floats() const {
    return static_cast<size_t>(patches_->count() / tower_.group()) * token_width();
  }

  int64_t patch_multiplications(Pass pass) const {
    const int64_t square = int64_t{tower_.width} * tower_.width;
    if (pass.kind == Kind::kEmbed) return tower_.stem.matrix->size();
    if (pass.kind == Kind::kStore) return 2 * square;
    if (pass.kind == Kind::kAttend) {
      return 2 * square + int64_t{2} * patches_->count() * tower_.width +
             Mlp(tower_.layers[pass.index].mlp).row_weights();
    }
    int64_t weights = 0;
    for (const Linear& linear : tower_.projectors[pass.index].linears) weights += linear.matrix->size();
    return divide_up(weights, tower_.group());
  }

  // `x` is the piece's residual rows.
  void run(Pass pass, Rows x) {
    const Scratch scratch(scratch_->data(), scratch_floats_);
    switch (pass.kind) {
      case Kind::kEmbed: return embed(x, scratch);
      case Kind::kStore: return store(tower_.layers[pass.index], x, scratch);
      case Kind::kAttend: return attend(tower_.layers[pass.index], x, scratch);
      case Kind::kProject: return project(pass.index, x, scratch);
    }
  }

  void embed(Rows x, Scratch scratch) {
    const auto fill = [&](Rows rows, auto write) {
      host_.resize(rows.size());
      (*patches_.*write)(first_, {host_.data(), rows.count, rows.width});
      backend_.upload(rows.data, host_);
    };
    const Rows pixels = scratch.take(x.count, tower_.patch_values());
    fill(pixels, &Patches::write_pixels);
    const Rows table{const_cast<float*>(tower_.fixed_positions), patches_->count(), x.width};
    if (table.data == nullptr) fill(x, &Patches::write_positions);
    step(x.count, 1, [&](const Batch& batch) {
      if (table.data != nullptr) backend_.gather(x, table, batch.tokens);
      backend_.multiply(x, pixels, tower_.stem, Write::kAdd);
    });
  }

  void store(const VisionTower::Layer& layer, Rows x, Scratch scratch) {
    const NormedRows input{x, layer.norm, scratch.take(x.count, x.width)};
    const Rows keys = scratch.take(x.count, x.width), values = scratch.take(x.count, x.width);
    const Projection both[] = {{layer.key, keys}, {layer.value, values}};
    step(x.count, 1, [&](const Batch& batch) {
      backend_.project(input, both);
      if (tower_.rotary) backend_.rotate(keys, head_width_, *tower_.rotary, batch);
      backend_.store(*cache_, keys, values, batch);
    });
  }

  void attend(const VisionTower::Layer& layer, Rows x, Scratch scratch) {
    const NormedRows input{x, layer.norm, scratch.take(x.count, x.width)};
    const Rows queries = scratch.take(x.count, x.width), attended = scratch.take(x.count, x.width);
    const Projection query[] = {{layer.query, queries}};
    step(x.count, 1, [&](const Batch& batch) {
      backend_.project(input, query);
      if (tower_.rotary) backend_.rotate(queries, head_width_, *tower_.rotary, batch);
      backend_.attend({attended, queries, *cache_, 1 / std::sqrt(static_cast<float>(head_width_))}, batch);
      backend_.multiply(x, attended, layer.output, Write::kAdd);
      Mlp(layer.mlp).add_to(x, x, backend_, batch, scratch);
    });
  }

  void project(int plane, Rows x, Scratch scratch) {
    const VisionTower::Projector& projector = tower_.projectors[plane];
    const int tokens = x.count / tower_.group();
    Rows rows = x;
    const auto next = [&](int count, int width) { return std::exchange(rows, scratch.take(count, width)); };
    const auto normalize = [&](const std::optional<Norm>& norm) {
      if (!norm) return;
      const Rows input = next(rows.count, rows.width);
      backend_.normalize(rows, input, *norm);
    };
    step(x.count, tokens, [&](const Batch& batch) {
      normalize(projector.patch_norm);
      if (projector.averages) {
        const Rows patches = next(tokens, x.width);
        backend_.average(rows, patches, batch);
      } else {
        rows = {rows.data, tokens, tower_.group() * x.width};
      }
      normalize(projector.token_norm);
      for (const Linear& linear : projector.linears) {
        const Rows input = next(tokens, linear.matrix->rows);
        backend_.multiply(rows, input, linear, Write::kReplace);
        if (&linear != &projector.linears.back()) backend_.activate(rows, Activation::kGelu, nullptr);
      }
    });
    const size_t offset = plane * plane_floats() + static_cast<size_t>(first_ / tower_.group()) * rows.width;
    backend_.download(std::span(tokens_).subspan(offset, rows.size()), rows.data);
  }

  // The piece as a batch of equal sequences, whose every row sees the whole tile.
  void step(int count, int sequences, FunctionRef<void(const Batch&)> forward) {
    const auto coordinates = std::span(coordinates_).subspan(size_t{kAxes} * first_, size_t{kAxes} * count);
    positions_.resize(count);
    std::iota(positions_.begin(), positions_.end(), first_);
    horizons_.assign(count, patches_->count() - 1);
    sequences_.clear();
    for (int row = 0; row < count; row += count / sequences)
      sequences_.push_back({row, count / sequences, 0});
    backend_.step({.tokens = std::span(places_).subspan(first_, count),
                   .positions = positions_,
                   .slots = positions_,
                   .sequences = sequences_,
                   .pages = pages_,
                   .horizons = horizons_,
                   .coordinates = tower_.rotary ? coordinates : std::span<int32_t>(),
                   .is_routine = false},
                  forward);
  }

  const VisionTower& tower_;
  Backend& backend_;
  int head_width_;
  std::vector<Pass> passes_;
  std::vector<int32_t> pages_;
  std::unique_ptr<KvPages> cache_;  // of one layer at a time
  std::unique_ptr<Buffer> residual_;
  int piece_rows_;
  size_t scratch_floats_;
  std::unique_ptr<Buffer> scratch_;

  std::optional<Patches> patches_;
  std::vector<int32_t> places_;       // [patches] in the tile, row by row
  std::vector<int32_t> coordinates_;  // [patches, kAxes]
  size_t pass_ = 0;
  int first_ = 0;  // the patch with which the next piece starts
  std::vector<float> tokens_;

  std::vector<float> host_;
  std::vector<int32_t> positions_;
  std::vector<int32_t> horizons_;
  std::vector<SequenceRows> sequences_;
};

}  // namespace

std::unique_ptr<ImageEncoder> make_image_encoder(const VisionTower& tower, Backend& backend,
                                                 int most_tokens) {
  return std::make_unique<TowerEncoder>(tower, backend, most_tokens);
}

}  // namespace turing
