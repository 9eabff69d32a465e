#include "runtime/prompter.hpp"

#include <nlohmann/json.hpp>

#include "engine/fake_engine.hpp"
#include "support/errors.hpp"

namespace turing {
namespace {

Request chat(const std::string& source, const std::string& tool_source = "", const Json* tools = nullptr) {
  const Prompter prompter({std::make_unique<FakeTokenizer>(), source, tool_source}, {.end_tokens = {7}});
  const Json messages = Json::array({{{"role", "user"}, {"content", "Hi"}}});
  return prompter.chat({messages, tools});
}

std::string prompt(const Request& request) { return {request.prompt.begin(), request.prompt.end()}; }

TEST(Prompter, RendersAChatWithTheModelsDefaults) {
  const Request request = chat("[{{ messages[0].content }}]");
  EXPECT_EQ(prompt(request), "[Hi]");
  EXPECT_THAT(request.end_tokens, testing::ElementsAre(7));
  EXPECT_TRUE(request.new_text);
  EXPECT_FALSE(request.reasoning);
  EXPECT_FAILS(chat(""), "no chat template");
}

TEST(Prompter, UsesTheTemplateForToolsOnlyWithTools) {
  const Json tools = Json::array({{{"name", "ring"}}});
  EXPECT_EQ(prompt(chat("plain", "{{ tools[0].name }}", &tools)), "ring");
  EXPECT_EQ(prompt(chat("plain", "{% broken")), "plain");
  EXPECT_EQ(prompt(chat("plain", "", &tools)), "plain");
}

TEST(Prompter, KnowsWhetherTheTemplateOpenedTheReasoning) {
  EXPECT_EQ(chat("{# </think> #}A:").reasoning.value().open, "<think>");
  EXPECT_EQ(chat("{# </think> #}A:<think>\n\n").reasoning.value().open, "");
}

}  // namespace
}  // namespace turing
