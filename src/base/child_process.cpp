#include "base/child_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "base/error.hpp"

namespace turing {
namespace {

// Returns an error's number, or 0.
int spawn(pid_t& id, std::string program, char* const* environment, int input) {
  sigset_t none, all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO}) {
    if (error == 0) error = posix_spawn_file_actions_addopen(&actions, output, "/dev/null", O_WRONLY, 0);
  }
  if (error == 0) error = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  char* const arguments[] = {program.data(), nullptr};
  if (error == 0) error = posix_spawn(&id, program.c_str(), &actions, &attributes, arguments, environment);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  return error;
}

template <class Byte, class Move>
ChildProcess::Transfer transfer(pollfd ready, std::span<Byte> bytes, ChildProcess::Deadline deadline,
                                Move move) {
  using namespace std::chrono;
  while (!bytes.empty()) {
    const milliseconds left = ceil<milliseconds>(deadline - steady_clock::now());
    if (left <= 0ms) return ChildProcess::Transfer::kLate;
    if (poll(&ready, 1, static_cast<int>(left.count())) <= 0) continue;
    const ssize_t count = move(ready.fd, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (count <= 0) return ChildProcess::Transfer::kClosed;
    bytes = bytes.subspan(count);
  }
  return ChildProcess::Transfer::kDone;
}

}  // namespace

ChildProcess::ChildProcess(const std::filesystem::path& program,
                           std::initializer_list<const char*> variables) {
  std::vector<std::string> settings;
  for (const char* name : variables) {
    if (const char* value = std::getenv(name)) settings.push_back(fmt::format("{}={}", name, value));
  }
  std::vector<char*> environment(settings.size() + 1);
  for (size_t i = 0; i < settings.size(); ++i) environment[i] = settings[i].data();

  int ends[2];
  int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? 0 : errno;
  if (error == 0) {
    error = spawn(id_, program, environment.data(), ends[1]);
    close(ends[1]);
    if (error != 0) close(ends[0]);
  }
  if (error != 0) fail("cannot start {}: {}", program.filename().string(), std::strerror(error));
  socket_ = ends[0];
}

ChildProcess::~ChildProcess() {
  end();
  close(socket_);
}

ChildProcess::Transfer ChildProcess::send(std::span<const std::byte> bytes, Deadline deadline) const {
  return transfer({socket_, POLLOUT}, bytes, deadline, ::send);
}

ChildProcess::Transfer ChildProcess::receive(std::span<std::byte> bytes, Deadline deadline) const {
  return transfer({socket_, POLLIN}, bytes, deadline, ::recv);
}

ChildProcess::Ending ChildProcess::end() {
  const pid_t id = std::exchange(id_, 0);
  if (id == 0) return {};
  kill(id, SIGKILL);  // one that is already dying keeps its own cause
  int status = 0;
  while (waitpid(id, &status, 0) < 0 && errno == EINTR) continue;
  return WIFSIGNALED(status) ? Ending{.signal = WTERMSIG(status)} : Ending{.status = WEXITSTATUS(status)};
}

}  // namespace turing
