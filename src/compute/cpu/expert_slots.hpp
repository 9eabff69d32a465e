#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/platform.hpp"
#include "compute/cpu/packed_expert.hpp"

namespace turing::cpu {

// The memory of an expert cache, and the threads that fill it from the model's files. They mostly sleep.
class ExpertSlots {
 public:
  // Slots cost nothing until they are filled.
  ExpertSlots(int slots, size_t slot_bytes);
  ~ExpertSlots();

  PackedExpert weights(int slot, const PackedExperts& layer) const;

  // Starts to fill a slot that is not being filled, after those that were asked for before.
  void fetch(int slot, const PackedExperts& layer, int expert);
  // Takes a fetch back, unless it has begun.
  bool cancel(int slot);
  // Waits for a slot's latest fetch, from any thread, and returns why that failed, if it did.
  const std::optional<std::string>& await(int slot);
  int64_t fetched_bytes() const { return fetched_bytes_; }

  // For slots that are not being filled.
  void move(int from, int to) const;
  void release_from(int slot) const;

 private:
  // Each matrix is read apart, which keeps several reads in the disk's queue. A job may outlive its layer.
  struct Job {
    int slot;
    int part;
    std::shared_ptr<const ExpertSources> sources;  // two of which may share a read
    std::byte* out;
    size_t expert_bytes;
  };
  struct Progress {
    int parts_left = 0;
    std::optional<std::string> error;
  };

  std::byte* memory_of(int slot) const { return memory_.as<std::byte>() + slot * slot_bytes_; }
  void work();

  size_t slot_bytes_;
  VirtualMemory memory_;
  int64_t fetched_bytes_ = 0;
  std::mutex mutex_;  // for the three below
  std::vector<Progress> progress_;
  std::vector<Job> jobs_;
  bool is_stopping_ = false;
  std::condition_variable queued_;
  std::condition_variable finished_;
  std::vector<std::thread> threads_;
};

}  // namespace turing::cpu
