#include "runtime/prompter.hpp"

#include <nlohmann/json.hpp>

#include "engine/fake_engine.hpp"
#include "support/errors.hpp"
#include "text/tokenizer/toy_tokenizers.hpp"

namespace turing {
namespace {

Request chat(const std::string& source, const std::string& tool_source = "", const Json* tools = nullptr) {
  const Prompter prompter({std::make_unique<FakeTokenizer>(), source, tool_source}, {.end_tokens = {7}}, 100);
  const Json messages = Json::array({{{"role", "user"}, {"content", "Hi"}}});
  return prompter.chat({messages, tools});
}

std::string prompt(const Request& request) { return {request.prompt.begin(), request.prompt.end()}; }

TEST(Prompter, RendersAChatWithTheModelsDefaults) {
  const Request request = chat("[{{ messages[0].content }}]");
  EXPECT_EQ(prompt(request), "[Hi]");
  EXPECT_THAT(request.end_tokens, testing::ElementsAre(7));
  EXPECT_TRUE(request.new_text);
  EXPECT_EQ(request.binding, nullptr);
  EXPECT_FAILS(chat(""), "no chat template");
}

TEST(Prompter, UsesTheTemplateForToolsOnlyWithTools) {
  const Json tools = Json::parse(R"([{"type": "function", "function": {"name": "ring"}}])");
  const char* const lists_tools =
      "{# <tool_call> #}{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}";
  EXPECT_EQ(prompt(chat("plain", lists_tools, &tools)), "ring");
  EXPECT_EQ(prompt(chat("plain", lists_tools)), "plain");
  EXPECT_EQ(prompt(chat("plain", "{% broken")), "plain");
  EXPECT_EQ(prompt(chat("plain", "", &tools)), "plain");
}

TEST(Prompter, KnowsWhetherTheTemplateOpenedTheReasoning) {
  EXPECT_EQ(chat("{# </think> #}A:").form.start, ReplyForm::Start::kBeforeThought);
  EXPECT_EQ(chat("{# </think> #}A:<think>\n\n").form.start, ReplyForm::Start::kInThought);
}

TEST(Prompter, ContinuesTheLastMessageAsOneText) {
  const Prompter prompter({std::make_unique<FakeTokenizer>(), "[{{ messages[0].content }}]"}, {}, 100);
  const Json messages = Json::array({{{"role", "assistant"}, {"content", "Hi"}}});
  const Request request = prompter.chat({.messages = messages, .continue_final_message = true});
  EXPECT_EQ(prompt(request), "[Hi");
  EXPECT_FALSE(request.new_text);
}

TEST(Prompter, OpensAChatWithBosOnceWhenGgufAsksForIt) {
  const Json messages = Json::array({{{"role", "user"}, {"content", "a"}}});
  Metadata gguf = toy_gguf("gpt2");
  gguf.entries["tokenizer.ggml.add_bos_token"] = true;
  for (const std::string opening : {"", "{{ bos_token }}"}) {
    gguf.entries["tokenizer.chat_template"] = opening + "{{ messages[0].content }}";
    EXPECT_THAT(Prompter(load_text_assets(gguf), {}, 100).chat({messages}).prompt,
                testing::ElementsAre(kBos, 'a'));
  }
}

// The toy vocabulary with control tokens of these spellings, from kToySize on.
Metadata gguf_with(const std::string& model, const std::vector<std::string>& controls) {
  Metadata gguf = toy_gguf(model);
  for (const std::string& spelling : controls) {
    std::get<std::vector<std::string>>(gguf.entries["tokenizer.ggml.tokens"]).push_back(spelling);
    std::get<std::vector<int64_t>>(gguf.entries["tokenizer.ggml.token_type"]).push_back(3);
    std::get<std::vector<double>>(gguf.entries["tokenizer.ggml.scores"]).push_back(0);
  }
  return gguf;
}

Request infill(const Metadata& gguf, std::string_view prefix, std::string_view suffix) {
  return Prompter(load_text_assets(gguf), {.end_tokens = {kEnd}}, 100).infill(prefix, suffix);
}

enum : Token { kPrefix = kToySize, kSuffix, kMiddle, kNextFile };

TEST(Prompter, FillsAGapWithTheVocabularysTokens) {
  const Metadata qwen =
      gguf_with("gpt2", {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"});
  const Request request = infill(qwen, "a", "<s>");
  EXPECT_THAT(request.prompt, testing::ElementsAre(kPrefix, 'a', kSuffix, '<', 's', '>', kMiddle));
  EXPECT_THAT(request.end_tokens, testing::IsSupersetOf<Token>({kEnd, kNextFile}));
  EXPECT_THAT(infill(gguf_with("llama", {"[PREFIX]", "[SUFFIX]"}), "a", "b").prompt,
              testing::ElementsAre(kBos, kSuffix, 'b', kPrefix, ' ', 'a'));
}

TEST(Prompter, FillsAGapWithTheTokensThatGgufNames) {
  Metadata gguf = gguf_with("llama", {"<a>", "<b>", "<c>"});
  EXPECT_FAILS(infill(gguf, "a", "b"), "no fill-in-the-middle tokens");
  gguf.entries["tokenizer.ggml.fim_pre_token_id"] = int64_t{kPrefix};
  gguf.entries["tokenizer.ggml.fim_suf_token_id"] = int64_t{kSuffix};
  gguf.entries["tokenizer.ggml.fim_mid_token_id"] = int64_t{kMiddle};
  EXPECT_THAT(infill(gguf, "", " b").prompt, testing::ElementsAre(kBos, kPrefix, kSuffix, ' ', 'b', kMiddle));
}

TEST(Prompter, TruncatesTextsAndKeepsTheirFraming) {
  const Prompter prompter({.tokenizer = std::make_unique<FakeTokenizer>(),
                           .framing = {{'['}, {']'}},
                           .pair_framing = {{{{'['}, {'|'}}, {{}, {']'}}, true}}},
                          {}, 8);
  EXPECT_EQ(prompt(prompter.embed("abcdefgh", true)), "[abcdef]");
  EXPECT_EQ(prompt(prompter.embed("abcdefgh", false)), "[abcdefgh]");
  EXPECT_EQ(prompt(prompter.rank("a", "uvwxyz", true)), "[a|uvwx]");
  EXPECT_EQ(prompt(prompter.rank("abcdef", "wxyz", true)), "[abc|wx]");
  EXPECT_EQ(prompt(prompter.rank("abcd", "wxyz", true)), "[ab|wxy]");
  EXPECT_EQ(prompt(prompter.rank("abcd", "wxyz", false)), "[abcd|wxyz]");
  EXPECT_EQ(prompter.rank("abcd", "wxyz", true).second_text, 4);
}

}  // namespace
}  // namespace turing
