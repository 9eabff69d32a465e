#include "server/http/client_socket.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "base/platform.hpp"
#include "server/problem.hpp"

namespace turing::server {
namespace {

// A client that vanishes without a word, during a reply that is not streamed, is noticed after a minute.
constexpr int kProbeSeconds = 15;
constexpr int kProbes = 3;

void await_any(std::span<pollfd> descriptors, Clock::time_point deadline) {
  while (poll(descriptors.data(), descriptors.size(), milliseconds_until(deadline)) < 0 && errno == EINTR) {
  }
}

}  // namespace

ClientSocket::ClientSocket(Descriptor socket, const Shutdown& shutdown)
    : socket_(std::move(socket)), shutdown_(shutdown) {
  const int yes = 1;
  setsockopt(socket_.number(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  keep_alive(socket_.number(), kProbeSeconds, kProbes);
}

bool ClientSocket::is_ready(short events, const Signal& unless, Clock::time_point deadline) const {
  std::array<pollfd, 2> descriptors{{{socket_.number(), events, 0}, {unless.number(), POLLIN, 0}}};
  await_any(descriptors, deadline);
  return descriptors[0].revents != 0;
}

bool ClientSocket::await_request(Clock::time_point deadline) const {
  return is_ready(POLLIN, shutdown_.draining, deadline);
}

void ClientSocket::await(const Signal* signal, Clock::time_point deadline) const {
  std::array<pollfd, 3> descriptors{{{socket_.number(), kPollPeerClosed, 0},
                                     {shutdown_.aborting.number(), POLLIN, 0},
                                     {signal != nullptr ? signal->number() : -1, POLLIN, 0}}};
  await_any(descriptors, deadline);
  if (descriptors[0].revents != 0) throw ClientGone();
  if (descriptors[1].revents != 0) throw try_later(503, "the server is shutting down");
}

size_t ClientSocket::read(std::span<char> into, Clock::time_point deadline) const {
  while (is_ready(POLLIN, shutdown_.aborting, deadline) && Clock::now() <= deadline) {
    const ssize_t count = recv(socket_.number(), into.data(), into.size(), MSG_DONTWAIT);
    if (count > 0) return count;
    if (count == 0 || errno != EAGAIN) throw ClientGone();
  }
  throw Problem(408, "the request came too slowly");
}

size_t ClientSocket::write(std::span<const char> bytes, Clock::time_point deadline) const {
  do {
    const ssize_t count = send(socket_.number(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0) return count;
  } while (errno == EAGAIN && is_ready(POLLOUT, shutdown_.aborting, deadline));
  throw ClientGone();
}

void ClientSocket::discard_input(Clock::time_point deadline) const {
  ::shutdown(socket_.number(), SHUT_WR);
  std::array<char, 16384> bin{};
  while (Clock::now() < deadline && is_ready(POLLIN, shutdown_.aborting, deadline) &&
         recv(socket_.number(), bin.data(), bin.size(), MSG_DONTWAIT) > 0) {
  }
}

}  // namespace turing::server
