#pragma once

#include <gmock/gmock.h>

#include "base/error.hpp"

// Passes when `statement` throws an Error whose message holds `cause`.
#define EXPECT_FAILS(statement, cause) \
  EXPECT_THAT([&] { statement; }, testing::ThrowsMessage<turing::Error>(testing::HasSubstr(cause)))
