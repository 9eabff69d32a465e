#include "formats/stacked_experts.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <mutex>

#include "base/error.hpp"
#include "formats/readers.hpp"
#include "formats/whole_matrix.hpp"

namespace turing {
namespace {

constexpr std::string_view kExperts = ".experts.";

struct Stack {
  std::string_view module;
  std::vector<std::string_view> parts;  // that each expert's share holds
};

const Stack kStacks[] = {{"gate_proj", {"gate_proj"}},
                         {"up_proj", {"up_proj"}},
                         {"down_proj", {"down_proj"}},
                         {"gate_up_proj", {"gate_proj", "up_proj"}}};

// Its first read brings in all of `source`, which is held for as long as the result is.
MatrixSource held(const MatrixSource& source) {
  return {source.type, source.rows, source.columns,
          [source, whole = std::make_shared<WholeMatrix>(source)](int first_row, int count, std::byte* out) {
            std::memcpy(out, whole->bytes() + first_row * source.row_bytes(), count * source.row_bytes());
          }};
}

// Rows `parity`, `parity` + 2 and so on.
MatrixSource alternate_rows(const MatrixSource& source, int parity) {
  static constexpr int kRun = 16;  // pairs that are read together, since transposing one row alone is slow
  return {source.type, source.rows / 2, source.columns,
          [source, parity](int first_row, int count, std::byte* out) {
            const size_t row_bytes = source.row_bytes();
            std::vector<std::byte> pairs(2 * row_bytes * std::min(count, kRun));
            for (int row = 0; row < count; ++row, out += row_bytes) {
              if (row % kRun == 0)
                source.read(2 * (first_row + row), 2 * std::min(count - row, kRun), pairs.data());
              std::memcpy(out, &pairs[(row % kRun * 2 + parity) * row_bytes], row_bytes);
            }
          }};
}

// One expert's gate and up, whose numbers are mingled in the file. Sources of the two that live at the same
// time read the file once between them, and what they read goes when they do.
class MingledExperts {
 public:
  MingledExperts(Tensor both, bool alternates) : both_(std::move(both)), alternates_(alternates) {}

  MatrixSource part(int index) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<const MatrixSource> both = living_.lock();
    if (both == nullptr) {
      both = std::make_shared<const MatrixSource>(both_.transposed ? both_.matrix() : held(both_.matrix()));
      living_ = both;
    }
    const MatrixSource rows{both->type, both->rows, both->columns,
                            [both](int first, int count, std::byte* out) { both->read(first, count, out); }};
    return alternates_ ? alternate_rows(rows, index) : slice_rows(rows, index * rows.rows / 2, rows.rows / 2);
  }

 private:
  const Tensor both_;
  const bool alternates_;
  std::mutex mutex_;
  std::weak_ptr<const MatrixSource> living_;
};

// Piece `index` of a stack that is cut into pieces of `shape`, as it is stored.
Tensor piece_of(const std::shared_ptr<const Tensor>& whole, const Shape& shape, int64_t index) {
  Tensor piece{.stored = whole->stored};
  piece.stored.shape = shape;
  if (whole->gather) {
    piece.gather = [whole, index, rows = static_cast<int>(shape[0])] {
      return slice_rows(whole->gather(), static_cast<int>(index * rows), rows);
    };
  } else {
    piece.stored.offset += index * piece.stored.bytes();
  }
  return piece;
}

bool is_transposed(const Tensor& whole, const Stack& stack, StackLayout layout, const Settings& settings) {
  if (whole.stored.shape.size() != 3 || is_quantised(whole.type())) return false;
  if (layout.order != StackLayout::Order::kEither) return layout.order == StackLayout::Order::kInputsFirst;
  return whole.stored.shape[stack.module == "down_proj" ? 1 : 2] !=
         settings.integer("hidden_size", 1, INT32_MAX);
}

void unstack(CheckpointContents& contents, const std::string& prefix, const Stack& stack,
             std::string_view leaf, const std::shared_ptr<const Tensor>& whole, StackLayout layout) {
  const Shape& shape = whole->stored.shape;
  const int parts = static_cast<int>(stack.parts.size());
  whole->type();
  const bool transposed = is_transposed(*whole, stack, layout, contents.settings);
  if (shape.size() != (leaf == "bias" ? 2 : 3) || shape[transposed ? 2 : 1] % parts != 0)
    fail("tensor {} has shape {}, which is no stack of experts", printable(whole->stored.name),
         format_shape(shape));
  if (shape[0] * parts > static_cast<int64_t>(kMaxTensors) - std::ssize(contents.tensors))
    fail("the model has more than {} tensors", kMaxTensors);

  const Shape share(shape.begin() + 1, shape.end());
  Shape each = transposed ? Shape{share[1], share[0]} : share;
  each[0] /= parts;
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    const auto add = [&](int part, Tensor view) {
      const std::string name = fmt::format("{}{}.{}.{}", prefix, expert, stack.parts[part], leaf);
      add_tensor(contents, name, std::move(view));
    };
    if (!transposed && !layout.alternates) {
      for (int part = 0; part < parts; ++part) add(part, piece_of(whole, each, expert * parts + part));
      continue;
    }
    Tensor own = piece_of(whole, share, expert);
    own.transposed = transposed;
    if (parts == 1) {
      add(0, std::move(own));
      continue;
    }
    Tensor view{.stored = own.stored};
    view.stored.shape = each;
    const auto mingled = std::make_shared<MingledExperts>(std::move(own), layout.alternates);
    for (int part = 0; part < parts; ++part) {
      view.gather = [mingled, part] { return mingled->part(part); };
      add(part, view);
    }
  }
}

}  // namespace

void unstack_experts(CheckpointContents& contents, StackLayout layout) {
  struct Found {
    std::string name;
    size_t start;  // of the module's name
    const Stack* stack;
    std::string_view leaf;
  };
  std::vector<Found> found;
  for (const auto& [name, tensor] : contents.tensors) {
    const size_t at = name.find(kExperts);
    if (at == std::string::npos) continue;
    const std::string_view rest = std::string_view(name).substr(at + kExperts.size());
    for (const Stack& stack : kStacks) {
      if (!rest.starts_with(stack.module)) continue;
      const std::string_view ending = rest.substr(stack.module.size());
      if (ending.empty() || ending == ".weight" || ending == ".bias")
        found.push_back({name, at + kExperts.size(), &stack, ending == ".bias" ? "bias" : "weight"});
    }
  }
  for (const auto& [name, start, stack, leaf] : found) {
    const auto whole = std::make_shared<const Tensor>(std::move(contents.tensors.extract(name).mapped()));
    unstack(contents, name.substr(0, start), *stack, leaf, whole, layout);
  }
}

std::optional<StackPlace> place_in_stack(std::string_view name) {
  const size_t at = name.find(kExperts);
  if (at == std::string_view::npos) return std::nullopt;
  const size_t start = at + kExperts.size();
  int expert = 0;
  const auto [end, error] = std::from_chars(name.data() + start, name.data() + name.size(), expert);
  if (error != std::errc()) return std::nullopt;
  return StackPlace{std::string(name.substr(0, start - 1)).append(name.substr(end - name.data())), expert};
}

}  // namespace turing
