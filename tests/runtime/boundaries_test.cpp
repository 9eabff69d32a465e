#include <nlohmann/json.hpp>

#include "engine/fake_engine.hpp"
#include "runtime/prompter.hpp"
#include "support/errors.hpp"

namespace turing {
namespace {

// Only the reply that is asked for opens a thought. Tools' results become messages of the user's.
constexpr const char* kThinking =
    "{% for message in messages %}[{{ message.role }}]{{ message.content }};{% endfor %}[assistant]<think>";

Json messages_of(std::initializer_list<std::pair<const char*, const char*>> texts) {
  Json messages = Json::array();
  for (const auto& [role, text] : texts) messages.push_back({{"role", role}, {"content", text}});
  return messages;
}

// The prompt, with a bar at each boundary.
std::string barred(const char* source, const Json& messages, bool finds_boundaries = true) {
  const Prompter prompter({std::make_unique<FakeTokenizer>(), source}, {}, 1000, {}, nullptr,
                          finds_boundaries);
  const Request request = prompter.chat({messages});
  std::string text(request.prompt.begin(), request.prompt.end());
  for (int added = 0; const int boundary : request.boundaries) text.insert(boundary + added++, "|");
  return text;
}

TEST(Boundaries, FollowTheSystemPromptAndEncloseTheLastQuestion) {
  const Json messages = messages_of(
      {{"system", "S"}, {"user", "1"}, {"assistant", "a"}, {"user", "2"}, {"assistant", "b"}, {"user", "3"}});
  EXPECT_EQ(barred(kThinking, messages),
            "[system]S;|[user]1;[assistant]a;[user]2;[assistant]b;|[user]3|;[assistant]<think>");
  EXPECT_EQ(barred(kThinking, messages, false).find('|'), std::string::npos);
}

TEST(Boundaries, DoNotTakeAToolsResultForAQuestion) {
  const Json messages = messages_of({{"user", "1"}, {"assistant", "a"}, {"tool", "r"}});
  const std::string text = barred(kThinking, messages);
  EXPECT_THAT(text, testing::StartsWith("|[user]1|;[assistant]a;[user]"));
  EXPECT_THAT(text, testing::EndsWith("|;[assistant]<think>"));
}

TEST(Boundaries, AreLearntBesideADefaultSystemPrompt) {
  const std::string source =
      std::string("{% if messages[0].role != 'system' %}[system]Help.;{% endif %}") + kThinking;
  EXPECT_EQ(barred(source.c_str(), messages_of({{"system", "S"}, {"user", "1"}})),
            "[system]S|;[user]1|;[assistant]<think>");
}

TEST(Boundaries, AreFewerWhereATemplateRefusesTheSamplesOrMarksNoMessage) {
  const Json messages = messages_of({{"system", "S"}, {"user", "1"}});
  EXPECT_EQ(barred("{% if messages[0].role != 'system' %}{{ raise_exception('No.') }}{% endif %}"
                   "{% for message in messages %}[{{ message.content }}]{% endfor %}",
                   messages),
            "[S][1]");
  EXPECT_EQ(barred("{% for message in messages %}{{ message.content }}{% endfor %}", messages), "S1");
}

}  // namespace
}  // namespace turing
