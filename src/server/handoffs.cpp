#include "server/handoffs.hpp"

#include <cstring>
#include <nlohmann/json.hpp>

#include "engine/handoff/hand_overs.hpp"
#include "server/anchoring.hpp"
#include "server/base64.hpp"

namespace turing::server {

Json describe(const Summary& summary) {
  return {{"head", summary.head}, {"slots", to_base64(summary.slots)}, {"digest", summary.digest}};
}

Json describe(const Lineage& lineage) {
  Json ledger = Json::array();
  for (const auto& [summary, cache, digest] : lineage.ledger)
    ledger.push_back({{"summary", summary}, {"cache", cache}, {"digest", digest}});
  return {{"version", Lineage::kVersion},
          {"token_ids", lineage.tokens},
          {"base", lineage.base},
          {"summary", describe(lineage.summary)},
          {"ledger", std::move(ledger)}};
}

Summary read_summary(Fields& owner) {
  std::optional<Fields> fields = owner.object("summary");
  if (!fields) owner.refuse("summary", "is required");
  const std::optional<std::string> bytes = from_base64(fields->require<std::string>("slots"));
  if (!bytes || bytes->empty() || bytes->size() % sizeof(float) != 0)
    fields->refuse("slots", "must be 32-bit floats in base64");
  Summary summary{.head = fields->require<std::string>("head"),
                  .slots = std::vector<float>(bytes->size() / sizeof(float)),
                  .digest = fields->require<std::string>("digest")};
  std::memcpy(summary.slots.data(), bytes->data(), bytes->size());
  return summary;
}

std::optional<Lineage> read_lineage(Fields& body) {
  std::optional<Fields> fields = body.object("handoff");
  if (!fields) return std::nullopt;
  if (const int version = fields->require<int>("version"); version != Lineage::kVersion)
    fields->refuse("version", fmt::format("is {}, but this server reads {}", version, Lineage::kVersion));
  Lineage lineage{.tokens = fields->list<Token>("token_ids"),
                  .base = fields->require<std::string>("base"),
                  .summary = read_summary(*fields)};
  for (Fields& entry : fields->objects("ledger")) {
    if (lineage.ledger.size() == Lineage::kMostEntries)
      fields->refuse("ledger", fmt::format("is over the limit of {} entries", Lineage::kMostEntries));
    lineage.ledger.push_back({entry.require<std::string>("summary"), entry.require<std::string>("cache"),
                              entry.require<std::string>("digest")});
  }
  return lineage;
}

void receive_handoff(Call& call, ServedModel& model, std::span<Request> requests) {
  const std::optional<Lineage> lineage = read_lineage(call.body());
  if (!lineage) return;
  if (is_anchored_or_compressed(call))
    call.body().refuse("handoff", "cannot be combined with an anchor or compressed pages");
  const auto heed_client = [&] { call.heed_client(); };
  HandOvers(require_slots(model), model.engine(), model.prefixes(), heed_client).resume(requests, *lineage);
}

const std::shared_ptr<const SummarySlots>& require_slots(const ServedModel& model) {
  if (model.summary_slots() == nullptr)
    throw Problem(400, "a hand-over by summary slots needs --summary-head", "no_summary_head");
  return model.summary_slots();
}

}  // namespace turing::server
