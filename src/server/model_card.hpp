#pragma once

#include "engine/request.hpp"
#include "models/model.hpp"
#include "runtime/preset.hpp"
#include "server/catalog.hpp"
#include "server/http/descriptor.hpp"

// What a model's files say of it. No weights are read, and each answer is remembered until
// the files change.
namespace turing::server {

struct ModelHeader {
  ModelInfo info;
  std::string commonest_type;
};

// Empty if the files cannot be read, or if they would still have to be after `deadline`.
ModelHeader header_of(const ListedModel& model, Clock::time_point deadline = Clock::time_point::max());

struct ModelCard {
  ModelInfo info;
  Request defaults;
  Preset preset;
  std::string chat_template;
  bool can_infill;
};

// Slower than the header, since it builds the tokenizer.
ModelCard card_of(const ListedModel& model);

}  // namespace turing::server
