#include "compute/cpu/cpu_streams.hpp"

#include <cmath>

namespace turing::cpu {
namespace {

constexpr int kStrip = 256;  // features of every stream that are mixed together

using Square = float[kMaxStreams][kMaxStreams];

float gate(const float* logits, int part, int stream, const StreamMixing& mixing) {
  const int index = part * mixing.streams + stream;
  return 1 / (1 + std::exp(-(logits[index] * mixing.scales[part] + mixing.bias[index])));
}

void find_passed(Square& passed, const float* logits, const StreamMixing& mixing) {
  const int count = mixing.streams;
  for (int from = 0; from < count; ++from) {
    const std::span row(passed[from], count);
    for (int to = 0, index = (2 + from) * count; to < count; ++to, ++index)
      row[to] = logits[index] * mixing.scales[2] + mixing.bias[index];
    const float peak = std::ranges::max(row);
    float total = 0;
    for (float& weight : row) total += weight = std::exp(weight - peak);
    for (float& weight : row) weight = weight / total + mixing.epsilon;
  }
  const auto balance = [&](const auto& at) {
    for (int line = 0; line < count; ++line) {
      float sum = mixing.epsilon;
      for (int i = 0; i < count; ++i) sum += at(line, i);
      for (int i = 0; i < count; ++i) at(line, i) /= sum;
    }
  };
  for (int round = 0; round < mixing.rounds; ++round) {
    if (round > 0) balance([&](int from, int to) -> float& { return passed[from][to]; });
    balance([&](int to, int from) -> float& { return passed[from][to]; });
  }
}

void add_scaled(float* __restrict sums, const float* __restrict values, float weight, int count) {
  for (int i = 0; i < count; ++i) sums[i] += weight * values[i];
}

}  // namespace

void CpuStreams::spread(Rows streams, Rows input) {
  workers_.for_each_row(input.count, streams.width, [&](int row, int) {
    for (int first = 0; first < streams.width; first += input.width)
      std::copy_n(input.row(row), input.width, streams.row(row) + first);
  });
}

void CpuStreams::read(Rows output, Rows streams, Rows logits, const StreamMixing& mixing) {
  workers_.for_each_row(output.count, streams.width, [&](int row, int) {
    std::fill_n(output.row(row), output.width, 0.0F);
    for (int stream = 0; stream < mixing.streams; ++stream) {
      const float weight = logits.data != nullptr ? gate(logits.row(row), 0, stream, mixing) + mixing.epsilon
                                                  : 1.0F / mixing.streams;
      add_scaled(output.row(row), streams.row(row) + stream * output.width, weight, output.width);
    }
  });
}

void CpuStreams::write(Rows streams, Rows branch, Rows logits, const StreamMixing& mixing) {
  const int count = mixing.streams, width = branch.width;
  workers_.for_each_row(branch.count, streams.width, [&](int row, int) {
    Square passed;
    float shares[kMaxStreams];
    find_passed(passed, logits.row(row), mixing);
    for (int to = 0; to < count; ++to) shares[to] = 2 * gate(logits.row(row), 1, to, mixing);
    for (int first = 0; first < width; first += kStrip) {
      const int features = std::min(kStrip, width - first);
      float* strip = streams.row(row) + first;
      float mixed[kMaxStreams][kStrip];
      for (int to = 0; to < count; ++to) {
        for (int i = 0; i < features; ++i) mixed[to][i] = shares[to] * branch.row(row)[first + i];
        for (int from = 0; from < count; ++from)
          add_scaled(mixed[to], strip + from * width, passed[from][to], features);
      }
      for (int to = 0; to < count; ++to) std::copy_n(mixed[to], features, strip + to * width);
    }
  });
}

}  // namespace turing::cpu
