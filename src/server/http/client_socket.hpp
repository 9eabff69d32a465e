#pragma once

#include <span>

#include "server/http/descriptor.hpp"

namespace turing::server {

// The two stages in which a server stops.
struct Shutdown {
  Signal draining;  // no new request is read
  Signal aborting;  // nothing waits any longer
};

// An accepted connection that blocks no longer than it is told to.
class ClientSocket {
 public:
  ClientSocket(Descriptor socket, const Shutdown& shutdown);

  // Whether bytes came before the deadline, the client's leaving and the server's draining.
  bool await_request(Clock::time_point deadline) const;
  // As `Exchange::await`.
  void await(const Signal* signal, Clock::time_point deadline) const;

  // Each moves at least one byte. At the deadline, reading throws a 408 and writing gives the client up.
  size_t read(std::span<char> into, Clock::time_point deadline) const;
  size_t write(std::span<const char> bytes, Clock::time_point deadline) const;

  // Closing with bytes unread resets the connection, and the client would lose our response.
  void discard_input(Clock::time_point deadline) const;

 private:
  bool is_ready(short events, const Signal& unless, Clock::time_point deadline) const;

  Descriptor socket_;
  const Shutdown& shutdown_;
};

}  // namespace turing::server
