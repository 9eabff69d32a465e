#include "server/anchoring.hpp"

#include "base/text.hpp"

namespace turing::server {
namespace {

constexpr std::string_view kAnchorHeader = "X-Turing-Anchor", kCompressHeader = "X-Turing-Compress";

bool takes_cold_pages(const Exchange& exchange) {
  const std::string word = lower(exchange.header(kCompressHeader));
  if (!word.empty() && word != "true" && word != "false")
    fail("the header {} is '{}', but must be true or false", kCompressHeader, printable(word));
  return word == "true";
}

}  // namespace

void Anchoring::resume(std::span<Request> requests) {
  if (model_.info().task != Task::kGenerate) return;
  PrefixKeeper& keeper = model_.prefixes();
  const bool is_cold = takes_cold_pages(call_.exchange());
  if (is_cold) keeper.require_compression();
  if (const std::string_view name = call_.exchange().header(kAnchorHeader); !name.empty())
    key_ = anchor_key(call_, name);

  const auto heed_client = [&] { call_.heed_client(); };
  for (Request& request : requests) request.takes_cold_pages = is_cold;
  if (key_) {
    keeper.resume(requests.front(), *key_, heed_client);
    request_ = requests.front();
  }
  keeper.resume(requests.subspan(key_ ? 1 : 0), heed_client);
}

void Anchoring::hear(const Event& event) {
  if (!key_ || event.request != 0) return;
  if (const auto* sampled = event.as<Sampled>()) reply_.push_back(sampled->token);
  if (event.as<Finished>() == nullptr) return;
  try {
    model_.prefixes().follow(*key_, request_, reply_, [&] { call_.heed_client(); });
  } catch (const Problem&) {
    throw;
  } catch (const Error& error) {  // the reply is worth more than the anchor's move
    call_.services().models.tell(fmt::format("{} left its anchor as it was: {}", call_.id(), error.what()));
  }
}

bool names_anchor(const Call& call) { return !call.exchange().header(kAnchorHeader).empty(); }

bool is_anchored_or_compressed(const Call& call) {
  return names_anchor(call) || lower(call.exchange().header(kCompressHeader)) == "true";
}

AnchorKey anchor_key(Call& call, std::string_view name) {
  check_anchor_name(name);
  return {call.tenant_name(), call.body().get<std::string>("cache_salt").value_or(""), std::string(name),
          call.summary.model};
}

}  // namespace turing::server
