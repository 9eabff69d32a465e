// Qwen3-VL: one tile, as near the picture's own size as whole tokens and the bounds on its area allow.
#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "image/families/families.hpp"

namespace turing::image {
namespace {

constexpr int kMaxAspect = 200;
constexpr int kCoarsePixels = 512 * 512;
constexpr int kPagePixels = 2'000'000;  // Letter or A4, at about 145 dots to the inch

class Qwen3VlProcessor final : public Processor {
 public:
  Qwen3VlProcessor(const Settings& settings, const VisionInfo& vision)
      : filter_(read_filter(settings, Filter::kBicubic)),
        unit_(vision.token_pixels),
        most_tokens_(vision.most_tokens),
        least_pixels_(settings.integer("processor.size.shortest_edge", 1, INT32_MAX, 56 * 56)),
        most_pixels_(settings.integer("processor.size.longest_edge", 1, INT32_MAX, 28 * 28 * 1280)) {
    require_processor_type(settings, {"Qwen2VLImageProcessor"});
    settings.allow_only("processor.size.", {"shortest_edge", "longest_edge"});
    settings.require("processor.do_resize", true);
    const int merge = settings.integer("vision_config.spatial_merge_size", 1, unit_, 2);
    settings.require("processor.merge_size", int64_t{merge});
    settings.require("processor.patch_size", int64_t{unit_ / merge});
  }

  Spellings spellings() const override {
    return {"<|vision_start|><|image_pad|><|vision_end|>", "<|vision_start|>", "<|image_pad|>"};
  }

  Layout lay_out(Size picture, bool is_coarse) const override {
    const auto [width, height] = picture;
    if (std::max(width, height) > kMaxAspect * std::min(width, height)) {
      fail("the picture is {} by {} pixels, but this model takes none more than {} times as long as wide",
           width, height, kMaxAspect);
    }
    const Size grid = grid_for(picture, is_coarse ? std::min(most_pixels_, kCoarsePixels) : most_pixels_);
    if (grid.area() > most_tokens_) {
      fail("the picture is {} by {} pixels, which makes {} tokens; the limit is {}", width, height,
           grid.area(), most_tokens_);
    }
    const Size tile{grid.width * unit_, grid.height * unit_};
    return {.filter = filter_,
            .cuts = {{"<|vision_start|>", {picture}, tile, static_cast<int>(grid.area())}},
            .text_after = "<|vision_end|>"};
  }

  double scale_for(Points page) const override {
    return std::sqrt(std::min(most_pixels_, kPagePixels) / (page.width * page.height));
  }

 private:
  // In tokens.
  Size grid_for(Size picture, int most_pixels) const {
    const auto each_side = [&](auto tokens) {
      return Size{static_cast<int>(tokens(picture.width)), static_cast<int>(tokens(picture.height))};
    };
    const Size nearest =
        each_side([&](double side) { return std::nearbyint(side / unit_); });  // ties to even
    const auto area = static_cast<double>(picture.area());
    if (nearest.area() * unit_ * unit_ > most_pixels) {
      const double shrink = std::sqrt(area / most_pixels);
      return each_side([&](double side) { return std::max(1.0, std::floor(side / shrink / unit_)); });
    }
    const int least_pixels = std::min(least_pixels_, most_pixels);
    if (nearest.area() * unit_ * unit_ >= least_pixels) return nearest;
    const double grow = std::sqrt(least_pixels / area);
    return each_side([&](double side) { return std::ceil(side * grow / unit_); });
  }

  Filter filter_;
  int unit_;
  int most_tokens_;
  int least_pixels_;
  int most_pixels_;
};

}  // namespace

std::shared_ptr<const Processor> make_qwen3_vl_processor(const Settings& settings, const VisionInfo& vision) {
  return std::make_shared<Qwen3VlProcessor>(settings, vision);
}

}  // namespace turing::image
