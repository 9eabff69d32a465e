#include "compute/cuda/gpu_chooser.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"

namespace turing::cuda {
namespace {

constexpr size_t kMostDraws = 256;  // at once

size_t aligned(size_t bytes) { return round_up(bytes, size_t{16}); }

size_t bytes_to_send(const Draw& draw) {
  return aligned(sizeof(DeviceDraw)) + aligned(draw.allowed ? draw.allowed->size_bytes() : 0) +
         aligned(draw.end_tokens.size_bytes()) + aligned(draw.adjustments.size_bytes());
}

}  // namespace

GpuChooser::GpuChooser(const Device& device, const DeviceMemory& workspace)
    : device_(device), workspace_(workspace), tokens_(allocate_pinned(kMostDraws * sizeof(Token))) {}

void GpuChooser::choose(Rows logits, std::span<Choice> choices) {
  // A draw that does not fit even alone is skipped, and so left to the host.
  while (!choices.empty()) choices = choices.subspan(std::max<size_t>(choose_some(logits, choices), 1));
}

// The workspace holds the draws and their arrays at its start, and the working copies at its end.
size_t GpuChooser::choose_some(Rows logits, std::span<Choice> choices) {
  const std::span room = workspace_.as<std::byte>();
  const size_t working_bytes = aligned(working_floats(logits.width) * sizeof(float));
  size_t count = 0;
  for (size_t used = 0; count < std::min(choices.size(), kMostDraws); ++count) {
    used += bytes_to_send(choices[count].draw) + working_bytes;
    if (used > room.size()) break;
  }

  bytes_.resize(count * sizeof(DeviceDraw));
  const auto append = [&]<class T>(std::span<const T>& values) {
    const size_t at = aligned(bytes_.size());
    bytes_.resize(at + values.size_bytes());
    std::ranges::copy(std::as_bytes(values), bytes_.data() + at);
    values = {reinterpret_cast<const T*>(room.data() + at), values.size()};
  };
  for (size_t index = 0; index < count; ++index) {
    DeviceDraw there{logits.row(choices[index].row), choices[index].draw,
                     reinterpret_cast<float*>(room.last((index + 1) * working_bytes).data())};
    if (there.draw.allowed) append(*there.draw.allowed);
    append(there.draw.end_tokens);
    append(there.draw.adjustments);
    std::memcpy(&bytes_[index * sizeof there], &there, sizeof there);
  }

  auto* tokens = reinterpret_cast<Token*>(tokens_.get());
  if (count > 0) {
    check(cudaMemcpyAsync(room.data(), bytes_.data(), bytes_.size(), cudaMemcpyHostToDevice, device_.stream));
    cuda::choose(device_, tokens, workspace_.as<const DeviceDraw>().first(count), logits.width);
  }
  device_.wait();
  for (size_t index = 0; index < count; ++index) {
    if (tokens[index] != kNoToken) choices[index].token = tokens[index];
  }
  return count;
}

}  // namespace turing::cuda
