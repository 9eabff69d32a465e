#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "server/http/descriptor.hpp"

namespace turing::server {

// One HTTP request and its response, on the connection's own thread. Whatever waits throws `ClientGone` once
// the client has left, and a `Problem` past a limit.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual std::string_view method() const = 0;
  // The path and the query, as they were sent.
  virtual std::string_view target() const = 0;
  // Empty when absent.
  virtual std::string_view header(std::string_view name) const = 0;
  // Once. A request that is refused by its headers never has its body stored.
  virtual std::string read_body() = 0;

  virtual void set_header(std::string_view name, std::string_view value) = 0;
  // A whole response.
  virtual void respond(int status, std::string_view content_type, std::string_view body) = 0;
  // A piece of a 200 response, which ends when the handler returns.
  virtual void stream(std::string_view content_type, std::string_view piece) = 0;
  // That was sent; 0 until then.
  virtual int status() const = 0;

  // Returns when `signal`, which may be null, is raised or the deadline has passed.
  virtual void await(const Signal* signal, Clock::time_point deadline) = 0;
};

using ExchangeHandler = std::function<void(Exchange&)>;

}  // namespace turing::server
