#include "runtime/quota.hpp"

#include "base/error.hpp"
#include "engine/engine_thread.hpp"

namespace turing {
namespace {

constexpr int kRetrySeconds = 5;
constexpr int64_t kMegabyte = 1'000'000;

}  // namespace

Quota::Claim::Claim(Quota& quota, int64_t bytes, std::chrono::milliseconds patience)
    : quota_(quota), bytes_(bytes) {
  const int64_t limit = quota.limit_;
  if (bytes > limit) {
    fail("the request needs {} MB for {}; the limit is {}", bytes / kMegabyte, quota.purpose_,
         limit / kMegabyte);
  }
  std::unique_lock lock(quota.mutex_);
  if (!quota.released_.wait_for(lock, patience, [&] { return quota.claimed_ + bytes <= limit; })) {
    throw Overloaded(fmt::format("other requests hold the {} MB for {}", limit / kMegabyte, quota.purpose_),
                     kRetrySeconds);
  }
  quota.claimed_ += bytes;
}

Quota::Claim::~Claim() {
  const std::lock_guard lock(quota_.mutex_);
  quota_.claimed_ -= bytes_;
  quota_.released_.notify_all();
}

}  // namespace turing
