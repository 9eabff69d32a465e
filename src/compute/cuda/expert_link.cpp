#include "compute/cuda/expert_link.hpp"

#include <algorithm>

#include "compute/cuda/uploader.hpp"

namespace turing::cuda {
namespace {

void follow(cudaStream_t stream, cudaEvent_t event) {
  check(cudaStreamWaitEvent(stream, event, cudaEventWaitDefault));
}

}  // namespace

ExpertLink::ExpertLink(const Device& device, size_t most_panel_bytes)
    : device_(device), overflow_(device.allocate(sizeof(int))) {
  for (Event& event : tiled_) event = make_event();
  for (DeviceMemory& stage : stages_) stage = device.allocate(most_panel_bytes);
  device.wait();  // they are cleared on its stream
}

ExpertLink::Ticket ExpertLink::fetch(std::byte* tiles, std::span<const std::byte> panels,
                                     std::span<const ExpertLayout::Part> parts, cudaEvent_t after) {
  const Ticket ticket = ++sent_;
  std::byte* stage = stages_[ticket % kStages].as<std::byte>().data();
  if (ticket - kStages > arrived_) follow(copying_.get(), event_of(ticket - kStages));
  check(cudaMemcpyAsync(stage, panels.data(), panels.size(), cudaMemcpyHostToDevice, copying_.get()));
  check(cudaEventRecord(copied_.get(), copying_.get()));

  follow(tiling_.get(), copied_.get());
  if (after != nullptr) follow(tiling_.get(), after);
  for (const ExpertLayout::Part& part : parts) {
    retile(device_, tiling_.get(), part.tiles_in(tiles), stage + part.panels_at, part.columns,
           overflow_.as<int>().data());
  }
  check(cudaEventRecord(event_of(ticket), tiling_.get()));
  return ticket;
}

void ExpertLink::await(Ticket ticket) {
  if (ticket <= std::max(awaited_, arrived_)) return;
  follow(device_.stream, event_of(ticket));
  awaited_ = ticket;
}

void ExpertLink::catch_up() {
  device_.wait();
  for (arrived_ = std::max(arrived_, awaited_); arrived_ < sent_; ++arrived_) {
    const cudaError_t status = cudaEventQuery(event_of(arrived_ + 1));
    if (status == cudaErrorNotReady) break;
    check(status);
  }
}

void ExpertLink::check_range() {
  await_all();
  refuse_overflow(device_, overflow_.as<int>().data());
}

}  // namespace turing::cuda
