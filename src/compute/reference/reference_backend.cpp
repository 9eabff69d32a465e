#include "compute/reference/reference_backend.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "base/error.hpp"
#include "base/half.hpp"
#include "base/platform.hpp"
#include "compute/host_backend.hpp"
#include "compute/reference/reference_adaptation.hpp"
#include "compute/reference/reference_compaction.hpp"
#include "compute/reference/reference_experts.hpp"
#include "compute/reference/reference_latent.hpp"
#include "compute/reference/reference_math.hpp"
#include "compute/reference/reference_pages.hpp"
#include "compute/reference/reference_pruning.hpp"
#include "compute/reference/reference_recurrence.hpp"
#include "compute/reference/reference_transcoding.hpp"
#include "formats/decode.hpp"

namespace turing {
namespace {

struct FloatMatrix : Matrix {
  using Matrix::Matrix;
  std::vector<float> values;

  const float* row(size_t index) const { return &values[index * columns]; }
};

double dot(const float* a, const float* b, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  return sum;
}

void put(float& target, double value, Write write) { target = write == Write::kAdd ? target + value : value; }

double apply(Activation activation, double x) {
  if (activation == Activation::kSilu) return x / (1 + std::exp(-x));
  if (activation == Activation::kSigmoid) return 1 / (1 + std::exp(-x));
  if (activation == Activation::kTanh) return std::tanh(x);
  if (activation == Activation::kRelu) return std::max(x, 0.0);
  if (activation == Activation::kGelu) return x / 2 * std::erfc(-x / std::numbers::sqrt2);
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

float as_cached(float value) { return to_float(to_half(std::clamp(value, -kMaxHalf, kMaxHalf))); }

void attend_head(const AttendArgs& args, const Batch& batch, int row, int head, const int32_t* pages) {
  const auto& cache = static_cast<const FloatPages&>(args.cache);
  const int key_head = head / (args.queries.width / cache.shape.head_width / cache.shape.heads);
  const int first = args.window > 0 ? std::max(0, batch.positions[row] + 1 - args.window) : 0;
  std::vector<SeenToken> tokens;
  for (int at = first; at <= batch.last_seen()[row]; ++at) {
    const size_t offset = cache.offset_of(pages, at, key_head);
    tokens.push_back({cache.keys.data() + offset, cache.values.data() + offset});
  }
  attend_to(tokens, args, row, head);
}

class ReferenceBackend final : public HostBackend {
 public:
  std::string describe() const override { return "scalar reference"; }
  Ceilings measure_ceilings() override { fail("the reference back end is not for timing"); }
  void reserve(const StepLimits&) override {}
  Compaction& compaction() override { return *compaction_; }
  Transcoding& transcoding() override { return *transcoding_; }

  Experts& experts() override { return *experts_; }
  Latent& latent() override { return *latent_; }
  Pruning& pruning() override { return *pruning_; }
  Recurrence& recurrence() override { return *recurrence_; }
  Adaptation* adaptation() override { return &adaptation_; }

  void step(const Batch& batch, FunctionRef<void(const Batch&)> forward) override {
    adaptation_.step(batch, forward);
  }

  std::unique_ptr<Matrix> load(const MatrixSource& source) override {
    std::vector<std::byte> stored(source.bytes());
    source.read(0, source.rows, stored.data());
    auto matrix = std::make_unique<FloatMatrix>(source.type, source.rows, source.columns);
    matrix->values.resize(static_cast<size_t>(source.rows) * source.columns);
    decode(source.type, stored.data(), matrix->values);
    return matrix;
  }

  std::unique_ptr<KvPages> allocate_pages(KvShape shape) override {
    return std::make_unique<FloatPages>(shape);
  }

  void copy_page(KvPages& cache, int from, int to) override {
    auto& pages = static_cast<FloatPages&>(cache);
    const size_t size = kPageTokens * pages.slot_width;
    for (float* data : {pages.keys.data(), pages.values.data()})
      std::copy_n(data + from * size, size, data + to * size);
  }

  void graft(KvPages& cache, std::span<const Graft> grafts) override {
    auto& pages = static_cast<FloatPages&>(cache);
    const size_t width = pages.slot_width;
    for (const auto [from, to, count] : grafts) {
      for (float* data : {pages.keys.data(), pages.values.data()})
        std::copy_n(data + from * width, count * width, data + to * width);
    }
  }

  void average(Rows output, Rows input, const Batch& batch) override {
    for (int index = 0; index < output.count; ++index) {
      const SequenceRows& sequence = batch.sequences[index];
      for (int i = 0; i < output.width; ++i) {
        double sum = 0;
        for (int row = 0; row < sequence.row_count; ++row) sum += input.row(sequence.first_row + row)[i];
        output.row(index)[i] = sum / sequence.row_count;
      }
    }
  }

  void embed(Rows output, const Matrix& table, std::span<const int32_t> indices, Write write) override {
    for (int row = 0; row < output.count; ++row) {
      const float* values = static_cast<const FloatMatrix&>(table).row(indices[row]);
      for (int i = 0; i < output.width; ++i) put(output.row(row)[i], values[i], write);
    }
    adaptation_.add_to_lookup(output, table, indices);
  }

  void normalize(Rows output, Rows input, const Norm& norm) override {
    for (int row = 0; row < input.count; ++row) {
      const float* x = input.row(row);
      const double mean = norm.centred ? std::accumulate(x, x + input.width, 0.0) / input.width : 0;
      double squares = 0;
      for (int i = 0; i < input.width; ++i) squares += (x[i] - mean) * (x[i] - mean);
      const double deviation = std::sqrt(squares / input.width + norm.epsilon);
      for (int i = 0; i < input.width; ++i) {
        output.row(row)[i] = (x[i] - mean) / deviation * norm.weight[i] + (norm.bias ? norm.bias[i] : 0);
      }
    }
  }

  void multiply(Rows output, Rows input, const Linear& linear, Write write) override {
    const auto& matrix = static_cast<const FloatMatrix&>(*linear.matrix);
    for (int row = 0; row < input.count; ++row) {
      for (int i = 0; i < matrix.rows; ++i) {
        const double bias = linear.bias ? linear.bias[i] : 0;
        put(output.row(row)[i], dot(input.row(row), matrix.row(i), matrix.columns) + bias, write);
      }
    }
    adaptation_.add_to_product(output, input, matrix);
  }

  void activate(Rows rows, Activation activation, const float* factors) override {
    for (size_t i = 0; i < rows.size(); ++i) {
      rows.data[i] = apply(activation, rows.data[i]) * (factors ? factors[i] : 1);
    }
  }

  void scale(Rows output, Rows input, Scaling scaling, Write write) override {
    for (size_t i = 0; i < input.size(); ++i)
      put(output.data[i], scale_and_cap(scaling, input.data[i]), write);
  }

  void rotate(Rows rows, int head_width, const Rotary& rotary, const Batch& batch) override {
    for (int row = 0; row < rows.count; ++row) {
      for (float* head = rows.row(row); head < rows.row(row + 1); head += head_width) {
        for (int i = 0; i < rotary.pairs; ++i) {
          const double angle = angle_of(rotary, i, batch, row);
          const double x = head[i], y = head[i + rotary.pairs];
          head[i] = (x * std::cos(angle) - y * std::sin(angle)) * rotary.scale;
          head[i + rotary.pairs] = (y * std::cos(angle) + x * std::sin(angle)) * rotary.scale;
        }
      }
    }
  }

  void store(KvPages& cache, Rows keys, Rows values, const Batch& batch) override {
    auto& pages = static_cast<FloatPages&>(cache);
    for (int row = 0; row < keys.count; ++row) {
      const size_t offset = batch.slots[row] * pages.slot_width;
      std::transform(keys.row(row), keys.row(row + 1), pages.keys.data() + offset, as_cached);
      std::transform(values.row(row), values.row(row + 1), pages.values.data() + offset, as_cached);
    }
  }

  void attend(const AttendArgs& args, const Batch& batch) override {
    for (const SequenceRows& sequence : batch.sequences) {
      for (int row = sequence.first_row; row < sequence.first_row + sequence.row_count; ++row) {
        for (int head = 0; head < args.queries.width / args.cache.shape.head_width; ++head) {
          attend_head(args, batch, row, head, &batch.pages[sequence.first_page]);
        }
      }
    }
  }

 private:
  std::unique_ptr<Compaction> compaction_ = make_reference_compaction();
  std::unique_ptr<Experts> experts_ = make_reference_experts(*this);
  std::unique_ptr<Latent> latent_ = make_reference_latent(*this);
  std::unique_ptr<Pruning> pruning_ = make_reference_pruning(*this);
  std::unique_ptr<Recurrence> recurrence_ = make_reference_recurrence(*this);
  std::unique_ptr<Transcoding> transcoding_ = make_reference_transcoding();
  ReferenceAdaptation adaptation_;
};

}  // namespace

void attend_to(std::span<const SeenToken> tokens, const AttendArgs& args, int row, int head) {
  const int width = args.cache.shape.head_width;
  std::vector<double> weights;
  for (const SeenToken& token : tokens) {
    const float* query = args.queries.row(row) + head * width;
    weights.push_back(token.key == nullptr
                          ? token.score
                          : scale_and_cap(Scaling{args.scale, args.cap}, dot(query, token.key, width)));
  }
  if (args.sinks != nullptr) weights.push_back(args.sinks[head]);
  const double peak = *std::max_element(weights.begin(), weights.end());
  for (double& weight : weights) weight = std::exp(weight - peak);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);

  for (int i = 0; i < width; ++i) {
    double sum = 0;
    for (size_t at = 0; at < tokens.size(); ++at) sum += weights[at] * tokens[at].value[i];
    args.output.row(row)[head * width + i] = sum / total;
  }
}

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace turing
