#pragma once

#include <nlohmann/json.hpp>
#include <vector>

#include "server/fields.hpp"
#include "text/reply/demands.hpp"

namespace turing::server::anthropic {

// `tools` and `tool_choice`. Tools that only Anthropic's servers could run are left out, so that an agent
// which sends one can still use its others.
class Tools {
 public:
  explicit Tools(Fields& body);

  // In the form that chat templates read; null when there are none.
  const Json* offered() const { return offered_.empty() ? nullptr : &offered_; }
  const ToolChoice& choice() const { return choice_; }

  // With a tool's place in the request, instead of its place among the offered ones.
  UnmetDemand renumber(const UnmetDemand& unmet) const { return unmet.among(places_); }

 private:
  Json offered_ = Json::array();
  std::vector<std::string> places_;  // [offered]
  ToolChoice choice_;
};

}  // namespace turing::server::anthropic
