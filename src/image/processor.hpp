#pragma once

#include <memory>
#include <string_view>

#include "image/layout.hpp"

namespace turing {
class Settings;
struct VisionInfo;
}  // namespace turing

namespace turing::image {

struct Spellings {
  std::string_view marker;  // what a chat template writes for an image, and a layout replaces
  std::string_view key;     // a control token of the marker, without which the vocabulary is not the family's
  std::string_view filler;  // the token that stands in a tile's places, if the vocabulary has it
};

// A family's way of showing pictures to its model, as its processor in transformers does. Immutable.
class Processor {
 public:
  virtual ~Processor() = default;

  virtual Spellings spellings() const = 0;
  // A coarse layout has one tile, of few tokens.
  virtual Layout lay_out(Size picture, bool is_coarse) const = 0;
  // The pixels to the point at which a PDF's page has all the detail that the model can see.
  virtual double scale_for(Points page) const = 0;
};

// From the settings under `processor.`. If they cannot be followed, every method of the result says why: the
// model's text still works.
std::shared_ptr<const Processor> make_processor(const Settings& settings, const VisionInfo& vision);

}  // namespace turing::image
