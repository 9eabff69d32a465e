#include "text/reply/reply_parser.hpp"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "text/reply/reading.hpp"

namespace turing {
namespace {

using Start = ReplyForm::Start;
using Answer = ReplyForm::Answer;
using Kind = ArgumentTypes::Kind;

constexpr const char* kHermes = "<tool_call> </think>";
constexpr const char* kQwenCoder = "<tool_call> <parameter=";
constexpr const char* kLlama = R"(<|start_header_id|>ipython "parameters")";
constexpr const char* kHarmony = "<|channel|> <|message|>";
constexpr const char* kGemma = "<|tool_call> <channel|>";
constexpr const char* kCohere = "<|START_ACTION|> <|END_THINKING|>";

// The syntax is that of a template which holds `signs`.
ReplyForm form_of(std::string_view signs, const std::vector<std::string>& control_tokens = {}) {
  const ReplySyntax syntax = spell(syntax_of(signs), ControlTokens(control_tokens));
  return {.syntax = std::make_shared<ReplySyntax>(syntax),
          .start = start_after(syntax, ""),
          .empty_answer = "[]",
          .tools = {"dim", "dim_all"},
          .types = std::make_shared<TypesByName>(TypesByName({{"n", Kind::kJson}, {"any", Kind::kEither}}))};
}

std::string read(const ReplyForm& form, std::string_view text, bool cut_short = false) {
  EXPECT_TRUE(splits_agree(form, text, cut_short)) << text;
  return summary(read_split(form, text, {}, cut_short));
}

struct Sample {
  const char* name;
  const char* signs;
  std::vector<std::string> control_tokens;
  const char* reply;  // dim(room="é"), then dim_all(n=[1]) if the syntax takes two calls
};

const Sample kSamples[] = {
    {"hermes",
     kHermes,
     {"<tool_call>", "</tool_call>"},
     "<tool_call>\n{\"name\": \"dim\", \"arguments\": {\"room\":\"é\"}}\n</tool_call>\n"
     "<tool_call>{\n  \"name\":\"dim_all\",\n  \"arguments\":{\"n\":[1]}\n}</tool_call>"},
    {"smollm2",
     "named SmolLM, trained by Hugging Face<|im_end|>",
     {},
     R"(<tool_call>[{"name": "dim", "arguments": {"room":"é"}}, {"name": "dim_all", "arguments": {"n":[1]}}])"
     "</tool_call>"},
    {"qwen-coder",
     kQwenCoder,
     {"<tool_call>", "</tool_call>"},
     "<function=dim>\n<parameter=room>\né\n</parameter>\n</function>\n</tool_call>\n"
     "<tool_call>\n<function=dim_all>\n<parameter=n>\n[1]\n</parameter>\n</function>\n</tool_call>"},
    {"glm",
     "<tool_call> <arg_key>",
     {"<tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"},
     "<tool_call>dim\n<arg_key>room</arg_key>\n<arg_value>é</arg_value>\n</tool_call>"
     "<tool_call>dim_all<arg_key>n</arg_key><arg_value>[1]</arg_value></tool_call>"},
    {"llama-3", kLlama, {}, R"({"name": "dim", "parameters": {"room":"é"}})"},
    {"llama-3",
     kLlama,
     {"<|python_tag|>"},
     R"(<|python_tag|>{"type": "function", "name": "dim", "parameters": {"room":"é"}})"},
    {"granite",
     "<|tool_call|> <|start_of_role|>",
     {"<|tool_call|>"},
     R"(<|tool_call|>[{"name": "dim", "arguments": {"room":"é"}}, {"name": "dim_all", "arguments": {"n":[1]}}])"},
    {"mistral-list",
     "[TOOL_CALLS]",
     {"[TOOL_CALLS]"},
     R"([TOOL_CALLS] [{"name": "dim", "arguments": {"room":"é"}, "id": "abcDEF123"}, )"
     R"({"name": "dim_all", "arguments": {"n":[1]}}])"},
    {"mistral",
     "[TOOL_CALLS] [ARGS]",
     {"[TOOL_CALLS]", "[ARGS]"},
     R"([TOOL_CALLS]dim[ARGS]{"room":"é"}[TOOL_CALLS]dim_all[ARGS]{"n":[1]})"},
    {"mistral-ids",
     "[TOOL_CALLS] [CALL_ID] [ARGS]",
     {"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"},
     R"([TOOL_CALLS]dim[CALL_ID]abcDEF123[ARGS]{"room":"é"}[TOOL_CALLS]dim_all[ARGS]{"n":[1]})"},
    {"deepseek-r1",
     "<｜tool▁sep｜> ```json",
     {"<｜tool▁calls▁begin｜>", "<｜tool▁sep｜>"},
     "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>dim\n```json\n{\"room\":\"é\"}\n```"
     "<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>dim_all\n```json\n{\"n\":[1]}\n```"
     "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
    {"deepseek-v3.1",
     "<｜tool▁sep｜>",
     {"<｜tool▁calls▁begin｜>", "<｜tool▁sep｜>"},
     R"(<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>dim<｜tool▁sep｜>{"room":"é"}<｜tool▁call▁end｜>)"
     R"(<｜tool▁call▁begin｜>dim_all<｜tool▁sep｜>{"n":[1]}<｜tool▁call▁end｜><｜tool▁calls▁end｜>)"},
    {"deepseek-v3.2",
     "｜DSML｜ function_calls>",
     {"｜DSML｜"},
     R"(<｜DSML｜function_calls> <｜DSML｜invoke name="dim"> <｜DSML｜parameter name="room" string="true">é)"
     R"(</｜DSML｜parameter> </｜DSML｜invoke> <｜DSML｜invoke name="dim_all"> <｜DSML｜parameter name="n" )"
     R"(string="false">[1]</｜DSML｜parameter> </｜DSML｜invoke> </｜DSML｜function_calls>)"},
    {"harmony",
     kHarmony,
     {"<|channel|>", "<|constrain|>", "<|message|>"},
     R"(<|channel|>commentary to=functions.dim <|constrain|>json<|message|>{"room":"é"})"},
    {"harmony",
     kHarmony,
     {"<|channel|>", "<|message|>"},
     R"( to=functions.dim<|channel|>commentary json<|message|>{"room":"é"})"},
    {"gemma-4",
     kGemma,
     {"<|tool_call>", "<tool_call|>", R"(<|"|>)"},
     R"(<|tool_call>call:dim{room:<|"|>é<|"|>}<tool_call|><|tool_call>call:dim_all{n:[1]}<tool_call|>)"},
    {"functiongemma",
     "<start_function_call>",
     {"<escape>"},
     "<start_function_call>call:dim{room:<escape>é<escape>}<end_function_call>"
     "<start_function_call>call:dim_all{<escape>n<escape>: [1]}<end_function_call>"},
    {"kimi",
     "<|tool_calls_section_begin|>",
     {"<|tool_call_begin|>", "<|tool_call_end|>"},
     R"(<|tool_calls_section_begin|><|tool_call_begin|>functions.dim:0<|tool_call_argument_begin|>{"room":"é"})"
     R"(<|tool_call_end|><|tool_call_begin|>functions.dim_all:1<|tool_call_argument_begin|>{"n":[1]})"
     "<|tool_call_end|><|tool_calls_section_end|>"},
    {"cohere",
     kCohere,
     {"<|START_ACTION|>", "<|END_ACTION|>"},
     R"(<|START_ACTION|>[ {"tool_call_id": "0", "tool_name": "dim", "parameters": {"room":"é"}}, )"
     R"({"tool_call_id": "1", "tool_name": "dim_all", "parameters": {"n":[1]}} ]<|END_ACTION|>)"},
    {"apertus",
     "<|tools_prefix|>",
     {"<|tools_prefix|>"},
     R"(<|tools_prefix|>[{"dim": {"room":"é"}}, {"dim_all": {"n":[1]}}])"},
};

void expect_sound(const ReplyParts& parts, std::string_view reply) {
  EXPECT_TRUE(is_utf8(summary(parts))) << reply;
  for (size_t i = 0; i < parts.calls.size(); ++i) {
    EXPECT_EQ(parts.calls[i].index, i) << reply;
    EXPECT_TRUE(parts.calls[i].name.starts_with("dim")) << reply;
    EXPECT_TRUE(nlohmann::json::parse(parts.calls[i].arguments, nullptr, false).is_object()) << reply;
  }
}

TEST(ReplyParser, ReadsEverySyntaxWithAndWithoutControlTokens) {
  for (const Sample& sample : kSamples) {
    for (const auto& tokens : {sample.control_tokens, {}}) {
      const ReplyForm form = form_of(sample.signs, tokens);
      EXPECT_EQ(form.syntax->name, sample.name);
      EXPECT_EQ(read(form, ControlTokens(tokens).said(sample.reply)),
                form.syntax->calls.parallel ? R"(«0 dim {"room":"é"}»«1 dim_all {"n":[1]}»)"
                                            : R"(«0 dim {"room":"é"}»)");
    }
  }
}

TEST(ReplyParser, ClosesCallsWhereverTheyAreCutAndShowsNoMarkup) {
  for (const Sample& sample : kSamples) {
    const ReplyForm form = form_of(sample.signs, sample.control_tokens);
    const std::string reply = ControlTokens(sample.control_tokens).said(sample.reply);
    for (const size_t end : character_offsets(reply)) {
      const ReplyParts parts = read_split(form, reply.substr(0, end), {}, true);
      EXPECT_EQ(parts.text.find_first_not_of(' '), std::string::npos) << reply.substr(0, end);
      expect_sound(parts, reply.substr(0, end));
    }
  }
  const ReplyForm form = form_of(kHermes);
  EXPECT_EQ(read(form, "So.\n<tool_call>\n{\"name\": \"dim", true), "So.");
  EXPECT_EQ(read(form, R"(<tool_call>{"name": "dim", "arg)", true), "«0 dim {}»");
  EXPECT_EQ(read(form, R"(<tool_call>{"name": "dim", "arguments": {"a": ["x)", true),
            R"(«0 dim {"a": ["x"]}»)");
  EXPECT_EQ(read(form, "<think>Hm.\n</thi", true), "(Hm.)");
}

TEST(ReplyParser, SurvivesMangledRepliesAndSplitsThemAlike) {
  const std::string noise[] = {"<think>",
                               "</think>",
                               "\xFF<x>\xFE",
                               " ",
                               "\n",
                               "\"",
                               "\\",
                               "{",
                               "}",
                               "None",
                               "-",
                               "<parameter=any>\n",
                               "</parameter>",
                               "<|end|><|start|>assistant",
                               "山"};
  std::mt19937 random(3);
  for (int round = 0; round < 4000; ++round) {
    const Sample& sample = kSamples[round % std::size(kSamples)];
    const std::vector<std::string> tokens = random() % 2 ? sample.control_tokens : std::vector<std::string>();
    ReplyForm form = form_of(sample.signs, tokens);
    form.answer = static_cast<Answer>(random() % 3);
    if (random() % 4 == 0) form.start = static_cast<Start>(random() % 4);
    std::string reply = ControlTokens(tokens).said(sample.reply);
    for (auto edits = random() % 4; edits > 0; --edits) {
      const std::vector<size_t> offsets = character_offsets(reply);
      const size_t first = random() % offsets.size(),
                   last = std::min(first + random() % 3, offsets.size() - 1);
      reply.replace(offsets[first], offsets[last] - offsets[first], noise[random() % std::size(noise)]);
    }
    std::vector<size_t> offsets = character_offsets(reply);
    const bool cut_short = random() % 2;
    if (cut_short) offsets.resize(1 + random() % offsets.size());
    reply.resize(offsets.back());
    const ReplyParts parts = read_split(form, reply, offsets, cut_short);
    ASSERT_EQ(summary(parts), summary(read_split(form, reply, {}, cut_short))) << reply;
    expect_sound(parts, reply);
    EXPECT_TRUE(form.answer != Answer::kJson || !parts.calls.empty() || nlohmann::json::accept(parts.text));
  }
}

TEST(ReplyParser, TrimsWhiteSpaceOnlyAroundThoughtsAndBeforeCalls) {
  ReplyForm form = form_of(kHermes);
  EXPECT_EQ(read(form, "\n<think>\n a\n\nb \n</think>\n\nSo. \n"), "(a\n\nb)So. \n");
  EXPECT_EQ(read(form, " <b> <think> <tool"), " <b> <think> <tool");
  EXPECT_EQ(read(form, R"(So.  <tool_call>{"name": "dim", "arguments": {}}</tool_call>)"), "So.«0 dim {}»");
  form.start = Start::kInThought;
  EXPECT_EQ(read(form, "Hm.</think> So."), "(Hm.)So.");
  EXPECT_EQ(read(form, "Hm. </th"), "(Hm. </th)");
  form.start = Start::kInAnswer;
  EXPECT_EQ(read(form, " <think>"), " <think>");
}

TEST(ReplyParser, LeavesMarkupInAThoughtAlone) {
  const std::string call = R"(<tool_call>{"name": "dim", "arguments": {}}</tool_call>)";
  EXPECT_EQ(read(form_of(kHermes), "<think>No need for " + call + "</think>Nine."),
            "(No need for " + call + ")Nine.");
}

TEST(ReplyParser, FindsNoCallWithoutToolsOrItsControlToken) {
  const std::string call = R"(<tool_call>{"name": "dim", "arguments": {}}</tool_call>)";
  ReplyForm form = form_of(kHermes);
  form.tools.clear();
  EXPECT_EQ(read(form, call), call);
  EXPECT_EQ(read(form_of(kHermes, {"<tool_call>"}), call), call);
  EXPECT_EQ(read({}, "a\xFF<pad>\xFE b "), "a b ");
  EXPECT_EQ(read(form_of(kLlama), R"({"name": "Ada", "parameters": 1})"),
            R"({"name": "Ada", "parameters": 1})");
}

TEST(ReplyParser, TypesTaggedValuesByTheSchema) {
  const auto arguments = [](const std::string& key, const std::string& value) {
    const std::string reply =
        "<function=dim>\n<parameter=" + key + ">\n" + value + "\n</parameter>\n</function>";
    read(form_of(kQwenCoder), reply);
    return read_split(form_of(kQwenCoder), reply, {}, false).calls.at(0).arguments;
  };
  EXPECT_EQ(arguments("s", "00710"), R"({"s":"00710"})");
  EXPECT_EQ(arguments("s", "false"), R"({"s":"false"})");
  EXPECT_EQ(arguments("s", "\t\tpass\n"), R"({"s":"\t\tpass\n"})");
  EXPECT_EQ(arguments("s", ""), R"({"s":""})");
  EXPECT_EQ(arguments("n", "8"), R"({"n":8})");
  EXPECT_EQ(arguments("n", "True"), R"({"n":true})");
  EXPECT_EQ(arguments("n", R"(["</parameter>"])"), R"({"n":["</parameter>"]})");
  EXPECT_EQ(arguments("any", "8"), R"({"any":8})");
  EXPECT_EQ(arguments("any", "None"), R"({"any":null})");
  for (const std::string text : {" 8", "8 ", "08", "true", "True", "Nonesuch", "[1"})
    EXPECT_EQ(arguments("any", text), R"({"any":")" + text + R"("})");
  EXPECT_EQ(arguments("any", R"("a")"), R"({"any":"\"a\""})");
}

TEST(ReplyParser, ReadsNestedValuesWithBareKeys) {
  EXPECT_EQ(read(form_of(kGemma), R"(<|channel>thought Hm.<channel|><|tool_call>call:dim{a b:{None:None, )"
                                  R"(c:[<|"|>"x", y:}<|"|>,-1.5,true,{}]}}<tool_call|>)"),
            R"((Hm.)«0 dim {"a b":{"None":null,"c":["\"x\", y:}",-1.5,true,{}]}}»)");
}

TEST(ReplyParser, HoldsBackOnlyWhatMayBeMarkup) {
  ReplyParser parser(form_of(kQwenCoder));
  EXPECT_EQ(summary(parser.push("If a <")), "If a");
  EXPECT_EQ(summary(parser.push("b")), " <b");
  EXPECT_EQ(summary(parser.push("<tool_call>\n<function=dim>\n<parameter=s>\nab\n")), R"(«0 dim {"s":"ab»)");
  EXPECT_EQ(summary(parser.push("</parameter>\n<parameter=any>\n1")), R"(«0  "»)");
  EXPECT_EQ(summary(parser.push("st")), R"(«0  ,"any":"1st»)");
}

TEST(ReplyParser, FollowsChannels) {
  const std::vector<std::string> tokens = {"<|channel|>", "<|message|>", "<|end|>", "<|start|>"};
  const auto said = [&](const std::string& first, const std::string& second) {
    return ControlTokens(tokens).said("<|channel|>" + first + "<|end|><|start|>assistant<|channel|>" +
                                      second);
  };
  ReplyForm form = form_of(kHarmony, tokens);
  EXPECT_EQ(read(form, said("analysis<|message|>Hm.", "final<|message|>So.")), "(Hm.)So.");
  EXPECT_EQ(read(form, said("commentary<|message|>Wait.", "commentary to=functions.dim<|message|>{}")),
            "Wait.«0 dim {}»");
  form.tools.clear();
  EXPECT_EQ(read(form, said("commentary<|message|>Wait. ", "final<|message|>So.")), "Wait. So.");
  EXPECT_EQ(read(form, "No channel."), "No channel.");
  EXPECT_EQ(
      read(form_of(kCohere), "<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>So.<|END_RESPONSE|>"),
      "(Hm.)So.");
}

TEST(ReplyParser, KeepsABoundAnswerWholeAndClosesJson) {
  const std::string call = R"(<tool_call>{"name": "dim", "arguments": {}}</tool_call>)";
  ReplyForm form = form_of(kHermes);
  form.answer = Answer::kBound;
  EXPECT_EQ(read(form, " a " + call + " "), " a " + call + " ");
  form.answer = Answer::kJson;
  EXPECT_EQ(read(form, call), "«0 dim {}»");
  EXPECT_EQ(read(form, R"(<think>Hm.</think> {"a": [tr)", true), R"((Hm.){"a": [true]})");
  EXPECT_EQ(read(form, "<think>Hm.", true), "(Hm.)[]");
  form.must_call = true;
  EXPECT_EQ(read(form, "<think>Hm.", true), "(Hm.)");
}

TEST(StartAfter, GoesByThePromptsEnd) {
  EXPECT_EQ(start_after(syntax_of(""), "<think>"), Start::kBeforeAnswer);
  EXPECT_EQ(start_after(syntax_of(kHermes), "<think></think>assistant\n"), Start::kBeforeThought);
  EXPECT_EQ(start_after(syntax_of(kHermes), "assistant\n<think>\n"), Start::kInThought);
  EXPECT_EQ(start_after(syntax_of(kHermes), "<think>\n\n</think>\n\n"), Start::kBeforeAnswer);
  EXPECT_EQ(start_after(syntax_of(kHarmony), "Hi<|end|><|start|>assistant"), Start::kBeforeThought);
  EXPECT_EQ(start_after(syntax_of(kCohere), "<|START_RESPONSE|>"), Start::kInAnswer);
}

}  // namespace
}  // namespace turing
