#pragma once

#include <atomic>
#include <cstdint>

#include "server/http/client_socket.hpp"
#include "server/http/exchange.hpp"

namespace turing::server {

struct HttpLimits {
  int connections = 1024;
  int64_t body_bytes = 32 << 20;
  // For a request's headers, for any stall in its body or in the response, and between requests.
  Seconds patience{75};
};

// What all connections share.
struct HttpContext {
  HttpLimits limits;
  ExchangeHandler handle;
  Shutdown shutdown;
  std::atomic<int64_t> held_body_bytes = 0;
};

// Speaks HTTP/1.1 with one client until either side ends it.
void serve_connection(Descriptor socket, HttpContext& context);

// Answers 503 without reading or waiting.
void refuse_connection(const Descriptor& socket, int limit);

}  // namespace turing::server
