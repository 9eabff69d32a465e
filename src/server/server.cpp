#include "server/server.hpp"

#include <atomic>
#include <csignal>

#include "server/http/listener.hpp"
#include "server/router.hpp"

namespace turing::server {
namespace {

// Turns SIGTERM and SIGINT into the stages of a shutdown, for as long as it lives.
class StopSignals {
 public:
  explicit StopSignals(const Shutdown& shutdown) {
    shutdown_ = &shutdown;
    handle_with([](int) {
      const Shutdown& stages = *shutdown_;
      if (stages.draining.is_raised()) stages.aborting.raise();
      stages.draining.raise();
    });
  }
  ~StopSignals() { handle_with(SIG_DFL); }

 private:
  static void handle_with(void (*handler)(int)) {
    for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, handler);
  }

  static inline std::atomic<const Shutdown*> shutdown_;
};

void load_models(const ServerOptions& options, Services& services, const hub::OnProgress& on_download) {
  std::vector<ModelName> named;
  named.reserve(options.models.size());
  for (const std::string& model : options.models)
    named.push_back(services.catalog.add(model, hub::locate(model, on_download)));
  for (const auto& [alias, model] : options.aliases) services.catalog.add_alias(alias, model);
  int left = static_cast<int>(named.size());
  for (const ModelName& model : named) services.models.preload(model, left--);
}

}  // namespace

void serve(const ServerOptions& options, const hub::OnProgress& on_download) {
  Listener listener(options.host, options.port);
  if (!listener.is_loopback() && options.access.api_keys.empty() && !options.open_to_all) {
    fail("other machines can reach {}, so it needs --api-key, or --no-api-key to serve anyone", options.host);
  }
  const Log& log = options.pool.runtime.on_notice;
  Services services(options.pool);
  services.heartbeat = options.heartbeat;
  load_models(options, services, on_download);

  const Router router(services, options.access, log);
  HttpContext context{options.http, [&](Exchange& exchange) { router.handle(exchange); }};
  const StopSignals signals(context.shutdown);
  std::signal(SIGPIPE, SIG_IGN);  // a log whose reader has gone must not end the server
  const std::string host =
      options.host.find(':') == std::string::npos ? options.host : "[" + options.host + "]";
  log(fmt::format("listening on http://{0}:{1}; chat at http://{0}:{1}/ui", host, listener.port()));
  listener.serve(context, options.drain);
}

}  // namespace turing::server
