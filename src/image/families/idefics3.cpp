// Idefics3 and SmolVLM: a grid of tiles, and then the whole picture as one more.
#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "image/families/families.hpp"

namespace turing::image {
namespace {

constexpr int kMaxLongestEdge = 4096;
constexpr std::string_view kBorder = "<fake_token_around_image>";

// Sets the longer side, and scales the other. The division is transformers' own, whose rounding shows.
template <class Adjust>
Size with_longer_side(Size size, int side, Adjust adjust_shorter) {
  const double aspect = static_cast<double>(size.width) / size.height;
  const bool is_wide = size.width >= size.height;
  const int shorter = adjust_shorter(static_cast<int>(is_wide ? side / aspect : side * aspect));
  return is_wide ? Size{side, shorter} : Size{shorter, side};
}

class Idefics3Processor final : public Processor {
 public:
  Idefics3Processor(const Settings& settings, const VisionInfo& vision)
      : filter_(read_filter(settings, Filter::kLanczos)),
        side_(vision.tile_pixels),
        tokens_(vision.most_tokens),
        longest_edge_(settings.integer("processor.size.longest_edge", 1, 1 << 20, 4 * side_)),
        splits_(settings.flag("processor.do_image_splitting", true)) {
    require_processor_type(settings, {"Idefics3ImageProcessor", "SmolVLMImageProcessor"});
    settings.allow_only("processor.size.", {"longest_edge"});
    settings.require("processor.do_resize", true);
    settings.require("processor.max_image_size.longest_edge", int64_t{side_});
    settings.require("processor.image_seq_len", int64_t{tokens_});
  }

  Spellings spellings() const override { return {"<image>", kBorder, "<image>"}; }

  Layout lay_out(Size picture, bool is_coarse) const override {
    Layout layout{.filter = filter_, .resizes = {stretched(picture)}, .text_after = std::string(kBorder)};
    if (splits_ && !is_coarse) layout.resizes.push_back(in_whole_tiles(layout.resizes[0]));
    const Size whole = layout.resizes.back(), tile{side_, side_};
    std::string gap;
    if (splits_ && !is_coarse && whole != tile) {
      for (int row = 0; row < whole.height / side_; ++row, gap = "\n") {
        for (int column = 0; column < whole.width / side_; ++column, gap = "") {
          layout.cuts.push_back({fmt::format("{}{}<row_{}_col_{}>", gap, kBorder, row + 1, column + 1),
                                 {tile, column * side_, row * side_},
                                 tile,
                                 tokens_});
        }
      }
      gap = "\n\n";
    }
    layout.cuts.push_back({fmt::format("{}{}<global-img>", gap, kBorder), {whole}, tile, tokens_});
    return layout;
  }

  double scale_for(Points page) const override {
    return std::min(longest_edge_, kMaxLongestEdge) / std::max(page.width, page.height);
  }

 private:
  Size stretched(Size picture) const {
    const Size size =
        with_longer_side(picture, longest_edge_, [](int side) { return std::max(round_up(side, 2), 1); });
    if (std::max(size.width, size.height) <= kMaxLongestEdge) return size;
    return with_longer_side(size, kMaxLongestEdge, [](int side) { return std::max(side, 1); });
  }

  Size in_whole_tiles(Size size) const {
    const auto whole = [&](int side) { return round_up(std::max(side, 1), side_); };
    return with_longer_side(size, whole(std::max(size.width, size.height)), whole);
  }

  Filter filter_;
  int side_;
  int tokens_;
  int longest_edge_;
  bool splits_;
};

}  // namespace

std::shared_ptr<const Processor> make_idefics3_processor(const Settings& settings, const VisionInfo& vision) {
  return std::make_shared<Idefics3Processor>(settings, vision);
}

}  // namespace turing::image
