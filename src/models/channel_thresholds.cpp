#include "models/channel_thresholds.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "base/error.hpp"
#include "formats/columns.hpp"

namespace turing {
namespace {

constexpr int kThresholdsVersion = 1;
// No site loses more than this many quantiles. Beyond them, harm outgrows the squared scores.
constexpr int kMostSkipped = 58;

std::string entry(const char* name, size_t site) {
  return fmt::format("{}.{}.{}", site / 2, site % 2 == 0 ? "inputs" : "hidden", name);
}

ColumnLayout layout_of(const MatrixUse& use) { return column_layout(use.type, use.rows, use.columns); }
double column_bytes(const MatrixUse& use) { return static_cast<double>(layout_of(use).bytes); }
double code_bytes(const MatrixUse& use) { return static_cast<double>(layout_of(use).code_bytes()); }

double share_below(const Site& site, double score) {
  const auto above = std::ranges::upper_bound(site.quantiles, score);
  const auto steps = static_cast<double>(above - site.quantiles.begin() - 1);
  return (steps + (above == site.quantiles.end() ? 0 : (score - above[-1]) / (*above - above[-1]))) /
         Site::kQuantiles;
}

}  // namespace

Fitted store_sites(std::span<const Site> sites) {
  Fitted fitted{fmt::format("the {}", kThresholdsKind)};
  fitted.record.set("version", int64_t{kThresholdsVersion});
  fitted.record.set("channels", static_cast<int64_t>(sites.back().lengths.size()));
  for (size_t index = 0; index < sites.size(); ++index) {
    fitted.entries[entry("lengths", index)] = sites[index].lengths;
    fitted.entries[entry("quantiles", index)] = sites[index].quantiles;
    fitted.entries[entry("sensitivity", index)] = std::vector{sites[index].sensitivity};
  }
  return fitted;
}

std::vector<Site> read_sites(const Checkpoint& checkpoint, std::span<const FeedForward> branches) {
  const auto reader = checkpoint.fitted().find(kThresholdsKind);
  if (reader == checkpoint.fitted().end())
    fail(
        "--sparsity needs fitted thresholds, and this model has none; make them with turing calibrate MODEL "
        "-o X.tgate --sparsity 0.4");
  const Fitted fitted = reader->second();
  fitted.record.require("version", int64_t{kThresholdsVersion});
  fitted.require_made_for(checkpoint);
  // A mask changes nothing that the signature samples.
  if (fitted.record.integer("channels", 1, INT32_MAX) != branches.back().down.columns)
    fitted.record.refuse("channels", fmt::format("but this model has {}", branches.back().down.columns));

  std::vector<Site> sites;
  for (size_t index = 0; index < 2 * branches.size(); ++index) {
    const FeedForward& branch = branches[index / 2];
    const Site& site = sites.emplace_back(
        Site{fitted.vector(entry("lengths", index), (index % 2 == 0 ? branch.gate : branch.down).columns),
             fitted.vector(entry("quantiles", index), Site::kQuantiles),
             fitted.vector(entry("sensitivity", index), 1).front()});
    if (site.sensitivity <= 0 || std::ranges::min(site.lengths) < 0 || site.quantiles.front() != 0 ||
        !std::ranges::is_sorted(site.quantiles))
      fail("{} is damaged: the numbers of layer {} are out of their range", fitted.origin, index / 2);
  }
  return sites;
}

std::vector<std::vector<float>> deal_cutoffs(std::span<const Site> sites,
                                             std::span<const FeedForward> branches, double share) {
  std::vector<double> skippable;  // by site; scales are read whatever is skipped
  double all = 0;
  for (const auto& [gate, up, down] : branches) {
    skippable.insert(skippable.end(), {code_bytes(gate) + code_bytes(up), code_bytes(down)});
    all += column_bytes(gate) + column_bytes(up) + column_bytes(down);
  }
  // A channel is skipped when its harm for each byte saved is below one price, which is the same everywhere.
  const auto threshold = [&](size_t index, double log_price) {
    const Site& site = sites[index];
    const double bytes = skippable[index] / static_cast<double>(site.lengths.size());
    return std::min<double>(std::sqrt(std::exp2(log_price) * bytes / site.sensitivity),
                            site.quantiles[kMostSkipped]);
  };
  double low = -500, high = 500;
  for (int round = 0; round < 40; ++round) {
    const double middle = std::midpoint(low, high);
    double skipped = 0;
    for (size_t index = 0; index < sites.size(); ++index)
      skipped += skippable[index] * share_below(sites[index], threshold(index, middle));
    (skipped < share * all ? low : high) = middle;
  }

  std::vector<std::vector<float>> cutoffs(sites.size());
  for (size_t index = 0; index < sites.size(); ++index) {
    const double score = threshold(index, high);
    for (const float length : sites[index].lengths)
      cutoffs[index].push_back(
          static_cast<float>(length > 0 ? std::min<double>(score / length, FLT_MAX) : FLT_MAX));
  }
  return cutoffs;
}

}  // namespace turing
