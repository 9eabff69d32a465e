#include "server/transferring.hpp"

#include <algorithm>
#include <atomic>

#include "engine/parcels/transfer.hpp"
#include "engine/prefiller.hpp"
#include "server/anchoring.hpp"

namespace turing::server {
namespace {

// Of keys and values that all requests together carry from a source. What does not fit is read again.
constexpr int64_t kMostCarriedBytes = 512 << 20;
// Are copied between two of the source's steps.
constexpr int kTokensAtOnce = 256;

class Carried : public std::vector<Prefiller::Recalled> {
 public:
  Carried() = default;
  Carried(const Carried&) = delete;
  ~Carried() { all_bytes_ -= bytes_; }

  bool make_room(int64_t bytes) {
    if ((all_bytes_ += bytes) <= kMostCarriedBytes) {
      bytes_ += bytes;
      return true;
    }
    all_bytes_ -= bytes;
    return false;
  }

 private:
  static inline std::atomic<int64_t> all_bytes_;
  int64_t bytes_ = 0;
};

Prefiller::Recollection recall(ServedModel& source, ServedModel& target, const Request& request) {
  const std::span<const Token> tokens = std::span(request.prompt).first(request.given->terms.tokens);
  const auto cached_in = [&](ServedModel& model, const std::string& tree) {
    int count = 0;
    model.engine().between_steps(
        [&](Engine& engine) { count = engine.cached_pages().resumable(tree, tokens); });
    return count;
  };
  const std::string tree = tree_name(request.cache_scope, false);
  const int known = cached_in(source, tree);
  const auto carried = std::make_shared<Carried>();
  try {
    for (int first = known > 0 ? cached_in(target, tree_name(request)) : 0; first < known;
         first += kTokensAtOnce) {
      const int end = std::min(first + kTokensAtOnce, known);
      if (!carried->make_room(source.info().page_bytes / kPageTokens * (end - first))) break;
      source.engine().between_steps([&](Engine& engine) {
        carried->push_back({first, end, engine.cached_pages().recall(tree, tokens.first(end), first)});
      });
    }
  } catch (const PagesGone&) {  // NOLINT(bugprone-empty-catch): the rest is read again
  }
  return carried;
}

}  // namespace

void offer_transfers(Call& call, ServedModel& model, std::span<Request> requests) {
  Prefiller* prefiller = model.prefiller();
  if (prefiller == nullptr) return;
  const bool is_kept = is_anchored_or_compressed(call);
  Services& services = call.services();
  Lease source = services.source ? services.models.lease_if_loaded(services.source->path) : nullptr;
  if (source != nullptr &&
      (source->device() != model.device() || !prefiller->can_recall_from(source->info(), source->context())))
    source = nullptr;
  std::span<const Token> last;  // the options of one prompt come together, and share what is recalled
  Prefiller::Recollection recalled;
  for (Request& request : requests) {
    if (request.given != nullptr) continue;
    if (is_kept && request.prefill == Prefill::kTransferred)
      fail("an anchor's pages are exact, and only those are compressed, so prefill cannot be transferred");
    if (is_kept) request.prefill = Prefill::kExact;
    model.engine().validate(request);
    request.given = prefiller->offer(request);
    if (request.given == nullptr) continue;
    request.prefill = Prefill::kTransferred;
    if (source == nullptr || !request.use_cache) continue;
    const std::span<const Token> tokens = std::span(request.prompt).first(request.given->terms.tokens);
    if (!std::ranges::equal(tokens, std::exchange(last, tokens))) {
      call.heed_client();
      recalled = recall(*source, model, request);
    }
    request.given = prefiller->offer(request, recalled);
  }
}

}  // namespace turing::server
