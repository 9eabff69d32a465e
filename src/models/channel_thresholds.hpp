#pragma once

#include <span>
#include <vector>

#include "formats/fitted.hpp"
#include "models/feed_forward.hpp"

// What is fitted so that decoding can skip any share of the feed-forward weights.
namespace turing {

inline constexpr char kThresholdsKind[] = "channel-thresholds";
inline constexpr double kMostSparsity = 0.57;

// Where channels are skipped. Each layer has two sites: the inputs of its gate and up, and then those of
// down. A channel's score is its magnitude times the length of its weights.
struct Site {
  static constexpr int kQuantiles = 64;

  std::vector<float> lengths;    // [channels]
  std::vector<float> quantiles;  // [kQuantiles]: i / kQuantiles of all scores are below the ith
  float sensitivity = 0;         // the KL divergence that a unit of skipped squared score causes
};

// Unsigned.
Fitted store_sites(std::span<const Site> sites);
// Fails where there are none, or they are another model's.
std::vector<Site> read_sites(const Checkpoint& checkpoint, std::span<const FeedForward> branches);

// For each site, the magnitude below which each channel is skipped. Together they skip `share` of the bytes
// of the branches' columns, at the least harm.
std::vector<std::vector<float>> deal_cutoffs(std::span<const Site> sites,
                                             std::span<const FeedForward> branches, double share);

}  // namespace turing
