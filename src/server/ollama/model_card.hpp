#pragma once

#include "base/json.hpp"
#include "engine/request.hpp"
#include "models/model.hpp"
#include "server/catalog.hpp"
#include "server/http/descriptor.hpp"

// What a model's files say of it, in Ollama's terms. No weights are read, and each answer is remembered until
// the files change.
namespace turing::server::ollama {

// A listing's `details`. All but the format are empty if the files cannot be read, or if they would still
// have to be after `deadline`.
Json details_of(const ListedModel& model, Clock::time_point deadline);

struct ModelCard {
  ModelInfo info;
  Sampling sampling;
  std::string chat_template;
  bool can_infill;
};

// Slower than the details, since it builds the tokenizer.
ModelCard card_of(const ListedModel& model);

}  // namespace turing::server::ollama
