#include "engine/device_draws.hpp"

#include "base/error.hpp"

namespace turing {

void DeviceDraws::add(int row, int position, const Reply& reply, const Draft* draft, Deadline deadline) {
  if (position < reply.prompt_tokens()) return;
  const auto add_one = [&](int node, int depth, const Sampler& sampler, const Mask& mask) {
    if (mask.valid() && await_place(mask, deadline) == nullptr) return;
    try {
      choices_.push_back({row + node, reply.draw_at(position + depth, sampler, mask)});
    } catch (const Error&) {
      return;  // it fails again on delivery, which reports it
    }
  };
  add_one(DraftTree::kRoot, 0, reply.sampler(), reply.mask());
  if (draft == nullptr) return;

  std::vector samplers(draft->tree.size(), &reply.sampler());
  for (int node = 1; node < draft->tree.size(); ++node) {
    if (reply.sampler().has_penalties()) {
      samplers[node] = &samplers_.emplace_back(*samplers[draft->tree[node].parent]);
      samplers_.back().accept(draft->tree[node].token);
    }
    add_one(node, draft->tree[node].depth, *samplers[node], draft->masks[node]);
  }
}

}  // namespace turing
