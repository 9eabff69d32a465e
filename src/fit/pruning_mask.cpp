#include "fit/pruning_mask.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.hpp"
#include "fit/plain_reader.hpp"
#include "fit/pruning_fit.hpp"
#include "fit/tapped_backend.hpp"
#include "formats/columns.hpp"
#include "formats/decode.hpp"

namespace turing {
namespace {

using Channels = std::vector<int>;

// A tile is a whole number of every layer's blocks.
int count_kept(const Checkpoint& checkpoint, std::span<const FeedForward> branches, double share) {
  check_mask(share);
  int tile = kSliceInputs;
  for (const FeedForward& branch : branches) {
    tile = std::max({tile, info(branch.down.type).block_size,
                     info(checkpoint.tensors().at(branch.down.tensor).type()).block_size});
  }
  const int channels = branches.front().down.columns;
  const int kept = channels - tile * static_cast<int>(std::lround(share * channels / tile));
  if (kept == channels || kept <= 0)
    fail("a mask of {} would leave {} of this model's {} channels, which go in tiles of {}", share, kept,
         channels, tile);
  return kept;
}

// In their old order. `squares` sums each channel's squared values.
Channels strongest(std::vector<double> squares, const MatrixSource& down, int count) {
  std::ranges::transform(squares, column_squares(down), squares.begin(), std::multiplies());
  if (!std::isfinite(std::accumulate(squares.begin(), squares.end(), 0.0)))
    fail("the model gives numbers that are not finite on the calibration text");
  Channels channels(squares.size());
  std::iota(channels.begin(), channels.end(), 0);
  std::ranges::stable_sort(channels, std::greater(), [&](int channel) { return squares[channel]; });
  channels.resize(count);
  std::ranges::sort(channels);
  return channels;
}

// Of a matrix or a vector, whose bytes do not change.
void keep_rows(Tensor& tensor, const Channels& rows) {
  Tensor kept{.stored = tensor.stored, .importance = tensor.importance, .offset = tensor.offset};
  kept.stored.shape = tensor.shape();
  kept.stored.shape[0] = std::ssize(rows);
  kept.gather = [tensor, rows] {
    const MatrixSource all = tensor.matrix();
    return MatrixSource{all.type, static_cast<int>(rows.size()), all.columns,
                        [all, rows](int first, int count, std::byte* out) {
                          for (int i = 0; i < count; ++i)
                            all.read(rows[first + i], 1, out + i * all.row_bytes());
                        }};
  };
  tensor = std::move(kept);
}

// The stored type, or a near one where that cannot be written.
ElementType writable(ElementType type) {
  using enum ElementType;
  if (type == kMXFP4 || type == kU4_G32 || type == kU4_G128) return kQ4_1;
  return type == kU8_G32 || type == kF8_G64 ? kQ8_0 : type;
}

// Blocks run along the columns, so quantised numbers are rounded again.
void keep_columns(Tensor& tensor, const Channels& columns) {
  Tensor kept{.stored = tensor.stored};
  kept.stored.shape = {tensor.shape()[0], std::ssize(columns)};
  kept.stored.type = writable(tensor.type());
  if (!tensor.importance.empty()) {
    for (const int column : columns) kept.importance.push_back(tensor.importance[column]);
  }
  kept.gather = [tensor, columns, importance = kept.importance] {
    const MatrixSource all = tensor.matrix();
    const auto read = [all, columns](int first, int count, std::byte* out) {
      std::vector<std::byte> stored(all.row_bytes());
      std::vector<float> values(all.columns);
      auto* floats = reinterpret_cast<float*>(out);
      for (int row = first; row < first + count; ++row) {
        all.read(row, 1, stored.data());
        decode(all.type, stored.data(), values);
        for (const int column : columns) *floats++ = values[column];
      }
    };
    return convert({ElementType::kF32, all.rows, static_cast<int>(columns.size()), read}, writable(all.type),
                   printable(tensor.stored.name), importance);
  };
  tensor = std::move(kept);
}

void mask_branch(Tensors& tensors, const FeedForward& branch, Channels channels) {
  keep_columns(tensors.at(branch.down.tensor), channels);
  const auto mask_rows = [&](const std::string& weight) {
    keep_rows(tensors.at(weight), channels);
    const auto bias = tensors.find(weight.substr(0, weight.rfind('.')) + ".bias");
    if (bias != tensors.end()) keep_rows(bias->second, channels);
  };
  if (branch.gate.tensor != branch.up.tensor) {
    mask_rows(branch.gate.tensor);
  } else {
    for (const int channel : Channels(channels)) channels.push_back(branch.gate.rows + channel);
  }
  mask_rows(branch.up.tensor);
}

}  // namespace

void check_mask(double share) {
  if (!(share > 0 && share <= kMostSparsity))
    fail("the mask is {}, but must be above 0 and at most {}", share, kMostSparsity);
}

Checkpoint mask_channels(const Checkpoint& checkpoint, std::span<const Chunk> chunks,
                         std::unique_ptr<Backend> cpu, double share, FunctionRef<void(int)> on_chunk) {
  const ModelInfo described = describe_model(checkpoint);
  const int kept = count_kept(checkpoint, feed_forwards_of(described), share);
  if (chunks.empty()) fail("there is no text to choose channels on");

  std::map<const Matrix*, std::vector<double>> squares;
  TappedBackend backend(std::move(cpu), [&](const Matrix& matrix, Rows input) {
    const auto sums = squares.find(&matrix);
    for (int row = 0; sums != squares.end() && row < input.count; ++row) {
      for (int i = 0; i < input.width; ++i) sums->second[i] += double{input.row(row)[i]} * input.row(row)[i];
    }
  });
  const std::unique_ptr<Model> model = load_model(checkpoint, backend);
  const std::vector<FeedForward> branches = feed_forwards_of(model->info());
  for (const FeedForward& branch : branches) squares[branch.down.matrix].resize(branch.down.columns);
  PlainReader reader(*model, static_cast<int>(std::ranges::max(chunks, {}, &Chunk::size).size()));
  for (int done = 0; const Chunk& chunk : chunks) {
    reader.read(chunk);
    on_chunk(++done);
  }

  CheckpointContents contents{.format = "masked",
                              .settings = checkpoint.settings(),
                              .tensors = checkpoint.tensors(),
                              .generation = checkpoint.generation_settings(),
                              .text_files = checkpoint.text_files(),
                              .image_obstacle = checkpoint.image_obstacle()};
  if (const Metadata* metadata = checkpoint.gguf_metadata()) contents.gguf_metadata = *metadata;
  contents.settings.set("intermediate_size", int64_t{kept});
  for (const FeedForward& branch : branches) {
    mask_branch(contents.tensors, branch,
                strongest(squares[branch.down.matrix], sources_of(branch, checkpoint).down, kept));
  }
  return {std::move(contents), checkpoint.quant_mix()};
}

}  // namespace turing
