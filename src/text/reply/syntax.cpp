#include "text/reply/syntax.hpp"

#include <algorithm>

#include "text/reply/mark.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing {
namespace {

using Arguments = CallSyntax::Arguments;

// The first way as it is written, and then each way with a gap for its white space.
Mark loose(std::initializer_list<std::string_view> ways) {
  Mark mark{usual_text({std::string(*ways.begin())}, "@", "#")};
  for (const std::string_view way : ways) {
    std::string& relaxed = mark.emplace_back();
    for (const char symbol : way) {
      const bool is_gap = symbol == '~' || symbol == ' ' || symbol == '\n';
      if (!is_gap || !relaxed.ends_with('~')) relaxed += is_gap ? '~' : symbol;
    }
  }
  return mark;
}

constexpr std::string_view kJsonHeader = R"({~"name": "@", "arguments": )";

CallSyntax hermes() {
  return {.trigger = "<tool_call>",
          .open = loose({"<tool_call>\n"}),
          .header = loose({kJsonHeader}),
          .footer = {"~}"},
          .separator = loose({"\n</tool_call>\n<tool_call>\n"}),
          .close = loose({"\n</tool_call>"})};
}

// The largest SmolLM2 was taught a list; the others know no syntax and may as well write Hermes's.
CallSyntax smollm2() {
  return {.trigger = "<tool_call>",
          .open = loose({"<tool_call>~[~", "<tool_call>~"}),
          .header = loose({kJsonHeader}),
          .footer = {"~}"},
          .separator = loose({", ", "~</tool_call>~<tool_call>~"}),
          .close = loose({"~]~</tool_call>", "~</tool_call>"})};
}

CallSyntax qwen_coder() {
  return {.trigger = "<tool_call>",
          .open = {"<tool_call>~"},
          .may_start_bare = true,
          .header = {"<function=@>"},
          .footer = {"~</function>"},
          .separator = {"~</tool_call>~<tool_call>~"},
          .close = {"~</tool_call>"},
          .arguments = Arguments::kTagged,
          .key = {"~<parameter=@>\n"},
          .value_end = {"\n</parameter>", "</parameter>"}};
}

CallSyntax glm() {
  return {.trigger = "<tool_call>",
          .open = {"<tool_call>"},
          .header = {"@^~<arg_key>", "@^~</tool_call>"},
          .footer = {"~</tool_call>"},
          .separator = {"~<tool_call>"},
          .arguments = Arguments::kTagged,
          .key = {"~<arg_key>@</arg_key>~<arg_value>"},
          .value_end = {"</arg_value>"},
          .end_tokens = {"<|observation|>"}};
}

CallSyntax llama() {
  return {.trigger = "<|python_tag|>",
          .open = {"<|python_tag|>~"},
          .may_start_bare = true,
          .header = loose({R"({~"name": "@", "parameters": )", kJsonHeader,
                           R"({~"type": "function", "name": "@", "parameters": )"}),
          .footer = {"~}"},
          .parallel = false,
          .end_tokens = {"<|eom_id|>"}};
}

CallSyntax list_after(const std::string& token) {
  return {.trigger = token,
          .open = loose({token + "~[~"}),
          .header = loose({kJsonHeader}),
          .footer = {"~}"},
          .separator = loose({", "}),
          .close = {"~]"}};
}

CallSyntax granite() { return list_after("<|tool_call|>"); }

CallSyntax mistral_list() {
  CallSyntax calls = list_after("[TOOL_CALLS]");
  calls.footer.emplace_back(R"(,~"id":~"#"~})");
  return calls;
}

CallSyntax mistral() {
  return {.trigger = "[TOOL_CALLS]",
          .open = {"[TOOL_CALLS]"},
          .header = {"@[ARGS]"},
          .separator = {"[TOOL_CALLS]"}};
}

CallSyntax mistral_with_ids() {
  CallSyntax calls = mistral();
  calls.header = {"@[CALL_ID]#[ARGS]", "@[ARGS]"};
  return calls;
}

CallSyntax deepseek_v31() {
  return {.trigger = "<｜tool▁calls▁begin｜>",
          .open = {"<｜tool▁calls▁begin｜>"},
          .header = {"<｜tool▁call▁begin｜>@<｜tool▁sep｜>"},
          .footer = {"~<｜tool▁call▁end｜>"},
          .separator = {"~"},
          .close = {"~<｜tool▁calls▁end｜>"}};
}

CallSyntax deepseek_r1() {
  CallSyntax calls = deepseek_v31();
  calls.header = {"<｜tool▁call▁begin｜>function<｜tool▁sep｜>@\n```json\n"};
  calls.footer = loose({"\n```~<｜tool▁call▁end｜>"});
  calls.separator = loose({"\n"});
  return calls;
}

CallSyntax dsml(const std::string& block) {
  return {.trigger = "<｜DSML｜" + block + ">",
          .open = {"<｜DSML｜" + block + ">"},
          .header = {R"(~<｜DSML｜invoke name="@">)"},
          .footer = {"~</｜DSML｜invoke>"},
          .close = {"~</｜DSML｜" + block + ">"},
          .arguments = Arguments::kTagged,
          .key = {R"(~<｜DSML｜parameter name="@" string="true">)"},
          .json_key = {R"(~<｜DSML｜parameter name="@" string="false">)"},
          .value_end = {"</｜DSML｜parameter>"}};
}

CallSyntax deepseek_v32() { return dsml("function_calls"); }
CallSyntax deepseek_v4() { return dsml("tool_calls"); }

// The recipient comes after the channel or before it, and models also call from the analysis channel.
CallSyntax harmony() {
  const Mark recipient = {"<|channel|>commentary to=functions.@", "<|channel|>analysis to=functions.@",
                          "~to=functions.@<|channel|>commentary", "~to=functions.@<|channel|>analysis"};
  return {.trigger = "<|end|>",
          .open = {"<|end|><|start|>assistant"},
          .may_start_bare = true,
          .header = joined(recipient, {"~<|constrain|>json<|message|>", " json<|message|>",
                                       " code<|message|>", "<|message|>"}),
          .parallel = false,
          .end_tokens = {"<|call|>"}};
}

CallSyntax gemma(const std::string& open, const std::string& close, const std::string& quote,
                 const std::string& response) {
  return {.trigger = open,
          .open = {open},
          .header = {"call:@^{"},
          .footer = {close},
          .separator = {"~" + open},
          .arguments = Arguments::kBareKeys,
          .quote = quote,
          .end_tokens = {response}};
}

CallSyntax gemma4() { return gemma("<|tool_call>", "<tool_call|>", R"(<|"|>)", "<|tool_response>"); }

CallSyntax function_gemma() {
  return gemma("<start_function_call>", "<end_function_call>", "<escape>", "<start_function_response>");
}

CallSyntax kimi() {
  return {.trigger = "<|tool_calls_section_begin|>",
          .open = {"<|tool_calls_section_begin|>"},
          .header = {"~<|tool_call_begin|>~functions.@:#~<|tool_call_argument_begin|>~"},
          .footer = {"~<|tool_call_end|>"},
          .close = {"~<|tool_calls_section_end|>"}};
}

CallSyntax cohere() {
  return {.trigger = "<|START_ACTION|>",
          .open = loose({"<|START_ACTION|>~[\n    "}),
          .header = loose({R"({~"tool_call_id": "#", "tool_name": "@", "parameters": )",
                           R"({~"tool_name": "@", "parameters": )"}),
          .footer = {"~}"},
          .separator = loose({",\n    "}),
          .close = loose({"\n]~<|END_ACTION|>"})};
}

CallSyntax apertus() {
  return {.trigger = "<|tools_prefix|>",
          .open = {"<|tools_prefix|>[~"},
          .header = loose({R"({"@": )"}),
          .footer = {"~}"},
          .separator = loose({", "}),
          .close = {"~]"},
          .end_tokens = {"<|tools_suffix|>"}};
}

struct CallRow {
  std::string_view name;
  std::string_view signs[2];  // all of them are in the template's source
  CallSyntax (*syntax)();
};

// The first row that fits counts.
constexpr CallRow kCallRows[] = {
    {"harmony", {"<|channel|>", "<|message|>"}, harmony},
    {"gemma-4", {"<|tool_call>"}, gemma4},
    {"functiongemma", {"<start_function_call>"}, function_gemma},
    {"deepseek-v3.2", {"｜DSML｜", "function_calls>"}, deepseek_v32},
    {"deepseek-v4", {"｜DSML｜"}, deepseek_v4},
    {"deepseek-r1", {"<｜tool▁sep｜>", "```json"}, deepseek_r1},
    {"deepseek-v3.1", {"<｜tool▁sep｜>"}, deepseek_v31},
    {"kimi", {"<|tool_calls_section_begin|>"}, kimi},
    {"cohere", {"<|START_ACTION|>"}, cohere},
    {"apertus", {"<|tools_prefix|>"}, apertus},
    {"mistral-ids", {"[TOOL_CALLS]", "[CALL_ID]"}, mistral_with_ids},
    {"mistral", {"[TOOL_CALLS]", "[ARGS]"}, mistral},
    {"mistral-list", {"[TOOL_CALLS]"}, mistral_list},
    {"glm", {"<tool_call>", "<arg_key>"}, glm},
    {"qwen-coder", {"<tool_call>", "<parameter="}, qwen_coder},
    {"granite", {"<|tool_call|>", "<|start_of_role|>"}, granite},
    {"hermes", {"<tool_call>"}, hermes},
    {"llama-3", {"<|start_header_id|>ipython", R"("parameters")"}, llama},
    {"smollm2", {"named SmolLM, trained by Hugging Face<|im_end|>"}, smollm2},
};

std::optional<ThoughtSyntax> thought_of(std::string_view source) {
  const auto has = [&](std::string_view sign) { return source.find(sign) != std::string_view::npos; };
  const auto between = [](const std::string& open, const std::string& close) {
    return ThoughtSyntax{{open}, {close}, close};
  };
  if (has("<|channel|>") && has("<|message|>")) {
    return ThoughtSyntax{.open = {"<|channel|>analysis<|message|>"},
                         .close = {"<|end|><|start|>assistant"},
                         .forced_close = "<|end|><|start|>assistant",
                         .answer_open = {"<|channel|>final<|message|>", "<|channel|>commentary<|message|>",
                                         "<|channel|>final~<|constrain|>json<|message|>"},
                         .close_starts_turns = true};
  }
  if (has("<|END_THINKING|>")) {
    return ThoughtSyntax{.open = {"<|START_THINKING|>"},
                         .close = {"<|END_THINKING|>"},
                         .forced_close = "<|END_THINKING|>",
                         .answer_open = {"<|START_RESPONSE|>"},
                         .answer_close = {"<|END_RESPONSE|>"}};
  }
  if (has("</think>") && has("<response></response>")) {  // Granite 3.3, which marks answers if it thinks
    return ThoughtSyntax{.open = {"<think>"},
                         .close = {"</think>"},
                         .forced_close = "</think>",
                         .answer_open = {"<response>", ""},
                         .answer_close = {"</response>", ""}};
  }
  if (has("<channel|>")) return between("<|channel>thought", "<channel|>");
  if (has("[/THINK]")) return between("[THINK]", "[/THINK]");
  if (has("<|inner_suffix|>")) return between("<|inner_prefix|>", "<|inner_suffix|>");
  if (has("</seed:think>")) return between("<seed:think>", "</seed:think>");
  if (has("</think>") || has("<think>")) return between("<think>", "</think>");
  return std::nullopt;
}

void spell_text(std::string& text, const Tokenizer& tokenizer) {
  size_t offset = 0;
  for (const Token token : tokenizer.encode({text, {}})) {
    const std::string_view spelling = tokenizer.bytes(token);
    if (!tokenizer.is_control(token) || spelling.empty()) continue;
    const size_t start = text.find(spelling, offset);
    if (start == std::string::npos) continue;  // the token for unknown text
    text.insert(start + spelling.size(), 1, kControlEnd).insert(start, 1, kControlLead);
    offset = start + spelling.size() + 2;
  }
}

}  // namespace

ReplySyntax syntax_of(std::string_view chat_template) {
  const auto has = [&](std::string_view sign) { return chat_template.find(sign) != std::string_view::npos; };
  for (const CallRow& row : kCallRows) {
    if (std::ranges::all_of(row.signs, has))
      return {row.name, thought_of(chat_template), row.syntax(), has("tools"), true};
  }
  return {"hermes", thought_of(chat_template), hermes()};
}

ReplySyntax spell(ReplySyntax syntax, const Tokenizer& tokenizer) {
  const auto spell_marks = [&](std::initializer_list<Mark*> marks) {
    for (Mark* mark : marks) {
      for (std::string& way : *mark) spell_text(way, tokenizer);
    }
  };
  if (auto& thought = syntax.thought)
    spell_marks({&thought->open, &thought->close, &thought->answer_open, &thought->answer_close});
  CallSyntax& calls = syntax.calls;
  spell_marks({&calls.open, &calls.header, &calls.footer, &calls.separator, &calls.close, &calls.key,
               &calls.json_key, &calls.value_end});
  spell_text(calls.trigger, tokenizer);
  spell_text(calls.quote, tokenizer);
  return syntax;
}

}  // namespace turing
