#pragma once

#include <algorithm>
#include <functional>
#include <random>
#include <vector>

#include "base/arithmetic.hpp"
#include "models/model.hpp"
#include "support/tiny_model.hpp"

namespace turing {

using Prompt = std::vector<Token>;

inline Prompt random_prompt(int length) {
  std::mt19937 random(length);
  Prompt prompt(length);
  for (Token& token : prompt) token = static_cast<Token>(random() % TinyModel().vocabulary);
  return prompt;
}

// Runs prompts side by side, `chunk` tokens of each a step, with their pages interleaved in the cache.
// Returns each prompt's logits, end to end, at the positions p for which (p + 1) % `stride` is 0.
// With `adapt`, which fills slot 0, every row uses that slot.
inline std::vector<std::vector<float>> run_prompts(Model& model, Backend& backend,
                                                   const std::vector<Prompt>& prompts, int chunk,
                                                   int stride = 1,
                                                   const std::function<void(const StepLimits&)>& adapt = {}) {
  const int count = static_cast<int>(prompts.size());
  const int longest = static_cast<int>(std::ranges::max(prompts, {}, &Prompt::size).size());
  const auto page = [&](int prompt, int position) { return position / kPageTokens * count + prompt; };
  const StepLimits limits{count * chunk, count, count * chunk, longest};
  model.reserve(limits, {count * divide_up(longest, kPageTokens), 0, count});
  if (adapt) adapt(limits);

  std::vector<std::vector<float>> logits(count);
  for (int start = 0; start < longest; start += chunk) {
    std::vector<int32_t> tokens, positions, slots, pages, outputs, owners, states;
    std::vector<SequenceRows> sequences;
    for (int prompt = 0; prompt < count; ++prompt) {
      const int end = std::min(start + chunk, static_cast<int>(prompts[prompt].size()));
      if (end <= start) continue;
      sequences.push_back({static_cast<int>(tokens.size()), end - start, static_cast<int>(pages.size())});
      states.push_back(prompt);
      for (int position = 0; position < end; position += kPageTokens) pages.push_back(page(prompt, position));
      for (int position = start; position < end; ++position) {
        if ((position + 1) % stride == 0) {
          outputs.push_back(static_cast<int>(tokens.size()));
          owners.push_back(prompt);
        }
        tokens.push_back(prompts[prompt][position]);
        positions.push_back(position);
        slots.push_back(page(prompt, position) * kPageTokens + position % kPageTokens);
      }
    }
    Batch batch{tokens, positions, slots, sequences, pages, outputs};
    batch.states = states;
    const std::vector<int32_t> zeros(tokens.size());
    if (adapt) {
      batch.adapters = zeros;
      batch.output_adapters = std::span(zeros).first(outputs.size());
    }
    const Rows rows = model.forward(batch, {});
    for (int row = 0; row < rows.count; ++row) {
      std::vector<float>& all = logits[owners[row]];
      all.resize(all.size() + rows.width);
      backend.download(std::span(all).last(rows.width), rows.row(row));
    }
  }
  return logits;
}

}  // namespace turing
