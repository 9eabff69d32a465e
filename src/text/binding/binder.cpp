#include "text/binding/binder.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "text/binding/answers.hpp"
#include "text/binding/arguments.hpp"
#include "text/binding/replies.hpp"
#include "text/chat/content.hpp"
#include "text/chat/tool_text.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::binding {
namespace {

// A few tenths of a second, for the format and again for all the tools.
constexpr int64_t kCompileSteps = 4'000'000;
// To tell whether one argument is JSON.
constexpr int64_t kTypingSteps = 200'000;
constexpr int64_t kCachedBytes = 64 << 20;
constexpr size_t kCachedReplies = 256;

std::vector<Tool> declared_tools(const Json& tools) {
  if (tools.size() > kMaxTools) throw UnmetDemand("tools", fmt::format("there are over {}", kMaxTools));
  std::vector<Tool> declared;
  for (const Json& tool : tools) {
    const Json& function = function_of(tool);
    const auto index = static_cast<int>(declared.size());
    const std::string_view name = text_of(function, "name");
    if (name.empty() || name.size() > kMaxKeyBytes)
      throw UnmetDemand(UnmetDemand::tool_field(index),
                        fmt::format("it needs a name of 1 to {} bytes", kMaxKeyBytes));
    const Json& parameters = member(function, "parameters");
    declared.push_back(
        {name, parameters.is_null() ? nullptr : &parameters, member(function, "strict") == true, index});
  }
  return declared;
}

std::vector<Tool> callable_tools(const Json* tools, const ToolChoice& choice) {
  std::vector<Tool> callable = tools != nullptr ? declared_tools(*tools) : std::vector<Tool>();
  if (choice.mode == ToolChoice::Mode::kNone) return {};
  std::set<std::string_view> wanted(choice.names.begin(), choice.names.end());
  for (const std::string_view name : wanted) {
    if (std::ranges::find(callable, name, &Tool::name) == callable.end())
      throw UnmetDemand(choice.field, fmt::format("there is no tool named {}", tokenizer::excerpt(name)));
  }
  if (callable.empty() && choice.mode == ToolChoice::Mode::kRequired)
    throw UnmetDemand(choice.field, "it requires a call, but there are no tools");
  if (wanted.empty()) {
    for (const Tool& tool : callable) wanted.insert(tool.name);
  }
  std::erase_if(callable, [&](const Tool& tool) { return wanted.erase(tool.name) == 0; });
  return callable;
}

// All that the grammar depends on.
std::string key_of(const ReplyForm& form, const Format& format, const std::vector<Tool>& tools, bool parallel,
                   bool drops_space) {
  const auto dumped = [](const Json* json) { return json != nullptr ? json->dump() : ""; };
  Json key = {reinterpret_cast<uintptr_t>(form.syntax.get()),
              form.start,
              form.must_call,
              parallel,
              drops_space,
              format.kind,
              dumped(format.schema),
              format.choices,
              format.source};
  for (const Tool& tool : tools)
    key.push_back(Json::array({tool.name, tool.strict, dumped(tool.parameters)}));
  return key.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// With a grammar of its own, because the engine's thread asks it and must not wait for a mask.
class SchemaTypes final : public ArgumentTypes {
 public:
  SchemaTypes(const std::vector<Tool>& tools, const CallSyntax& syntax) {
    grammar_.allow(kCompileSteps);
    for (const Tool& tool : tools) tools_.push_back(arguments_of(grammar_, tool, syntax));
  }

  Kind kind(int tool, std::string_view key) const override {
    const ArgumentType& type = type_of(tool, key);
    return type.json == Language::kNothing ? Kind::kString : type.may_be_string ? Kind::kEither : Kind::kJson;
  }

  bool is_json(int tool, std::string_view key, std::string_view text) const override {
    const std::lock_guard lock(mutex_);
    grammar_.allow(kTypingSteps + std::ssize(text));
    return grammar_.holds(type_of(tool, key).json, text);
  }

 private:
  const ArgumentType& type_of(int tool, std::string_view key) const {
    const auto named = tools_[tool].named.find(key);
    return named != tools_[tool].named.end() ? named->second : tools_[tool].others;
  }

  mutable std::mutex mutex_;
  mutable Grammar grammar_;
  std::vector<Arguments> tools_;
};

BoundReply compile(ReplyForm form, const Format& format, const std::vector<Tool>& tools, bool parallel,
                   bool drops_space, std::shared_ptr<const grammar::TokenIndex> tokens) {
  auto grammar = std::make_unique<Grammar>();
  ReplyContents contents{.parallel = parallel};
  if (format.kind != Format::Kind::kText) {
    grammar->allow(kCompileSteps);
    Answer answer = answer_of(*grammar, format);
    if (!form.must_call)
      form.answer = answer.empty_json.empty() ? ReplyForm::Answer::kBound : ReplyForm::Answer::kJson;
    contents.answer = answer.language;
    if (form.answer == ReplyForm::Answer::kBound && form.syntax && form.syntax->thought)
      contents.answer = without_opening_space(*grammar, answer.language, format);
    form.empty_answer = std::move(answer.empty_json);
  }

  grammar->allow(kCompileSteps);
  for (const Tool& tool : tools) {
    contents.calls.push_back({.rest = arguments_of(*grammar, tool, form.syntax->calls).language});
    form.tools.emplace_back(tool.name);
  }
  if (!tools.empty() && form.syntax->calls.arguments == CallSyntax::Arguments::kTagged)
    form.types = std::make_shared<SchemaTypes>(tools, form.syntax->calls);

  grammar->allow(kCompileSteps);
  for (size_t index = 0; index < tools.size(); ++index)
    contents.calls[index].name = grammar->literal(tools[index].name);
  Language reply = reply_language(*grammar, form, contents);
  if (drops_space && form.answer == ReplyForm::Answer::kBound) {
    const Language space = grammar->literal(" ");
    reply = grammar->either({grammar->sequence({space, reply}), not_starting_with(*grammar, reply, space)});
  }
  auto binding = std::make_shared<grammar::Binding>(std::move(tokens), std::move(grammar), reply);
  return {std::move(form), std::move(binding)};
}

}  // namespace

void check(const Format& format) {
  if (format.kind == Format::Kind::kText) return;
  Grammar grammar;
  grammar.allow(kCompileSteps);
  answer_of(grammar, format);
}

BoundReply Binder::bind(ReplyForm form, const Format& format, const Json* tools, const ToolChoice& choice,
                        bool drops_space) {
  const std::vector<Tool> callable = callable_tools(tools, choice);
  if (format.kind == Format::Kind::kText && (tools == nullptr || tools->empty())) return {std::move(form)};
  form.must_call = choice.mode == ToolChoice::Mode::kRequired;
  std::string key = key_of(form, format, callable, choice.parallel, drops_space);
  if (std::optional<BoundReply> known = find(key)) return *std::move(known);
  BoundReply bound = compile(std::move(form), format, callable, choice.parallel, drops_space, tokens());
  keep({std::move(key), bound});
  return bound;
}

// Made only when a first reply is bound.
std::shared_ptr<const grammar::TokenIndex> Binder::tokens() {
  std::call_once(has_tokens_, [&] { tokens_ = std::make_shared<const grammar::TokenIndex>(tokenizer_); });
  return tokens_;
}

// A grammar grows as it is used, so this is also where the cache is trimmed.
std::optional<BoundReply> Binder::find(const std::string& key) {
  std::list<Entry> dropped;  // freed after the lock
  const std::lock_guard lock(mutex_);
  int64_t bytes = 0;
  size_t count = 0;
  for (auto next = recent_.begin(); next != recent_.end();) {
    const auto entry = next++;
    const int64_t own = std::ssize(entry->key) + entry->bound.binding->bytes();
    if (bytes + own > kCachedBytes || ++count > kCachedReplies) {
      dropped.splice(dropped.end(), recent_, entry);
    } else {
      bytes += own;
    }
  }
  const auto found = std::ranges::find(recent_, key, &Entry::key);
  if (found == recent_.end()) return std::nullopt;
  recent_.splice(recent_.begin(), recent_, found);
  return found->bound;
}

void Binder::keep(Entry entry) {
  const std::lock_guard lock(mutex_);
  recent_.push_front(std::move(entry));
}

}  // namespace turing::binding
