#include <algorithm>
#include <nlohmann/json.hpp>

#include "server/cluster/peers.hpp"
#include "server/routes.hpp"

namespace turing::server {
namespace {

// The models that the operator named have loaded before any request is read, so alive means ready.
void health(Call& call) { call.reply({{"status", "ok"}}); }

void metrics(Call& call) {
  Services& services = call.services();
  const std::vector<LoadedModel> models = services.models.loaded();
  std::string report = services.metrics.report(models, services.catalog.adapters()) +
                       Metrics::report(services.models.anchors());
  const std::vector<ModelName>& added = services.catalog.added();
  const auto first =
      added.empty() ? models.begin() : std::ranges::find(models, added.front().path, &ModelName::path);
  if (first != models.end())
    report +=
        Metrics::report_for_routers(*first, services.peers != nullptr ? services.peers->held.count() : 0);
  call.exchange().respond(200, "text/plain; version=0.0.4; charset=utf-8", report);
}

const Route kMonitoringRoutes[] = {{"GET", "/health", health, &openai::kDialect, "", Entry::kOpen},
                                   {"GET", "/metrics", metrics, &openai::kDialect, "", Entry::kKeyOrRouter}};

}  // namespace

std::span<const Route> monitoring_routes() { return kMonitoringRoutes; }

}  // namespace turing::server
