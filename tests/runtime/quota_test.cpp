#include "runtime/quota.hpp"

#include <gtest/gtest.h>

#include <optional>
#include <thread>

#include "engine/engine_thread.hpp"

namespace turing {
namespace {

using namespace std::chrono_literals;

TEST(Quota, RefusesWhatDoesNotFitBesideOtherClaims) {
  Quota quota("tests", 10);
  const Quota::Claim first(quota, 6, 0s);
  EXPECT_THROW(Quota::Claim(quota, 5, 1ms), Overloaded);
  EXPECT_NO_THROW(Quota::Claim(quota, 4, 0s));
  EXPECT_NO_THROW(Quota::Claim(quota, 4, 0s));
}

TEST(Quota, WakesWhoeverWaits) {
  Quota quota("tests", 10);
  std::optional<Quota::Claim> first(std::in_place, quota, 10, 0s);
  const std::jthread releases([&] { first.reset(); });
  EXPECT_NO_THROW(Quota::Claim(quota, 10, 1h));
}

TEST(Quota, DoesNotWaitForMoreThanItHas) {
  Quota quota("tests", 10);
  EXPECT_THROW(Quota::Claim(quota, 11, 1h), Error);
}

}  // namespace
}  // namespace turing
