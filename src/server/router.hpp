#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "server/access.hpp"
#include "server/call.hpp"

namespace turing::server {

using Log = std::function<void(std::string_view line)>;

// Takes a request past the guards to its handler, and whatever that throws back to the client.
class Router {
 public:
  Router(Services& services, Access access, Log log);

  void handle(Exchange& exchange) const;

 private:
  const Route* match(const Call& call) const;
  void dispatch(Call& call, const Route* route) const;
  Problem current_problem(const Call& call) const;

  Services& services_;
  Access access_;
  Log log_;
  std::vector<Route> routes_;
};

}  // namespace turing::server
