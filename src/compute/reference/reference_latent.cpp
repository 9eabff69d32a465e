#include "compute/reference/reference_latent.hpp"

#include <cmath>
#include <numeric>
#include <vector>

#include "compute/host_entries.hpp"
#include "compute/reference/reference_math.hpp"
#include "compute/streams.hpp"

namespace turing {
namespace {

using Doubles = std::vector<double>;

double entry_dot(const float* query, const Half* entry, int width) {
  double sum = 0;
  for (int i = 0; i < width; ++i) sum += double{query[i]} * to_float(entry[i]);
  return sum;
}

void softmax(std::span<double> values) {
  const double peak = *std::ranges::max_element(values);
  double total = 0;
  for (double& value : values) total += value = std::exp(value - peak);
  for (double& value : values) value /= total;
}

class ReferenceStreams final : public Streams {
 public:
  void spread(Rows streams, Rows input) override {
    for (int row = 0; row < input.count; ++row) {
      for (int i = 0; i < streams.width; ++i) streams.row(row)[i] = input.row(row)[i % input.width];
    }
  }

  void read(Rows output, Rows streams, Rows logits, const StreamMixing& mixing) override {
    for (int row = 0; row < output.count; ++row) {
      Doubles weights(mixing.streams, 1.0 / mixing.streams);
      for (int s = 0; logits.data != nullptr && s < mixing.streams; ++s)
        weights[s] = sigmoid(scaled(logits.row(row), s, mixing)) + mixing.epsilon;
      for (int i = 0; i < output.width; ++i) {
        double sum = 0;
        for (int s = 0; s < mixing.streams; ++s) sum += weights[s] * streams.row(row)[s * output.width + i];
        output.row(row)[i] = sum;
      }
    }
  }

  void write(Rows streams, Rows branch, Rows logits, const StreamMixing& mixing) override {
    const int count = mixing.streams, width = branch.width;
    for (int row = 0; row < branch.count; ++row) {
      const Doubles before(streams.row(row), streams.row(row + 1));
      const Doubles passed = passed_between(logits.row(row), mixing);
      for (int to = 0; to < count; ++to) {
        const double share = 2 * sigmoid(scaled(logits.row(row), count + to, mixing));
        for (int i = 0; i < width; ++i) {
          double sum = share * branch.row(row)[i];
          for (int from = 0; from < count; ++from)
            sum += passed[from * count + to] * before[from * width + i];
          streams.row(row)[to * width + i] = sum;
        }
      }
    }
  }

 private:
  static double scaled(const float* logits, int index, const StreamMixing& mixing) {
    return double{logits[index]} * mixing.scales[std::min(index / mixing.streams, 2)] + mixing.bias[index];
  }

  static Doubles passed_between(const float* logits, const StreamMixing& mixing) {
    const int count = mixing.streams;
    Doubles passed(count * count);
    for (int i = 0; i < count * count; ++i) passed[i] = scaled(logits, 2 * count + i, mixing);
    for (int from = 0; from < count; ++from) softmax(std::span(passed).subspan(from * count, count));
    for (double& weight : passed) weight += mixing.epsilon;
    const auto balance = [&](int line_stride, int stride) {
      for (int line = 0; line < count; ++line) {
        double sum = mixing.epsilon;
        for (int i = 0; i < count; ++i) sum += passed[line * line_stride + i * stride];
        for (int i = 0; i < count; ++i) passed[line * line_stride + i * stride] /= sum;
      }
    };
    for (int round = 0; round < mixing.rounds; ++round) {
      if (round > 0) balance(count, 1);
      balance(1, count);
    }
    return passed;
  }
};

class ReferenceLatent final : public Latent {
 public:
  explicit ReferenceLatent(Backend& backend) : backend_(backend) {}

  std::unique_ptr<EntryPages> allocate_pages(EntryShape shape) override {
    return std::make_unique<HostEntries>(shape);
  }
  void reserve_selection(int) override {}
  Streams& streams() override { return streams_; }

  void copy_page(EntryPages& cache, int from, int to) override {
    static_cast<HostEntries&>(cache).copy_page(from, to);
  }

  void store(EntryPages& cache, Rows front, Rows back, const Batch& batch) override {
    for (int row = 0; row < front.count; ++row) {
      if (!cache.shape.ends_at(batch.positions[row])) continue;
      Half* entry = HostEntries::Sequence(cache, batch, row)[batch.positions[row] / cache.shape.span];
      for (const Rows part : {front, back})
        entry = std::transform(part.row(row), part.row(row + 1), entry, to_clamped_half);
    }
  }

  void turn(Rows rows, int head_width, const Turning& turning, const Batch& batch) override {
    const Rotary& rotary = turning.rotary;
    const Rows heads = rows.split(head_width);
    for (int head = 0; head < heads.count; ++head) {
      const int position = batch.positions[head / (rows.width / head_width)] - turning.lag;
      float* turned = heads.row(head + 1) - 2 * rotary.pairs;
      for (int i = 0; i < rotary.pairs; ++i) {
        const double angle =
            static_cast<float>(turning.is_backwards ? -position : position) * rotary.frequencies[i];
        float& first = turned[turning.pairs_are_neighbours ? 2 * i : i];
        float& second = turned[turning.pairs_are_neighbours ? 2 * i + 1 : i + rotary.pairs];
        const double x = first, y = second;
        first = (x * std::cos(angle) - y * std::sin(angle)) * rotary.scale;
        second = (y * std::cos(angle) + x * std::sin(angle)) * rotary.scale;
      }
    }
  }

  void pool(const PoolArgs& args, const Batch& batch) override {
    std::fill_n(args.output.data, args.output.size(), 0.0F);
    for (int row = 0; row < args.output.count; ++row) {
      const int end = batch.positions[row] + 1, own = end - args.span;
      if (end % args.span != 0) continue;
      const HostEntries::Sequence members(args.members, batch, row);
      for (int i = 0; i < args.output.width; ++i) {
        Doubles values, weights;
        for (int position = args.overlaps && own > 0 ? own - args.span : own; position < end; ++position) {
          const int feature = args.overlaps && position >= own ? args.output.width + i : i;
          values.push_back(to_float(members[position][feature]));
          weights.push_back(double{to_float(members[position][args.gate_count() + feature])} +
                            args.bias[position % args.span * args.gate_count() + feature]);
        }
        softmax(weights);
        args.output.row(row)[i] = std::inner_product(values.begin(), values.end(), weights.begin(), 0.0);
      }
    }
  }

  void select(const SelectArgs& args, const Batch& batch) override {
    const int width = args.keys.shape.width;
    for (int row = 0; row < args.chosen.count; ++row) {
      const HostEntries::Sequence keys(args.keys, batch, row);
      Doubles scores(args.keys.shape.count_at(batch.positions[row]));
      for (int entry = 0; entry < std::ssize(scores); ++entry) {
        for (int head = 0; head < args.weights.width; ++head) {
          scores[entry] += args.weights.row(row)[head] *
                           std::max(0.0, entry_dot(args.queries.row(row) + head * width, keys[entry], width));
        }
        if (std::isnan(scores[entry])) scores[entry] = 0;  // so that they can be sorted
      }
      std::vector<int> order(scores.size());
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return scores[a] > scores[b]; });
      order.resize(std::min<size_t>(order.size(), args.chosen.width));
      std::sort(order.begin(), order.end());
      std::copy(order.begin(), order.end(), args.chosen.row(row));
    }
  }

  void attend(const AttendEntriesArgs& args, const Batch& batch) override {
    const int width = args.entry_width(), value_width = args.value_width();
    for (int row = 0; row < args.output.count; ++row) {
      std::vector<const Half*> seen;
      for (const auto& [cache, sight] : args.sources) {
        const int ended = cache != nullptr ? cache->shape.count_at(batch.positions[row]) : 0;
        for (int index = 0; index < sight.count(ended); ++index)
          seen.push_back(HostEntries::Sequence(*cache, batch, row)[sight.entry(row, ended, index)]);
      }
      for (int head = 0; head < args.heads(); ++head) {
        Doubles weights(seen.size());
        for (size_t i = 0; i < seen.size(); ++i)
          weights[i] = args.scale * entry_dot(args.queries.row(row) + head * width, seen[i], width);
        if (args.sinks != nullptr) weights.push_back(args.sinks[head]);
        softmax(weights);
        for (int feature = 0; feature < value_width; ++feature) {
          double sum = 0;
          for (size_t i = 0; i < seen.size(); ++i) sum += weights[i] * to_float(seen[i][feature]);
          args.output.row(row)[head * value_width + feature] = sum;
        }
      }
    }
  }

  // Multiplies each group by the whole matrix, and keeps its own part.
  void multiply_groups(Rows output, Rows input, const Matrix& matrix, int groups) override {
    const Rows inputs = input.split(input.width / groups), outputs = output.split(output.width / groups);
    const int own = matrix.rows / groups;
    std::vector<float> whole(matrix.rows);
    for (int i = 0; i < inputs.count; ++i) {
      backend_.multiply({whole.data(), 1, matrix.rows}, {inputs.row(i), 1, matrix.columns}, {&matrix},
                        Write::kReplace);
      std::copy_n(&whole[i % groups * own], own, outputs.row(i));
      std::copy(inputs.row(i) + matrix.columns, inputs.row(i + 1), outputs.row(i) + own);
    }
  }

 private:
  Backend& backend_;
  ReferenceStreams streams_;
};

}  // namespace

std::unique_ptr<Latent> make_reference_latent(Backend& backend) {
  return std::make_unique<ReferenceLatent>(backend);
}

}  // namespace turing
