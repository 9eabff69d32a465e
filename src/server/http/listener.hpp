#pragma once

#include <string>
#include <vector>

#include "server/http/connection.hpp"

namespace turing::server {

// Sockets on every address of a host. Clients that connect before `serve` wait.
class Listener {
 public:
  // Port 0 takes any that is free.
  Listener(const std::string& host, int port);

  int port() const { return port_; }
  bool is_loopback() const { return is_loopback_; }

  // Gives each connection a thread, until `context` is draining. Requests under way then have `grace` to
  // finish before it aborts them.
  void serve(HttpContext& context, Seconds grace);

 private:
  std::vector<Descriptor> sockets_;
  int port_;
  bool is_loopback_ = true;
};

}  // namespace turing::server
