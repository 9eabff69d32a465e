// Fits thresholds or a mask on some tokens, and writes as raw floats the logits of those tokens, and then
// each site's cutoffs.
#include <cstdio>
#include <sstream>

#include "compute/cpu/cpu_backend.hpp"
#include "fit/plain_reader.hpp"
#include "fit/pruning_fit.hpp"
#include "fit/pruning_mask.hpp"

namespace {

using namespace turing;

void write(std::span<const float> values) {
  std::fwrite(values.data(), sizeof(float), values.size(), stdout);
}

void write_logits(const Checkpoint& checkpoint, const Chunk& text) {
  const auto backend = make_cpu_backend(2);
  const auto model = load_model(checkpoint, *backend);
  const Rows logits = PlainReader(*model, static_cast<int>(text.size())).read(text);
  write({logits.data, logits.size()});
}

void run(const std::vector<std::string>& args) {
  if (args.size() != 4) fail("usage: pruning_probe MODEL ID,ID,... sparsity|mask SHARE");
  std::vector<Chunk> chunks(1);
  std::istringstream ids(args[1]);
  for (std::string id; std::getline(ids, id, ',');) chunks[0].push_back(std::stoi(id));
  const auto checkpoint = open_checkpoint(args[0]);
  const double share = std::stod(args[3]);
  if (args[2] == "mask")
    return write_logits(mask_channels(*checkpoint, chunks, make_cpu_backend(1), share, [](int) {}),
                        chunks[0]);

  const Fitted fitted = fit_thresholds(*checkpoint, chunks, make_cpu_backend(1), "tiny", [](int, int) {});
  checkpoint->set_fitted(kThresholdsKind, [&] { return Fitted(fitted); });
  checkpoint->set_modes({.sparsity = share});
  write_logits(*checkpoint, chunks[0]);
  const ModelInfo info = describe_model(*checkpoint);
  const std::vector<FeedForward> branches = feed_forwards_of(info);
  for (const auto& cutoffs : deal_cutoffs(read_sites(*checkpoint, branches), branches, share)) write(cutoffs);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run({argv + 1, argv + argc});
  } catch (const Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
