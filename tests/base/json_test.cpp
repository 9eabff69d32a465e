#include "base/json.hpp"

#include <nlohmann/json.hpp>

#include "support/errors.hpp"

namespace turing {
namespace {

std::string nested(int depth) { return std::string(depth, '[') + std::string(depth, ']'); }

TEST(Json, KeepsKeyOrderAndSkipsAByteOrderMark) {
  EXPECT_EQ(parse_json("\xEF\xBB\xBF{\"z\":1,\r\n\"a\":2}", "text").dump(), R"({"z":1,"a":2})");
}

TEST(Json, LimitsNestingOutsideStrings) {
  EXPECT_TRUE(parse_json(nested(kMaxJsonDepth), "text").is_array());
  EXPECT_FAILS(parse_json(nested(kMaxJsonDepth + 1), "text"), "text is nested more than");
  EXPECT_TRUE(parse_json("\"\\\"" + nested(1000) + '"', "text").is_string());
}

TEST(Json, NamesWhereItIsBroken) {
  EXPECT_FAILS(parse_json("{\n\"a\": }", "config.json"),
               "config.json is not valid JSON: parse error at line 2");
}

}  // namespace
}  // namespace turing
