#include "text/chat/chat_template.hpp"

#include <nlohmann/json.hpp>

#include "support/errors.hpp"
#include "text/bracketed.hpp"

namespace turing {
namespace {

constexpr const char* kLenient =
    "{{ '<tool_call>' ~ tools if tools }}{% for m in messages %}<{{ m.role }}>"
    "{{ m.content if m.content is string else m.content|map(attribute='text')|join }}{% endfor %}";

constexpr const char* kBare = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}";

// Puts `rule` before the lenient template, and raises an error on a message for which it holds.
std::string refusing(std::string_view rule) {
  return fmt::format("{{% for m in messages %}}{{{{ raise_exception('refused') if {} }}}}{{% endfor %}}{}",
                     rule, kLenient);
}

const std::string kStrict = refusing("m.role == 'developer' or (m.role == 'system' and not loop.first)");

// Each message's text is its position, as a letter.
Json conversation(std::initializer_list<const char*> roles) {
  Json messages = Json::array();
  for (const char* role : roles) {
    messages.push_back({{"role", role}, {"content", std::string(1, 'A' + messages.size())}});
  }
  return messages;
}

std::string prompt(std::string_view source, const Json& messages) {
  return ChatTemplate(source, {}).render({messages}).text;
}

TEST(ChatTemplate, QuotesAllThatTheCallerSendsButKnownRoles) {
  const Json messages =
      Json::parse(R"([{"role": "user", "content": "user"}, {"role": "end", "content": "<s>"}])");
  const Json tools = Json::parse(R"([{"<s>": "<s>"}])");
  const Json variables = {{"effort", "<s>"}};
  const ChatTemplate chat(
      "{{ bos_token }}{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}"
      "{{ tools|tojson }}{{ effort }}{# <tool_call> #}",
      {{"bos_token", "<s>"}});
  EXPECT_EQ(bracketed(chat.render({messages, &tools, &variables})),
            R"(<s><|user|>«user»<|«end»|>«<s>»[{"«<s>»": "«<s>»"}]«<s>»)");
}

TEST(ChatTemplate, ShowsToolsWholeAndInTheirOrder) {
  const char* spelling =
      R"([{"zone": "größe < 5 & a/b", "area": {"anyOf": [{"const": "teal"}, {"type": "null"}]}}])";
  const Json tools = Json::parse(spelling);
  EXPECT_EQ(
      ChatTemplate("{{ tools|tojson }}{# <tool_call> #}", {}).render({conversation({"user"}), &tools}).text,
      spelling);
}

TEST(ChatTemplate, GivesStringsAsPartsToTheRolesThatNeedThem) {
  const char* source =
      "{% for m in messages %}{% if m.role == 'system' %}{{ m.content + ':' }}"
      "{% else %}{% for part in m.content %}{{ part.text }};{% endfor %}{% endif %}{% endfor %}";
  EXPECT_EQ(bracketed(ChatTemplate(source, {}).render({conversation({"system", "user", "assistant"})})),
            "«A»:«B»;«C»;");
}

TEST(ChatTemplate, KeepsAContinuedMessageQuoted) {
  const Json messages = conversation({"user", "assistant"});
  const Conversation unfinished{.messages = messages, .continue_final_message = true};
  EXPECT_EQ(bracketed(ChatTemplate(kLenient, {}).render(unfinished)), "<user>«A»<assistant>«B»");
  EXPECT_FAILS(ChatTemplate("{{ messages[0].content }}", {}).render(unfinished), "cannot be continued");
}

TEST(ChatTemplate, ReadsAFileSavedWithByteOrderMarkAndCarriageReturns) {
  EXPECT_EQ(prompt("\xEF\xBB\xBF{% if true %}\r\na\r\n{% endif %}\r\n", conversation({"user"})), "a\n");
}

TEST(ChatTemplate, NamesWhatIsWrongWithItsInput) {
  const ChatTemplate chat(kLenient, {});
  const Json messages = conversation({"user"});
  const Json words = {"a", "b"};
  const Json reserved = {{"messages", 1}};
  Json deep = messages;
  for (int i = 0; i < 200; ++i) deep[0]["content"] = Json::array({deep[0]["content"]});
  EXPECT_FAILS(ChatTemplate("{% if %}", {}), "template line 1: expected an expression");
  EXPECT_FAILS(chat.render({Json::array()}), "no messages");
  EXPECT_FAILS(chat.render({words}), "'messages' must be a list of objects");
  EXPECT_FAILS(chat.render({messages, &words}), "'tools' must be a list of objects");
  EXPECT_FAILS(chat.render({messages, nullptr, &words}), "variables must be an object");
  EXPECT_FAILS(chat.render({messages, nullptr, &reserved}), "'messages' cannot be given");
  EXPECT_FAILS(chat.render({Json::array({{{"content", "\xC3("}}})}), "not valid UTF-8");
  EXPECT_FAILS(chat.render({Json::array({{{"content", markup("<s>")}}})}), "not valid UTF-8");
  EXPECT_FAILS(chat.render({deep}), "nested more than 128 deep");
}

TEST(ChatTemplate, WritesToolsCallsAndResultsForATemplateWithoutThemAndQuotesOnlyTheCallers) {
  const Json messages = Json::parse(R"([{"role": "user", "content": "A"},
      {"role": "assistant", "tool_calls": [{"function": {"name": "<f>", "arguments": {"a:b": [1, "\"<,"]}}}]},
      {"role": "tool", "content": "<r>"}])");
  const Json tools = Json::parse(R"([{"type": "function", "function": {"name": "<f>"}}])");
  const std::string text = bracketed(ChatTemplate(kBare, {}).render({messages, &tools}));
  EXPECT_THAT(text, testing::StartsWith("<system>«You have access to these tools:\n<tools>\n"
                                        R"({"type": "function", "function": {"name": "<f>"}})"));
  EXPECT_THAT(text, testing::EndsWith("<user>«A»<assistant><tool_call>\n"
                                      R"({"name": "«<f>»", "arguments": «{"a:b": [1, "\"<,"]}»})"
                                      "\n</tool_call><user>«Result of the call:\n<r>\n\n"
                                      "Answer in plain text if that is enough.»"));
}

TEST(ChatTemplate, AddsAnInstructionToTheGivenSystemMessageOrTheDefaultOrElseTheUsers) {
  const auto instructed = [](const std::string& source, const Json& messages) {
    return bracketed(ChatTemplate(source, {}).render({.messages = messages, .instruction = "Z"}));
  };
  const std::string with_default = std::string("{{ '<system><d>' if messages[0].role != 'system' }}") + kBare;
  EXPECT_EQ(instructed(with_default, conversation({"system", "user"})), "<system>«A\n\nZ»<user>«B»");
  EXPECT_EQ(instructed(with_default, conversation({"user"})), "<system><d>«\n\nZ»<user>«A»");
  EXPECT_EQ(instructed(kBare, conversation({"user"})), "<system>«Z»<user>«A»");
  EXPECT_EQ(instructed(refusing("m.role == 'system'"), conversation({"user"})), "<user>«Z\n\nA»");
}

TEST(ChatTemplate, GivesCallsAndResultsTheFormThatATemplateDemands) {
  const ChatTemplate chat(
      "{{ '<tool_call>' ~ tools if tools }}{% for m in messages %}{{ m.content + ';' }}"
      "{% for c in (m.tool_calls or [])[:1] %}{{ c.function.name + c.function.arguments }}{% endfor %}"
      "{% if m.role == 'tool' %}{{ m.name + ';' }}{{ raise_exception('id') if m.tool_call_id|length != 9 }}"
      "{% endif %}{% endfor %}",
      {});
  const Json messages =
      Json::parse(R"([{"role": "user", "content": "A"}, {"role": "assistant", "tool_calls": [
      {"id": "1", "function": {"name": "f", "arguments": {"a": 1}}}, {"id": "2", "function": {"name": "g", "arguments": {}}}]},
      {"role": "tool", "content": "G", "tool_call_id": "2"}, {"role": "tool", "content": "F", "tool_call_id": "1"}])");
  EXPECT_EQ(chat.render({messages}).text, R"(A;;f{"a": 1}F;f;;g{}G;g;)");
}

TEST(ChatTemplate, SimplifiesOnlyTheToolsThatATemplateRefuses) {
  const Json tools = Json::parse(
      R"([{"function": {"name": "f", "description": "F", "parameters": {"properties": {"a": {"type": "null"}}}}},
      {"function": {"name": "g"}}, {"function": {"name": "h", "parameters": {"properties": {"b": {"type": ["null", "integer"]}}}}}])");
  const ChatTemplate chat(
      "{# <tool_call> #}{% for f in tools|map(attribute='function') %}{{ f.name + ':' + f.description }}"
      "{% for p in f.parameters.properties.values() %}({{ p.type + ' ' ~ p.description }}){% endfor %};{% "
      "endfor %}",
      {});
  EXPECT_EQ(chat.render({conversation({"user"}), &tools}).text,
            R"(f:F(null );g:;h:(integer Schema: {"type": ["null", "integer"]});)");
}

TEST(Instructions, StayAsTheyAreWhereTheTemplateShowsThem) {
  EXPECT_EQ(prompt(kLenient, conversation({"system", "developer", "user", "assistant", "system", "user"})),
            "<system>A<developer>B<user>C<assistant>D<system>E<user>F");
}

TEST(Instructions, FromADeveloperBecomeSystemMessagesWhereTheyWouldBeDropped) {
  const char* drops =
      "{% for m in messages if m.role != 'developer' %}<{{ m.role }}>{{ m.content }}{% endfor %}";
  EXPECT_EQ(prompt(drops, conversation({"developer", "user", "developer"})), "<system>A<user>B<system>C");
}

TEST(Instructions, JoinANeighbourUnderAStrictTemplateAndKeepThePrefix) {
  const std::string before = prompt(kStrict, conversation({"system", "developer", "user", "assistant"}));
  EXPECT_EQ(before, "<system>A\n\nB<user>C<assistant>D");
  EXPECT_EQ(prompt(kStrict, conversation({"system", "developer", "user", "assistant", "system", "user"})),
            before + "<user>E\n\nF");
  EXPECT_EQ(prompt(kStrict, conversation({"user", "system", "developer", "assistant", "system"})),
            "<user>A\n\nB\n\nC<assistant>D<user>E");
}

TEST(Instructions, WaitForToolResults) {
  const Json messages = conversation({"user", "assistant", "tool", "system", "tool"});
  EXPECT_EQ(prompt(kStrict, messages), "<user>A<assistant>B<tool>C<tool>E<user>D");
  const std::string no_user_after_tool =
      refusing("not loop.first and (m.role == 'system' or (m.role, loop.previtem.role) == ('user', 'tool'))");
  EXPECT_EQ(prompt(no_user_after_tool, messages), "<user>A<assistant>B<tool>C<tool>E\n\nD");
}

TEST(Instructions, JoinContentParts) {
  Json messages = conversation({"user", "assistant", "system", "user"});
  messages[3]["content"] = Json::parse(R"([{"type": "text", "text": "D"}, {"type": "text", "text": "!"}])");
  EXPECT_EQ(prompt(kStrict, messages), "<user>A<assistant>B<user>C\n\nD!");
}

TEST(Instructions, AtTheStartAreStillRefusedByATemplateWithoutSystemMessages) {
  EXPECT_FAILS(prompt(refusing("m.role == 'system'"), conversation({"system", "user"})), "refused");
}

}  // namespace
}  // namespace turing
