#include "server/http/listener.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/resource.h>

#include <cerrno>
#include <cstring>
#include <deque>
#include <future>
#include <list>
#include <memory>
#include <thread>

#include "base/error.hpp"
#include "base/platform.hpp"

namespace turing::server {
namespace {

using namespace std::chrono_literals;

// Refused connections stay open until this many newer ones came, so that a reset does not overtake the
// refusal.
constexpr size_t kLingeringRefusals = 128;

in_port_t& port_of(sockaddr* address) {
  return address->sa_family == AF_INET ? reinterpret_cast<sockaddr_in*>(address)->sin_port
                                       : reinterpret_cast<sockaddr_in6*>(address)->sin6_port;
}

bool is_loopback_address(const sockaddr* address) {
  if (address->sa_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
  }
  return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

// A connection takes two descriptors, and the usual soft limit is 1,024.
void raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

class Connections {
 public:
  explicit Connections(HttpContext& context) : context_(context) {}

  void accept_from(const Descriptor& listening) {
    Descriptor socket(accept_connection(listening.number()));
    if (socket.number() < 0) {
      if (errno == EMFILE || errno == ENFILE) std::this_thread::sleep_for(50ms);
      return;
    }
    forget_ended();
    if (std::ssize(threads_) < context_.limits.connections) return start(std::move(socket));
    refuse_connection(socket, context_.limits.connections);
    refused_.push_back(std::move(socket));
    if (refused_.size() > kLingeringRefusals) refused_.pop_front();
  }

  void forget_ended() {
    threads_.remove_if([](const auto& thread) { return thread.wait_for(0s) == std::future_status::ready; });
  }

  void await_all(Clock::time_point deadline) const {
    for (const auto& thread : threads_) thread.wait_until(deadline);
  }

 private:
  void start(Descriptor socket) {
    try {
      threads_.push_back(
          std::async(std::launch::async, serve_connection, std::move(socket), std::ref(context_)));
    } catch (const std::system_error&) {
      // The system has no thread to give: this client loses its connection, and the others keep theirs.
    }
  }

  HttpContext& context_;
  std::list<std::future<void>> threads_;  // destroying one joins it
  std::deque<Descriptor> refused_;
};

}  // namespace

Listener::Listener(const std::string& host, int port) : port_(port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), "0", &hints, &found); status != 0) {
    fail("cannot listen on '{}': {}", host, gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> addresses(found, freeaddrinfo);
  int cause = 0;
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    Descriptor listening(open_stream_socket(address->ai_family));
    const int yes = 1;
    socklen_t length = address->ai_addrlen;
    port_of(address->ai_addr) = htons(port_);
    if (listening.number() < 0 ||
        setsockopt(listening.number(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
        bind(listening.number(), address->ai_addr, length) != 0 ||
        listen(listening.number(), SOMAXCONN) != 0) {
      cause = errno;
      if (cause == EADDRNOTAVAIL || cause == EAFNOSUPPORT) continue;  // localhost names ::1 even without IPv6
      sockets_.clear();
      break;
    }
    getsockname(listening.number(), address->ai_addr, &length);
    port_ = ntohs(port_of(address->ai_addr));
    is_loopback_ = is_loopback_ && is_loopback_address(address->ai_addr);
    sockets_.push_back(std::move(listening));
  }
  if (sockets_.empty()) fail("cannot listen on '{}', port {}: {}", host, port, std::strerror(cause));
}

void Listener::serve(HttpContext& context, Seconds grace) {
  raise_descriptor_limit();
  std::vector<pollfd> watched;
  watched.reserve(sockets_.size() + 1);
  for (const Descriptor& socket : sockets_) watched.push_back({socket.number(), POLLIN, 0});
  watched.push_back({context.shutdown.draining.number(), POLLIN, 0});

  Connections connections(context);
  while (!context.shutdown.draining.is_raised()) {
    if (poll(watched.data(), watched.size(), 1000) == 0) connections.forget_ended();
    for (size_t index = 0; index < sockets_.size(); ++index) {
      if (watched[index].revents != 0) connections.accept_from(sockets_[index]);
    }
  }
  sockets_.clear();
  connections.await_all(after(grace));
  context.shutdown.aborting.raise();
}

}  // namespace turing::server
