#include "server/cluster/splitting.hpp"

#include <nlohmann/json.hpp>

#include "server/anchoring.hpp"
#include "server/cluster/peer_answer.hpp"
#include "server/cluster/peers.hpp"

namespace turing::server::cluster {
namespace {

constexpr char kField[] = "kv_transfer_params";
constexpr std::chrono::milliseconds kTurnInterval{100};

bool is_ticket(std::string_view text) {
  return text.size() == 32 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

void Splitting::prepare(Request& request) {
  std::optional<Fields> wish = call_.body().object(kField);
  if (!wish || model_.info().task != Task::kGenerate) return;
  const bool is_for_decoder = wish->get<bool>("do_remote_decode").value_or(false);
  // The one token is thrown away, and routers ask for it with `ignore_eos`, which no grammar allows.
  if (is_for_decoder && request.end_tokens.empty()) request.binding = nullptr;
  if (request.prefill == Prefill::kTransferred) {  // the decoder's own source reads it
    if (is_for_decoder) request.prefill = Prefill::kAuto;
    return;
  }
  if (request.score_prompt || !request.use_cache || request.given != nullptr) return;
  const Peers* peers = call_.services().peers.get();
  if (is_for_decoder) {
    if (peers == nullptr) call_.body().refuse(kField, "needs a server that has TURING_PEER_KEY");
    if (peers->advertised.is_wildcard()) call_.body().refuse(kField, "needs a server that has --advertise");
    if (call_.is_streamed()) wish->refuse("do_remote_decode", "needs a reply that is not streamed");
    prefills_ = true;
    request.boundaries.push_back(static_cast<int>(request.prompt.size()) - 1);  // for a snapshot of any state
  }
  if (wish->get<bool>("do_remote_prefill").value_or(false)) {
    source_ = {wish->get<std::string>("remote_host").value_or(""), wish->get<int>("remote_port").value_or(0)};
    ticket_ = wish->get<std::string>("remote_request_id").value_or("");
  }
  if (prefills_ || source_) request.prefill = Prefill::kExact;
}

void Splitting::move_pages(Request& request) {
  if (!prefills_ && !source_) return;
  model_.engine().validate(request);
  Services& services = call_.services();
  if (source_) {
    const std::string prompt_digest = Prefix::of(request).digest();
    // An anchor's pages stay as exact as it was asked to be.
    const bool is_coded = services.peers != nullptr && services.peers->options.compresses && !prefills_ &&
                          model_.spill_terms()->coder != nullptr && !names_anchor(call_);
    const bool took_cold_pages =
        std::exchange(request.takes_cold_pages, request.takes_cold_pages || is_coded);
    try {
      fetch(prompt_digest, Prefix::of(request), is_coded);
      services.metrics.moved_pages("in", true, fetched_bytes_);
    } catch (const Problem&) {
      throw;
    } catch (const Error& error) {
      if (fetched_bytes_ == 0) request.takes_cold_pages = took_cold_pages;
      services.metrics.moved_pages("in", false, fetched_bytes_);
      services.models.tell(fmt::format("{} prefills for itself, since the fetch from a peer failed: {}",
                                       call_.id(), error.what()));
    }
  }
  if (prefills_) offered_ = Prefix::of(request);
}

void Splitting::offer_pages() {
  if (!offered_) return;
  Peers& peers = *call_.services().peers;
  call_.add_to_reply(kField, {{"do_remote_prefill", true},
                              {"do_remote_decode", false},
                              {"remote_engine_id", "turing"},
                              {"remote_request_id", peers.held.hold(model_, *std::exchange(offered_, {}))},
                              {"remote_block_ids", nullptr},
                              {"remote_host", peers.advertised.host},
                              {"remote_port", peers.advertised.port},
                              {"tp_size", 1}});
}

// The log takes no text of a request's, so no message quotes the address.
void Splitting::fetch(const std::string& prompt_digest, const Prefix& prefix, bool is_coded) {
  Peers* peers = call_.services().peers.get();
  if (peers == nullptr || !is_peer(*source_, peers->options))
    fail(
        "no --peer has the address that the prefiller advertises, in its reply's remote_host and "
        "remote_port");
  if (!is_ticket(ticket_)) fail("remote_request_id is not one of Turing's");
  const auto heed_client = [&] { call_.heed_client(); };
  while (!peers->fetches.try_acquire_for(kTurnInterval)) heed_client();
  const std::shared_ptr<void> turn(nullptr, [&](void*) { peers->fetches.release(); });

  const Shipment shipment(model_, prefix, is_coded);
  const std::string target =
      fmt::format("{}?version={}&ticket={}&nonce={}&model={}&prompt={}&code={}&from={}", kPagesPath,
                  kShipmentVersion, ticket_, random_id(), shipment.model_digest(), prompt_digest,
                  shipment.code_digest(), shipment.whole_pages());
  PeerAnswer answer(*source_, target, peers->options);
  shipment.receive(shipment.whole_pages(), Seal(peers->options.key, target), [&](int64_t bytes) {
    std::string frame = answer.read(bytes, heed_client);
    fetched_bytes_ += bytes;
    return frame;
  });
  fetched_ = peers->held.claim(peers->held.hold(model_, prefix));
}

}  // namespace turing::server::cluster
