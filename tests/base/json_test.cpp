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

TEST(Json, AgreesWithTheLibrarysOwnBuilder) {
  const std::string text =
      R"({"a":[1,-2,3.5,[],{},[null,{"b":true}]],"c":"\u00e9","a":{"d":[0]},"":18446744073709551615})";
  EXPECT_EQ(parse_json(text, "text").dump(), Json::parse(text).dump());
}

TEST(Json, TakesWideObjectsUpToALimit) {
  std::string members;
  for (int key = 0; key < 200'000; ++key) members += '"' + std::to_string(key) + "\":0,";
  EXPECT_EQ(parse_json('{' + members + "\"0\":1}", "text").size(), 200'000);
  std::string zeros = "[0";
  for (int count = 0; count < kMaxJsonValues; ++count) zeros += ",0";
  EXPECT_FAILS(parse_json(zeros + ']', "text"), "text holds more than");
}

TEST(Json, NamesWhereItIsBroken) {
  EXPECT_FAILS(parse_json("{\n\"a\": }", "config.json"),
               "config.json is not valid JSON: parse error at line 2");
}

}  // namespace
}  // namespace turing
