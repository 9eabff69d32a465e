#include "engine/prefiller.hpp"

#include <algorithm>
#include <utility>

#include "engine/parcels/transfer.hpp"
#include "models/blocks/attention.hpp"
#include "models/cache_mapper.hpp"
#include "models/programs.hpp"
#include "models/transformer.hpp"

namespace turing {
namespace {

// The rows of one sequence's batch that lie from the position `first` to `end`.
class Slice {
 public:
  Slice(const Batch& whole, int first, int end, int program) : sequence_{0, end - first, 0}, batch_(whole) {
    const int skipped = first - whole.positions.front();
    for (auto* values : {&batch_.tokens, &batch_.positions, &batch_.slots, &batch_.window_slots,
                         &batch_.horizons, &batch_.coordinates}) {
      const size_t each = values->size() / whole.rows();
      *values = values->subspan(skipped * each, (end - first) * each);
    }
    batch_.sequences = {&sequence_, 1};
    batch_.program = program;
  }
  Slice(const Slice&) = delete;

  const Batch& batch() const { return batch_; }

 private:
  SequenceRows sequence_;
  Batch batch_;
};

}  // namespace

class Prefiller::Offer final : public Given {
 public:
  Offer(Terms terms, Prefiller& prefiller, Recollection recalled)
      : Given(std::move(terms)), prefiller_(prefiller), recalled_(std::move(recalled)) {}

  void write(CachedPages& /*own*/, const Batch& rows) const override {
    prefiller_.write(rows, recalled_ != nullptr ? std::span(*recalled_) : std::span<const Recalled>());
  }

 private:
  Prefiller& prefiller_;
  Recollection recalled_;
};

Prefiller::Prefiller(const TransferMap& map, std::unique_ptr<Model> source, Model& target, Backend& backend,
                     const StepLimits& limits, PageCounts pages, int shortest_prompt)
    : source_(std::move(source)),
      target_(target),
      backend_(backend),
      limits_{std::min(limits.rows, CacheMapper::kMostRows), 1, 0,
              std::min(limits.context, source_->info().context)},
      native_head_(map.native_head),
      native_tail_(map.native_tail),
      shortest_prompt_(shortest_prompt) {
  source_->reserve_own(limits_, pages.full);
  mapper_ = std::make_unique<CacheMapper>(map, *source_, target, backend, limits_.rows);
  const int64_t read = source_->info().prefill_weights * mapper_->source_layers() / source_->info().layers;
  work_percent_ = static_cast<int>(1 + 100 * (read + map.multiplications()) / target.info().prefill_weights);
}

Prefiller::~Prefiller() = default;

int Prefiller::span_of(const Request& request) const {
  return (request.score_prompt ? request.first_scored : static_cast<int>(request.prompt.size())) -
         native_tail_;
}

std::string Prefiller::obstacle(const Request& request) const {
  if (!request.tiles.empty()) return "it has images";
  if (request.adapter != nullptr) return "the map was fitted without the adapter";
  if (span_of(request) > limits_.context)
    return fmt::format("the source reads only {} tokens", limits_.context);
  if (std::ranges::any_of(request.prompt, [&](Token token) { return token >= source_->info().vocabulary; }))
    return "it has a token that the source lacks";
  if (request.score_prompt && request.first_scored == 1)
    return "all of it is scored, which leaves nothing to transfer";
  return "";
}

void Prefiller::require_suited(const Request& request) const {
  if (const std::string why = obstacle(request); !why.empty())
    fail("the prompt cannot be transferred: {}", why);
}

std::shared_ptr<const Given> Prefiller::offer(const Request& request, Recollection recalled) {
  const bool is_wanted = request.prefill == Prefill::kTransferred ||
                         (request.prefill == Prefill::kAuto && !request.score_prompt &&
                          std::ssize(request.prompt) >= shortest_prompt_);
  if (!is_wanted || span_of(request) <= native_head_ || !obstacle(request).empty()) return nullptr;
  const Given::Terms terms{.tokens = span_of(request),
                           .name = "transfer",
                           .work_percent = work_percent_,
                           .mapped_tokens = span_of(request) - native_head_};
  return std::make_shared<Offer>(terms, *this, std::move(recalled));
}

bool Prefiller::can_recall_from(const ModelInfo& source, int context) const {
  const auto turns_alike = [&](const Attention* layer) {
    const std::optional<Rotaries>& rotaries = layer->parts().rotaries;
    return !rotaries ||
           (context > rotaries->trained_context) == (limits_.context > rotaries->trained_context);
  };
  return source.has_plain_cache && source.window == 0 && source.page_bytes == source_->info().page_bytes &&
         std::ranges::all_of(source_->transformer()->attention_layers(), turns_alike);
}

void Prefiller::copy_pages(const StepPlan& plan) {
  for (const auto [kind, from, to] : plan.copies) {
    if (kind == PageKind::kFull) source_->copy_page(kind, from, to);
  }
}

void Prefiller::write(const Batch& rows, std::span<const Recalled> recalled) {
  const int first = rows.positions.front(), end = first + rows.rows();
  for (int from = first; from < end; from += limits_.rows) {
    const Slice slice(rows, from, std::min(from + limits_.rows, end), programs::kTransferMap);
    read(slice.batch(), recalled);
    mapper_->map(slice.batch());
  }
  // Attention leans on the first tokens, whose keys and values are unlike any that a map was fitted to.
  if (first < native_head_) target_.forward(Slice(rows, first, std::min(native_head_, end), 0).batch(), {});
}

// Fills the source's pages.
void Prefiller::read(const Batch& rows, std::span<const Recalled> recalled) {
  const int end = rows.positions.back() + 1;
  for (int first = rows.positions.front(), until = 0; first < end; first = until) {
    const auto next = std::ranges::upper_bound(recalled, first, {}, &Recalled::end);
    const bool is_recalled = next != recalled.end() && next->first <= first;
    until = next == recalled.end() ? end : std::min(end, is_recalled ? next->end : next->first);
    const Slice slice(rows, first, until, programs::kTransferSource);
    if (is_recalled) {
      const size_t stride = next->numbers.size() / source_->info().layers;
      const size_t skipped = stride / (next->end - next->first) * (first - next->first);
      restore_rows(*source_, backend_, std::span(next->numbers).subspan(skipped), stride, slice.batch());
    } else {
      source_->remember(slice.batch(), mapper_->source_layers());
      source_tokens_ += until - first;
    }
  }
}

}  // namespace turing
