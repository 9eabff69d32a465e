#include "formats/stacked_experts.hpp"

#include "base/error.hpp"

namespace turing {
namespace {

constexpr std::string_view kExperts = ".experts.";

struct Stack {
  std::string_view module;
  std::vector<std::string_view> parts;  // that each expert's share holds, end to end
};

const Stack kStacks[] = {{"gate_proj", {"gate_proj"}},
                         {"up_proj", {"up_proj"}},
                         {"down_proj", {"down_proj"}},
                         {"gate_up_proj", {"gate_proj", "up_proj"}}};

void unstack(CheckpointContents& contents, const std::string& prefix, const Stack& stack,
             std::string_view leaf, const Tensor& whole) {
  const Shape& shape = whole.stored.shape;
  const auto parts = std::ssize(stack.parts);
  whole.type();
  if (shape.size() != (leaf == "bias" ? 2 : 3) || shape[1] % parts != 0)
    fail("tensor {} has shape {}, which is no stack of experts", printable(whole.stored.name),
         format_shape(shape));
  if (shape[0] * parts > static_cast<int64_t>(kMaxTensors) - std::ssize(contents.tensors))
    fail("the model has more than {} tensors", kMaxTensors);

  Tensor view = whole;
  view.stored.shape = Shape(shape.begin() + 1, shape.end());
  view.stored.shape[0] /= parts;
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    for (const std::string_view part : stack.parts) {
      const std::string name = fmt::format("{}{}.{}.{}", prefix, expert, part, leaf);
      if (!contents.tensors.emplace(name, view).second) fail("tensor {} is stored twice", printable(name));
      view.stored.offset += view.stored.bytes();
    }
  }
}

}  // namespace

void unstack_experts(CheckpointContents& contents) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : contents.tensors) {
    if (name.find(kExperts) != std::string::npos) names.push_back(name);
  }
  for (const std::string& name : names) {
    const size_t start = name.find(kExperts) + kExperts.size();
    const size_t dot = std::min(name.find('.', start), name.size());
    const std::string leaf = dot < name.size() ? name.substr(dot + 1) : "weight";
    for (const Stack& stack : kStacks) {
      if (name.substr(start, dot - start) == stack.module && (leaf == "weight" || leaf == "bias"))
        unstack(contents, name.substr(0, start), stack, leaf, contents.tensors.extract(name).mapped());
    }
  }
}

}  // namespace turing
