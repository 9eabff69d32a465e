#include "cli/calibrator.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "cli/contenders.hpp"
#include "cli/short_name.hpp"
#include "cli/stage.hpp"
#include "cli/transfer_trial.hpp"
#include "engine/parcels/cold_code.hpp"
#include "fit/cache_fit.hpp"
#include "fit/cold_fit.hpp"
#include "fit/pruning_fit.hpp"
#include "fit/pruning_mask.hpp"
#include "fit/transfer/map_fit.hpp"
#include "models/cache_basis.hpp"
#include "models/channel_thresholds.hpp"
#include "runtime/lossy_modes.hpp"

namespace turing::cli {
namespace {

constexpr int kDefaultChunk = 2048, kDefaultFitTokens = 8192;
// A map has far more numbers than any other fit, and needs more and more varied text.
constexpr int kTransferChunk = 1024, kTransferFitTokens = 65536;
constexpr int kLeastTrustedChunk = 1024;
constexpr size_t kTokensForSkippedShare = 512;
// Between the settings that `--max-kl` tries.
constexpr double kShrinkingStep = 0.25, kSparsityStep = 0.02;
constexpr int kCacheRungs = static_cast<int>((kMostShrinking - kLeastShrinking) / kShrinkingStep) + 1;

int longest_of(std::span<const Chunk> chunks) {
  return static_cast<int>(std::ranges::max_element(chunks, {}, &Chunk::size)->size());
}

int chunk_for(const CalibrateFlags& flags, const ModelInfo& info) {
  if (flags.context > 0) return flags.context;
  int64_t chunk = flags.source.empty() ? kDefaultChunk : kTransferChunk;
  for (const Variant& variant : flags.variants) {
    if (flags.price_tokens > 0) chunk = std::max(chunk, least_chunk(variant));
  }
  return static_cast<int>(std::min<int64_t>(chunk, info.context));
}

// The default is two chunks, and stays so where a budget has lengthened them.
int price_tokens_for(const CalibrateFlags& flags, int chunk) {
  if (flags.context > 0 || flags.price_tokens != CalibrateFlags().price_tokens) return flags.price_tokens;
  return static_cast<int>(std::clamp<int64_t>(int64_t{2} * chunk, flags.price_tokens, INT32_MAX));
}

}  // namespace

Calibrator::Calibrator(const CalibrateFlags& flags, const ModelFiles& files, FittedKinds& fitted)
    : flags_(flags),
      files_(files),
      fitted_(fitted),
      chunk_(chunk_for(flags, files.info)),
      fit_tokens_(flags.fit_tokens > 0   ? flags.fit_tokens
                  : flags.source.empty() ? kDefaultFitTokens
                                         : kTransferFitTokens),
      price_tokens_(price_tokens_for(flags, chunk_)) {
  if (chunk_ > files.info.context)
    fail("a context of {} tokens is longer than the model's, {}", chunk_, files.info.context);
  if (flags.price_tokens > 0 && flags.price_tokens < kLeastCalibrationTokens)
    fail("a price needs at least {} tokens, not {}", kLeastCalibrationTokens, flags.price_tokens);
  if (flags.max_kl && flags.price_tokens == 0) fail("--max-kl needs prices, so --price-tokens cannot be 0");
}

std::vector<std::string> Calibrator::calibrate_modes() {
  const int priced_chunk = price_tokens_ > 0 ? std::min(chunk_, price_tokens_) : chunk_;
  CalibrationPlan plan(flags_, priced_chunk);
  plan.sift(*files_.checkpoint, priced_chunk,
            priced_chunk == files_.info.context ? "which is beyond the model's context"
                                                : "by --context and --price-tokens");
  const auto is_due = [&](const std::string& kind) { return flags_.refits || !fitted_.contains(kind); };
  take_text(std::ranges::any_of(plan.kinds(), is_due));
  if (!text_.price.empty())
    plan.sift(*files_.checkpoint, longest_of(text_.price), "by a --text of four times that");

  read_earlier_prices();
  for (const std::string& kind : plan.kinds()) {
    if (is_due(kind)) {
      fit(kind);
    } else {
      tell(fmt::format("keeping the {} that was fitted before; --refit replaces it", kind));
    }
  }

  std::vector<Variant> searched, warm, cold;
  for (const Variant& variant : plan.variants())
    (flags_.max_kl && is_searched(variant) ? searched
     : variant.cold.empty()                ? warm
                                           : cold)
        .push_back(variant);
  if (!text_.price.empty() && !(searched.empty() && warm.empty())) {
    Referee pricer = referee_of(text_.price);
    if (!searched.empty()) search(searched, pricer);
    for (Price& price : measure(pricer, warm, "measuring the prices")) keep(std::move(price));
  }
  if (!text_.price.empty() && !cold.empty()) {
    Referee pricer = referee_of(text_.price, true);
    for (Price& price : measure(pricer, cold, "measuring the price of cold pages")) keep(std::move(price));
  }
  fitted_.erase(kPricesKind);
  if (!prices_.empty()) fitted_.emplace(kPricesKind, store_prices(prices_, *files_.checkpoint));
  return findings_;
}

std::vector<std::string> Calibrator::calibrate_mask(std::optional<Checkpoint>& masked) {
  if (const std::string obstacle = pruning_obstacle(*files_.checkpoint); !obstacle.empty())
    fail("cannot mask this model: {}", obstacle);
  check_mask(*flags_.mask);
  take_text(true);
  const Stage stage("choosing the mask");
  masked = mask_channels(*files_.checkpoint, text_.fit, cpu(), *flags_.mask,
                         [&](int done) { stage(done / static_cast<double>(text_.fit.size())); });
  if (text_.price.empty()) return {};

  const auto open_masked = [&] {
    ModelFiles files = open();
    *files.checkpoint = *masked;
    files.info = describe_model(*masked);
    return files;
  };
  const Entrant entrant =
      enter(open_masked(), open_masked, {}, flags_.model.runtime, longest_of(text_.price));
  const std::vector<Verdict> verdicts =
      referee_of(text_.price).judge(std::span(&entrant.contender, 1), Stage("measuring its price"));
  Price price = price_of(verdicts[1], verdicts[0]);
  price.mask = *flags_.mask;
  price.saving = fmt::format("{} of weights, not {}", format_bytes(entrant.weight_bytes),
                             format_bytes(files_.info.weight_bytes));
  keep(std::move(price));
  fitted_.insert_or_assign(kPricesKind, store_prices(prices_, *masked));
  return findings_;
}

std::vector<std::string> Calibrator::calibrate_transfer() {
  const ModelFiles source = open_model(flags_.source, "", download_progress(), hub::kNoProjector);
  check_pair(source, files_, flags_.source, chunk_);
  if (price_tokens_ < 2 * chunk_)
    fail("a transfer is priced on at least two chunks, so --price-tokens must be {} or more", 2 * chunk_);
  cpu_for(source.info);
  transfer::check_room(source.info, files_.info, fit_tokens_, price_tokens_);
  take_text(true);
  const TransferTrial trial(text_.price);

  const Stage stage("fitting the transfer");
  const auto make_cpu = [this](const ModelInfo& info) { return cpu_for(info); };
  TransferMap map = transfer::fit_map(*source.checkpoint, *files_.checkpoint, text_.fit, text_.search,
                                      make_cpu, threads_of(flags_.model.runtime), stage);
  map.source_name = short_name(flags_.source);
  read_earlier_prices();
  drop_prices([](const Price& price) { return depends_on(price, kTransferKind); });
  fitted_.insert_or_assign(
      kTransferKind,
      store_transfer_map(map, *files_.checkpoint, short_name(flags_.model.name), *source.checkpoint));

  const TransferTrial::Result result =
      trial.hold([this] { return open(); }, flags_.source, flags_.model.runtime);
  print(result.table());
  if (!result.is_worthwhile())
    fail("{} does not transfer to this model: {}", flags_.source, result.summary());
  Price price = price_of(result.transferred, result.exact);
  price.source = map.source_name;
  price.saving = result.summary();
  findings_.push_back("transfer: " + map.describe());
  keep(std::move(price));
  fitted_.insert_or_assign(kPricesKind, store_prices(prices_, *files_.checkpoint));
  return findings_;
}

void Calibrator::read_earlier_prices() {
  try {
    prices_ = read_prices(*open().checkpoint);
  } catch (const Error& error) {
    tell(fmt::format("the earlier prices are dropped: {}", error.what()));
  }
}

// With what has been fitted so far.
ModelFiles Calibrator::open() const {
  const ModelFlags& model = flags_.model;
  ModelFiles files = open_model(model.name, model.quant, {}, model.projector);
  for (const auto& [kind, fitted] : fitted_)
    files.checkpoint->set_fitted(kind, [copy = fitted] { return copy; });
  return files;
}

// Fits look at activations, in the host's memory.
std::unique_ptr<Backend> Calibrator::cpu_for(const ModelInfo& info) const {
  RuntimeOptions options = flags_.model.runtime;
  options.device = Device::kCpu;
  options.context = chunk_;
  options.speculation.is_on = false;
  Placement placement = place(info, options);
  if (placement.shared)
    fail("a fit needs all of the model's experts in memory, which takes {}; see --memory and --quant",
         format_bytes(least_resident_bytes(info, options)));
  return std::move(placement.backend);
}

void Calibrator::take_text(bool fits) {
  if (fits) cpu();  // so that too little memory shows before the model writes
  const TextSizes sizes{chunk_, fits ? fit_tokens_ : 0,
                        flags_.max_kl || !flags_.source.empty() ? price_tokens_ : 0, price_tokens_};
  if (flags_.text) {
    text_ = read_calibration_text(*flags_.text, *files_.text.tokenizer, sizes);
  } else if (sizes.fit + sizes.price > 0) {
    text_ = write_calibration_text(open(), flags_.model.runtime, sizes);
  }
}

void Calibrator::fit(const std::string& kind) {
  const ModelFiles files = open();
  const Checkpoint& checkpoint = *files.checkpoint;
  const Tokenizer& tokenizer = *files.text.tokenizer;
  const std::string name = short_name(flags_.model.name);
  const Stage stage(fmt::format("fitting the {}", kind));
  if (kind == kCacheBasisKind) {
    if (const int chunk = longest_of(text_.fit); chunk < std::min(kLeastTrustedChunk, files.info.context))
      tell(
          fmt::format("a basis fitted on chunks of only {} tokens may lose far more in longer contexts than "
                      "its price shows",
                      chunk));
    if (fitted_.contains(kind) && !flags_.max_kl)
      tell(fmt::format("{} goes back to its usual size, if --max-kl had chosen another", kSearchedKv));
    if (fitted_.erase(kColdCodeKind) > 0)
      tell(fmt::format("the {} goes with the old basis; --cold fits it again", kColdCodeKind));
    fitted_.insert_or_assign(
        kind, fit_cache_basis(checkpoint, text_.fit, cpu(), threads_of(flags_.model.runtime), name,
                              [&](int done) { stage(done / static_cast<double>(text_.fit.size())); }));
  } else if (kind == kColdCodeKind) {
    fitted_.insert_or_assign(kind, fit_cold_code(checkpoint, tokenizer, text_.fit, cpu(), name));
  } else {
    const auto on_progress = [&](int done, int all) { stage(static_cast<double>(done) / all); };
    fitted_.insert_or_assign(kind, fit_thresholds(checkpoint, text_.fit, cpu(), name, on_progress));
  }
  drop_prices([&](const Price& price) { return depends_on(price, kind); });
}

Referee Calibrator::referee_of(std::span<const Chunk> chunks, bool is_cold) const {
  std::vector<Sample> samples;
  for (const Chunk& chunk : chunks) samples.push_back({chunk});
  if (is_cold) std::ranges::for_each(samples, leave_prefix_to_go_cold);
  const Entrant exact = enter(
      files_, [this] { return open(); }, {}, flags_.model.runtime, chunk_);
  return {samples, exact.contender, {files_.info.vocabulary, room_for_predictions()}};
}

std::vector<Price> Calibrator::measure(Referee& referee, std::span<const Variant> variants,
                                       const std::string& stage) const {
  if (variants.empty()) return {};
  const ModelFiles files = open();
  std::vector<Contender> contenders;
  std::vector<double> token_bytes;
  for (const Variant& variant : variants) {
    Entrant entrant = enter(
        files, [this] { return open(); }, variant, flags_.model.runtime, chunk_);
    contenders.push_back(std::move(entrant.contender));
    token_bytes.push_back(entrant.token_bytes);
  }
  const std::vector<Verdict> verdicts = referee.judge(contenders, Stage(stage));

  std::vector<Price> prices;
  for (size_t index = 0; index < variants.size(); ++index) {
    Price& price = prices.emplace_back(price_of(verdicts[index + 1], verdicts[0]));
    price.modes = variants[index].modes;
    price.cold = variants[index].cold;
    if (const double ratio = cache_growth(files.info) / token_bytes[index]; ratio > 1)
      price.saving = fmt::format("{:.2f}x smaller", ratio);
  }
  return prices;
}

Price Calibrator::price_of(const Verdict& verdict, const Verdict& exact) const {
  return {.perplexity = verdict.perplexity,
          .exact_perplexity = exact.perplexity,
          .kl_divergence = verdict.kl_divergence,
          .top1_agreement = verdict.top1_agreement,
          .tokens = static_cast<int>(verdict.tokens),
          .context = longest_of(text_.price),
          .text = text_.name};
}

void Calibrator::search(std::span<const Variant> variants, Referee& pricer) {
  Referee searcher = referee_of(text_.search);
  std::vector<std::string> choices, misses;
  const auto settle = [&](const Ladder& ladder) {
    const Price price = climb(ladder, searcher, pricer);
    if (!is_within_budget(price)) {
      misses.push_back("even " + list_entry(price));
      return false;
    }
    drop_prices(
        [&](const Price& old) { return old.modes.kv == kSearchedKv && price.modes.kv == kSearchedKv; });
    choices.push_back(price.modes.sparsity > 0 ? fmt::format("--sparsity {}", price.modes.sparsity)
                                               : "--kv " + price.modes.kv);
    keep(price);
    return true;
  };

  if (std::ranges::count(variants, Variant{{.kv = kSearchedKv}}) > 0) {
    Fitted& basis = fitted_.at(kCacheBasisKind);
    Fitted before = basis;
    const auto set = [&](int rung) {
      set_cache_setting(basis, kSearchedKv, kLeastShrinking + rung * kShrinkingStep);
      return Variant{{.kv = kSearchedKv}};
    };
    if (!settle({kCacheRungs, set})) basis = std::move(before);
  }
  double most = 0;
  for (const Variant& variant : variants) most = std::max(most, variant.modes.sparsity);
  if (most > 0) {
    const int rungs = std::max(static_cast<int>(std::ceil(most / kSparsityStep - 1e-9)), 1);
    settle({rungs, [&](int rung) {
              return Variant{
                  {.sparsity = std::min(most, std::round(100 * kSparsityStep * (rung + 1)) / 100)}};
            }});
  }

  if (choices.empty()) fail("nothing stays within a KL of {}: {}", *flags_.max_kl, fmt::join(misses, "; "));
  for (const std::string& miss : misses)
    findings_.push_back(fmt::format("no setting stays within a KL of {}: {}", *flags_.max_kl, miss));
  findings_.push_back(fmt::format("the most within a KL of {}{}: {}", *flags_.max_kl,
                                  choices.size() > 1 ? ", each alone" : "", fmt::join(choices, " or ")));
}

// The text that gives the price can only send the choice back down.
Price Calibrator::climb(const Ladder& ladder, Referee& searcher, Referee& pricer) const {
  const auto try_rung = [&](int rung, Referee& referee, const char* verb) {
    const Variant variant = ladder.set(rung);
    return measure(
        referee, std::span(&variant, 1),
        fmt::format("{} {}, setting {} of {}", verb, label_of(variant), rung + 1, ladder.rungs))[0];
  };
  int low = 0;
  for (int high = ladder.rungs; high - low > 1;) {
    const int middle = (low + high) / 2;
    (is_within_budget(try_rung(middle, searcher, "trying")) ? low : high) = middle;
  }
  for (;; --low) {
    Price price = try_rung(low, pricer, "pricing");
    if (low == 0 || is_within_budget(price)) return price;
  }
}

bool Calibrator::is_within_budget(const Price& price) const {
  return price.kl_divergence <= *flags_.max_kl && !price.breaks_model();
}

void Calibrator::drop_prices(FunctionRef<bool(const Price&)> is_void) {
  std::vector<std::string> names;
  for (const Price& price : prices_) {
    if (is_void(price)) names.push_back(name_of(price));
  }
  if (!names.empty()) tell(fmt::format("the earlier prices of {} no longer hold", fmt::join(names, "; ")));
  std::erase_if(prices_, is_void);
}

// Losses grow with the context, so a price from a shorter one would flatter.
void Calibrator::keep(Price price) {
  const auto earlier = std::ranges::find(prices_, name_of(price), name_of);
  if (earlier != prices_.end() && earlier->context > price.context &&
      earlier->kl_divergence > price.kl_divergence) {
    findings_.push_back(
        fmt::format("{}; the file keeps its price at a context of {}", list_entry(price), earlier->context));
    return;
  }
  if (price.modes.sparsity > 0) {
    const ModelFiles files = open();
    files.checkpoint->set_modes({.sparsity = price.modes.sparsity});
    Chunk chunk = text_.price.front();
    chunk.resize(std::min(chunk.size(), kTokensForSkippedShare));
    const double skipped = measure_skipped_share(*files.checkpoint, std::span(&chunk, 1), cpu());
    price.saving += fmt::format("{}{:.1f}% skipped", price.saving.empty() ? "" : ", ", 100 * skipped);
  }
  findings_.push_back(list_entry(price));
  std::erase_if(prices_, [&](const Price& old) { return name_of(old) == name_of(price); });
  prices_.push_back(std::move(price));
}

}  // namespace turing::cli
