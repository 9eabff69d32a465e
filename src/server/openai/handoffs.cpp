#include "server/handoffs.hpp"

#include <nlohmann/json.hpp>

#include "engine/handoff/hand_overs.hpp"
#include "server/openai/opening.hpp"
#include "server/openai/parameters.hpp"
#include "server/routes.hpp"

namespace turing::server::openai {
namespace {

void finish_reading(Call& call, Request& request) {
  ignore_labels(call.body());
  call.body().refuse_unread();
  call.label(request);
  call.summary.usage.prompt_tokens = static_cast<int>(request.prompt.size());
}

void create_summary(Call& call) {
  require_opening(call.body());
  const Lease model = lease_model(call, Task::kGenerate);
  const auto heed_client = [&] { call.heed_client(); };
  const HandOvers sender(require_slots(*model), model->engine(), model->prefixes(), heed_client);
  Request context = read_context(call, *model);
  finish_reading(call, context);
  call.reply(describe(sender.summarize(context)));
}

void create_handoff(Call& call) {
  Fields& body = call.body();
  Summary summary = read_summary(body);
  std::optional<Lineage> lineage = read_lineage(body);
  if (!lineage) {
    require_opening(body);
  } else if (body.find("messages") != nullptr || body.find("prompt") != nullptr) {
    body.refuse("handoff", "has its base already, so it takes neither messages nor a prompt");
  }
  const Lease model = lease_model(call, Task::kGenerate);
  const auto heed_client = [&] { call.heed_client(); };
  const HandOvers receiver(require_slots(*model), model->engine(), model->prefixes(), heed_client);
  Request base = lineage ? Request{.prompt = lineage->tokens} : read_settled_opening(call, *model);
  finish_reading(call, base);
  const Lineage next = lineage ? receiver.advance(base, *lineage, std::move(summary))
                               : receiver.begin(base, std::move(summary));
  call.reply(describe(next));
}

}  // namespace

std::span<const Route> handoff_routes() {
  static constexpr Route kRoutes[] = {
      {"POST", "/v1/summaries", create_summary, &kDialect},
      {"POST", "/v1/handoffs", create_handoff, &kDialect},
  };
  return kRoutes;
}

}  // namespace turing::server::openai
