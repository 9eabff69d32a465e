// Gemma 3: the picture squeezed into one square, and with "pan and scan" a few crops along a long one.
#include <algorithm>

#include "base/arithmetic.hpp"
#include "image/families/families.hpp"

namespace turing::image {
namespace {

constexpr int kMaxCrops = 64;
constexpr const char* kOpening = "\n\n<start_of_image>";
constexpr const char* kClosing = "<end_of_image>\n\n";

class Gemma3Processor final : public Processor {
 public:
  Gemma3Processor(const Settings& settings, const VisionInfo& vision)
      : filter_(read_filter(settings, Filter::kBilinear)),
        side_(vision.tile_pixels),
        tokens_(vision.most_tokens) {
    require_processor_type(settings, {"Gemma3ImageProcessor"});
    settings.allow_only("processor.size.", {"height", "width"});
    settings.require("processor.do_resize", true);
    for (const char* key : {"processor.size", "processor.size.height", "processor.size.width"})
      settings.require(key, int64_t{side_});
    settings.require("processor.image_seq_length", int64_t{tokens_});
    if (!settings.flag("processor.do_pan_and_scan", false)) return;
    most_crops_ = settings.integer("processor.pan_and_scan_max_num_crops", 1, kMaxCrops, 4);
    least_crop_ = settings.integer("processor.pan_and_scan_min_crop_size", 1, INT32_MAX, 256);
    least_ratio_ = settings.number("processor.pan_and_scan_min_ratio_to_activate", 0, 1e9, 1.2);
  }

  Spellings spellings() const override {
    return {"<start_of_image>", "<start_of_image>", "<image_soft_token>"};
  }

  Layout lay_out(Size picture, bool is_coarse) const override {
    const std::vector<Region> crops = is_coarse ? std::vector<Region>() : crops_of(picture);
    Layout layout{.filter = filter_};
    const auto add = [&](const char* words, Region region) {
      layout.cuts.push_back({layout.text_after + words + kOpening, region, {side_, side_}, tokens_});
      layout.text_after = kClosing;
    };
    add(crops.empty() ? "" : "Here is the original image ", {picture});
    for (const Region& crop : crops)
      add(&crop == crops.data() ? " and here are some crops to help you see better " : " ", crop);
    return layout;
  }

  double scale_for(Points page) const override {
    return (most_crops_ > 0 ? 1.5 : 1) * side_ / std::min(page.width, page.height);
  }

 private:
  std::vector<Region> crops_of(Size picture) const {
    const auto [shorter, longer] = std::minmax(picture.width, picture.height);
    const double ratio = static_cast<double>(longer) / shorter;
    if (most_crops_ == 0 || ratio < least_ratio_) return {};
    const int nearest = (2 * longer + shorter) / (2 * shorter);
    const int count = std::min(std::max(std::min(nearest, longer / least_crop_), 2), most_crops_);
    const int step = divide_up(longer, count);
    if (std::min(step, shorter) < least_crop_) return {};
    std::vector<Region> crops;
    for (int at = 0; at < longer; at += step) {
      const int length = std::min(step, longer - at);
      crops.push_back(picture.width == longer ? Region{{length, shorter}, at, 0}
                                              : Region{{shorter, length}, 0, at});
    }
    return crops;
  }

  Filter filter_;
  int side_;
  int tokens_;
  int most_crops_ = 0;
  int least_crop_ = 0;
  double least_ratio_ = 0;
};

}  // namespace

std::shared_ptr<const Processor> make_gemma3_processor(const Settings& settings, const VisionInfo& vision) {
  return std::make_shared<Gemma3Processor>(settings, vision);
}

}  // namespace turing::image
