#include "compute/cpu/expert_slots.hpp"

#include <algorithm>
#include <cstring>

#include "base/mapped_file.hpp"
#include "compute/cpu/footprint.hpp"
#include "formats/long_reads.hpp"

namespace turing::cpu {
namespace {

void read_panels(const MatrixSource& source, std::byte* out, std::vector<std::byte>& rows) {
  if (source.mapping == nullptr) return pack_in_long_reads(source, UncachedReader::kWindowBytes, rows, out);
  const size_t bytes = divide_up(source.rows, kPanelRows) * panel_bytes(source.type, source.columns);
  source.mapping->file().read(source.panels - source.mapping->data(), {out, bytes});
}

}  // namespace

ExpertSlots::ExpertSlots(int slots, size_t slot_bytes)
    : slot_bytes_(slot_bytes), memory_(slots * slot_bytes, VirtualMemory::Pages::kHuge), progress_(slots) {
  jobs_.reserve(kExpertParts * std::min(slots, 2 * kMaxExperts));
  for (int thread = 0; thread < kFetchThreads; ++thread) threads_.emplace_back([this] { work(); });
}

ExpertSlots::~ExpertSlots() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  queued_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

PackedExpert ExpertSlots::weights(int slot, const PackedExperts& layer) const {
  const std::byte* memory = memory_of(slot);
  return {memory + layer.offsets[kGate], memory + layer.offsets[kUp], memory + layer.offsets[kDown]};
}

void ExpertSlots::fetch(int slot, const PackedExperts& layer, int expert) {
  const auto sources = std::make_shared<const ExpertSources>(layer.parts.sources(expert));
  {
    const std::lock_guard lock(mutex_);
    progress_[slot] = {kExpertParts};
    for (int part = 0; part < kExpertParts; ++part)
      jobs_.push_back({slot, part, sources, memory_of(slot) + layer.offsets[part], layer.offsets.back()});
  }
  fetched_bytes_ += static_cast<int64_t>(layer.offsets.back());
  for (int part = 0; part < kExpertParts; ++part) queued_.notify_one();
}

bool ExpertSlots::cancel(int slot) {
  const std::lock_guard lock(mutex_);
  const auto first = std::ranges::find(jobs_, slot, &Job::slot);
  if (first == jobs_.end() || first->part != 0) return false;
  fetched_bytes_ -= static_cast<int64_t>(first->expert_bytes);
  jobs_.erase(first, first + kExpertParts);
  progress_[slot] = {};
  return true;
}

const std::optional<std::string>& ExpertSlots::await(int slot) {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return progress_[slot].parts_left == 0; });
  return progress_[slot].error;
}

void ExpertSlots::move(int from, int to) const { std::memcpy(memory_of(to), memory_of(from), slot_bytes_); }

void ExpertSlots::release_from(int slot) const {
  memory_.release(slot * slot_bytes_, (progress_.size() - slot) * slot_bytes_);
}

void ExpertSlots::work() {
  std::vector<std::byte> rows;
  std::unique_lock lock(mutex_);
  while (true) {
    queued_.wait(lock, [&] { return is_stopping_ || !jobs_.empty(); });
    if (is_stopping_) return;
    const Job job = std::move(jobs_.front());
    jobs_.erase(jobs_.begin());
    lock.unlock();
    std::optional<std::string> error;
    try {
      read_panels(source_of(*job.sources, job.part), job.out, rows);
    } catch (const std::exception& failure) {
      error = failure.what();
    }
    lock.lock();
    if (error) progress_[job.slot].error = std::move(error);
    if (--progress_[job.slot].parts_left == 0) finished_.notify_all();
  }
}

}  // namespace turing::cpu
