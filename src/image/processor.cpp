#include "image/processor.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "image/families/families.hpp"

namespace turing::image {
namespace {

class Unusable final : public Processor {
 public:
  explicit Unusable(std::string reason) : reason_(std::move(reason)) {}

  Spellings spellings() const override { refuse(); }
  Layout lay_out(Size, bool) const override { refuse(); }
  double scale_for(Points) const override { refuse(); }

 private:
  [[noreturn]] void refuse() const { fail("the model's images cannot be prepared: {}", reason_); }

  std::string reason_;
};

}  // namespace

void require_processor_type(const Settings& settings, std::initializer_list<std::string_view> stems) {
  const char* const key = "processor.image_processor_type";
  const std::string type = settings.text(key, *stems.begin());
  if (std::ranges::none_of(stems, [&](std::string_view stem) { return type.starts_with(stem); }))
    settings.refuse(key);
}

Filter read_filter(const Settings& settings, Filter usual) {
  return static_cast<Filter>(settings.integer("processor.resample", static_cast<int>(Filter::kLanczos),
                                              static_cast<int>(Filter::kBicubic), static_cast<int>(usual)));
}

std::shared_ptr<const Processor> make_processor(const Settings& settings, const VisionInfo& vision) {
  try {
    settings.require("processor.do_center_crop", false);
    if (vision.family == "idefics3") return make_idefics3_processor(settings, vision);
    if (vision.family == "gemma3") return make_gemma3_processor(settings, vision);
    invariant(vision.family == "qwen3_vl", "every family of encoders has a processor");
    return make_qwen3_vl_processor(settings, vision);
  } catch (const Error& error) {
    return std::make_shared<Unusable>(error.what());
  }
}

}  // namespace turing::image
