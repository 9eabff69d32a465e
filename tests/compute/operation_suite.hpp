#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compute/backend.hpp"

namespace turing {

class Rig;

struct BackendCase {
  std::string name;
  std::function<std::unique_ptr<Backend>()> make;  // null skips the suite: there is no such device
  // Largest errors allowed, as shares of the result's root mean square.
  float float_tolerance = 1e-5F;      // products with float weights
  float attention_tolerance = 1e-4F;  // attention over the same cached values
  int invariant_rows = 1 << 30;       // the largest batch whose rows have the bits that they have alone

  friend void PrintTo(const BackendCase& self, std::ostream* out) { *out << self.name; }
};

// Holds every operation against the reference back end. Each back end's tests instantiate it.
class Operations : public testing::TestWithParam<BackendCase> {
 protected:
  using Scenario = std::function<std::vector<float>(Rig&)>;

  void SetUp() override;
  static std::vector<float> run(const Scenario& scenario);
  static void expect_as_reference(float tolerance, const Scenario& scenario);
};

}  // namespace turing
