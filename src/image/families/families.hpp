#pragma once

#include <initializer_list>

#include "formats/settings.hpp"
#include "image/processor.hpp"
#include "models/vision/image_encoder.hpp"

// A size that the settings leave out is the encoder's, and one that they state must be.
namespace turing::image {

std::shared_ptr<const Processor> make_gemma3_processor(const Settings& settings, const VisionInfo& vision);
std::shared_ptr<const Processor> make_idefics3_processor(const Settings& settings, const VisionInfo& vision);
std::shared_ptr<const Processor> make_qwen3_vl_processor(const Settings& settings, const VisionInfo& vision);

// Fails if the settings name a class of transformers that begins with none of these.
void require_processor_type(const Settings& settings, std::initializer_list<std::string_view> stems);
Filter read_filter(const Settings& settings, Filter usual);

}  // namespace turing::image
