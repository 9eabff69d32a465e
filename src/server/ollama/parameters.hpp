#pragma once

#include "server/call.hpp"

// What the bodies of several routes have in common.
namespace turing::server::ollama {

// From `model`, or from `name`, which older clients send.
std::string read_model_name(Fields& body);

// Seconds, or a Go duration such as "1h30m".
std::optional<KeepAlive> read_keep_alive(Fields& body);

// The limit of a prompt: the model's context, or the request's or the stored `num_ctx` if that is less.
int read_context(Fields& body, const ServedModel& model);

// Lays `options` and the log-probability fields over a request.
void read_options(Fields& body, Request& request);

void require_fit(const Request& request, int context);

// A model, and the times that replies report.
class TimedLease {
 public:
  TimedLease(Call& call, std::optional<Task> task, std::optional<KeepAlive> keep_alive);

  const Lease& model() const { return model_; }
  void add_durations(Json& reply) const;

 private:
  Clock::time_point start_ = Clock::now();
  Lease model_;
  Clock::time_point loaded_ = Clock::now();
};

inline int64_t nanoseconds(Clock::duration duration) { return std::chrono::nanoseconds(duration).count(); }

}  // namespace turing::server::ollama
