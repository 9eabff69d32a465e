#include "text/reply/json_stream.hpp"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "text/reply/reading.hpp"

namespace turing {
namespace {

using nlohmann::json;

std::string closed(std::string_view text) {
  JsonStream stream;
  std::string out;
  stream.push(text, out);
  return out + stream.closing();
}

json random_value(std::mt19937& random, int depth) {
  const json leaves = {nullptr, true, false,          0,           -0.0, -120, 1.5e-9,
                       2e30,    "",   "a\"\\/\n\x01", "é山🙂", "},]"};
  const auto kind = random() % (depth == 0 ? 1 : 3);
  if (kind == 0) return leaves[random() % leaves.size()];
  json container = kind == 1 ? json::array() : json::object();
  for (auto count = random() % 4; count > 0; --count) {
    json& slot = kind == 1 ? container.emplace_back() : container[leaves[8 + count].get<std::string>()];
    slot = random_value(random, depth - 1);
  }
  return container;
}

TEST(JsonStream, ClosesWhatWasCutAndDropsWhatCannotBeClosed) {
  const std::pair<const char*, const char*> cases[] = {
      {"", ""},
      {" \n-", ""},
      {"tru", "true"},
      {R"({"a": [1, {"b": "x)", R"({"a": [1, {"b": "x"}]})"},
      {R"({"a": 1, "b": )", R"({"a": 1})"},
      {R"({"a": -)", "{}"},
      {"[1.", "[1]"},
      {"[1.5e+", "[1.5]"},
      {"[1, ", "[1]"},
      {R"("a\)", R"("a")"},
      {R"("a\ud83d\ude4)", R"("a")"},
      {"{} more", "{}"},
  };
  for (const auto& [text, expected] : cases) EXPECT_EQ(closed(text), expected) << text;
}

TEST(JsonStream, PassesDocumentsUnchangedAndEveryCutParses) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const std::string text = random_value(random, 3).dump(round % 3 - 1, ' ', round % 2 == 0);
    JsonStream stream;
    std::string out;
    size_t start = 0;
    for (const size_t end : character_offsets(text)) {
      ASSERT_EQ(stream.push(text.substr(start, end - start), out), end - start) << text;
      start = end;
      ASSERT_TRUE(stream.has_begun() ? json::accept(out + stream.closing()) : end <= 1)
          << text.substr(0, end);
    }
    EXPECT_EQ(out, text);
    EXPECT_TRUE(stream.is_whole());
  }
}

TEST(JsonStream, TakesWholeJustWhatAnotherParserAccepts) {
  const std::string_view pieces[] = {"{",     "}",  "[",       "]",       ",",  ":",       "\"",
                                     "\"a\"", "\\", "\\u00e9", "\\ud83d", "\n", "0",       "1",
                                     "-",     ".",  "e0",      "null",    "tr", "\\ude42", "+"};
  std::mt19937 random(2);
  for (int round = 0; round < 30000; ++round) {
    std::string text, out;
    for (auto count = 1 + random() % 6; count > 0; --count) text += pieces[random() % std::size(pieces)];
    JsonStream stream;
    const size_t taken = stream.push(text, out);
    ASSERT_TRUE(!stream.has_begun() || json::accept(out + stream.closing())) << text;
    ASSERT_EQ(stream.is_whole() && text.find_first_not_of('\n', taken) == std::string::npos,
              json::accept(text))
        << text;
  }
}

TEST(JsonStream, EscapesEveryAsciiByte) {
  std::string text = "é";
  for (int byte = 0; byte < 128; ++byte) text += static_cast<char>(byte);
  EXPECT_EQ(json::parse('"' + json_escaped(text) + '"'), text);
}

}  // namespace
}  // namespace turing
