#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <span>

namespace turing {

// Another program, whose standard input is a socket on which it both listens and answers. It inherits no
// other descriptor, and no terminal's signals. It is killed and reaped, at the latest when this ends.
class ChildProcess {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  enum class Transfer { kDone, kClosed, kLate };

  struct Ending {
    int signal = 0;
    int status = 0;  // where no signal ended it
  };

  // Its environment holds only those of `variables` that are set here.
  ChildProcess(const std::filesystem::path& program, std::initializer_list<const char*> variables);
  ChildProcess(const ChildProcess&) = delete;
  ~ChildProcess();

  Transfer send(std::span<const std::byte> bytes, Deadline deadline) const;
  Transfer receive(std::span<std::byte> bytes, Deadline deadline) const;
  // Kills it if it still runs.
  Ending end();

 private:
  pid_t id_ = 0;
  int socket_;
};

}  // namespace turing
