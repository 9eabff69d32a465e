#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace turing {

// Bytes that all the requests of a process share for one purpose.
class Quota {
 public:
  // Gives its bytes back when it ends.
  class Claim {
   public:
    // Throws `Overloaded` if others do not make room within `patience`, and `Error` if there could never be
    // any.
    Claim(Quota& quota, int64_t bytes, std::chrono::milliseconds patience);
    Claim(const Claim&) = delete;
    ~Claim();

   private:
    Quota& quota_;
    int64_t bytes_;
  };

  // `purpose` is for errors.
  Quota(const char* purpose, int64_t limit) : purpose_(purpose), limit_(limit) {}

 private:
  const char* purpose_;
  int64_t limit_;
  int64_t claimed_ = 0;
  std::mutex mutex_;
  std::condition_variable released_;
};

}  // namespace turing
