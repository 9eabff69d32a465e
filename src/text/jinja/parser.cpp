#include "text/jinja/parser.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "text/jinja/expression_parser.hpp"

namespace turing::jinja {
namespace {

using Form = Expression::Form;
using Type = Lexeme::Type;
using Endings = std::initializer_list<std::string_view>;

class Parser {
 public:
  explicit Parser(std::string_view source) : in_(lex(source)) {}

  Block run() {
    try {
      Block body = statements({});
      refuse_unknown(0);
      return body;
    } catch (const Error& error) {
      fail_at(blamed_line_ ? blamed_line_ : in_.peek().line, error.what());
    }
  }

 private:
  // Stops at the name of a tag among `endings`, or without any at the end of the template.
  Block statements(Endings endings) {
    Block block;
    while (in_.peek().type != Type::end) {
      if (in_.peek().type == Type::text) {
        block.push_back({Output{in_.leaf(Form::literal, Value::plain(in_.take().text))}});
      } else if (in_.take().type == Type::output_begin) {
        block.push_back({Output{in_.tuple()}});
        in_.expect("}}");
      } else if (std::ranges::any_of(endings, [&](std::string_view name) { return in_.sees(name); })) {
        return block;
      } else {
        block.push_back(statement());
        in_.expect("%}");
      }
    }
    if (endings.size() > 0) in_.fail_expecting(fmt::format("'{}'", *std::rbegin(endings)));
    return block;
  }

  Block body(Endings endings) {
    const Descent descent(in_.nesting, kMaxNesting, "nesting");
    in_.accept(":");
    in_.expect("%}");
    return statements(endings);
  }

  // A body with variables of its own. `in_loop` says whether `break` has a loop to leave.
  Block scope(Endings endings, bool in_loop) {
    const size_t known = in_.unknown.size();
    const bool outer = std::exchange(in_loop_, in_loop);
    Block block = body(endings);
    in_loop_ = outer;
    refuse_unknown(known);
    return block;
  }

  Block scope_until(std::string_view ending, bool in_loop) {
    Block block = scope({ending}, in_loop);
    in_.take();
    return block;
  }

  void refuse_unknown(size_t known) {
    if (in_.unknown.size() == known) return;
    const ExpressionParser::Unknown& first = in_.unknown[known];
    blamed_line_ = first.line;
    fail_as_unknown(first.is_test ? "test" : "filter", first.name.bytes());
  }

  Statement statement() {
    const Value name = in_.expect_name();
    const std::string_view tag = name.bytes();
    if (tag == "if") return {if_statement()};
    if (tag == "for") return {for_statement()};
    if (tag == "set") return set_statement();
    if (tag == "with") return {with_statement()};
    if (tag == "macro") return {macro_statement()};
    if (tag == "call") return {call_statement()};
    if (tag == "print") return {Output{in_.expression()}};
    if (tag == "filter") return {capture(in_.filter(captured()), "endfilter", in_loop_)};
    if (tag == "generation") return {capture(captured(), "endgeneration", false)};
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) fail("'{}' stands outside a loop", tag);
      return {tag == "break" ? Flow::leave_loop : Flow::next_item};
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") fail("unexpected '{}'", tag);
    fail_as_unknown("tag", tag);
  }

  If if_statement() {
    const size_t known = in_.unknown.size();
    If result;
    do {
      result.branches.push_back({in_.tuple(false), body({"elif", "else", "endif"})});
    } while (in_.accept("elif"));
    if (in_.accept("else")) result.otherwise = body({"endif"});
    in_.take();
    in_.unknown.resize(known);
    return result;
  }

  For for_statement() {
    For result;
    result.target = in_.target();
    in_.expect("in");
    result.source = in_.tuple(false);
    if (in_.accept("if")) result.condition = std::make_unique<Expression>(in_.expression());
    result.is_recursive = in_.accept("recursive");
    result.body = scope({"else", "endfor"}, true);
    if (in_.accept("else")) result.otherwise = scope({"endfor"}, in_loop_ && !result.is_recursive);
    in_.take();
    return result;
  }

  Statement set_statement() {
    Expression target = in_.target(true);
    if (in_.accept("=")) return {Assignment{std::move(target), in_.tuple()}};
    Capture result = capture(captured(), "endset", in_loop_);
    result.target = std::make_unique<Expression>(std::move(target));
    return {std::move(result)};
  }

  Expression captured() const { return in_.leaf(Form::variable, Value::plain(kCapturedName)); }

  Capture capture(Expression filters, std::string_view ending, bool in_loop) {
    while (in_.accept("|")) filters = in_.filter(std::move(filters));
    return {nullptr, std::move(filters), scope_until(ending, in_loop)};
  }

  With with_statement() {
    With result;
    while (!in_.sees("%}")) {
      if (!result.assignments.empty()) in_.expect(",");
      Expression target = in_.target();
      in_.expect("=");
      result.assignments.push_back({std::move(target), in_.expression()});
    }
    result.body = scope_until("endwith", in_loop_);
    return result;
  }

  MacroDefinition macro_statement() {
    MacroDefinition macro{.name = in_.expect_name()};
    in_.expect("(");
    read_parameters(macro);
    read_body(macro, "endmacro");
    return macro;
  }

  CallBlock call_statement() {
    CallBlock result{.caller = {.name = Value::plain("caller")}};
    if (in_.accept("(")) read_parameters(result.caller);
    result.call = in_.expression();
    if (result.call.form != Form::call) fail("'call' needs a call");
    read_body(result.caller, "endcall");
    return result;
  }

  void read_parameters(MacroDefinition& macro) {
    bool after_default = false;
    while (!in_.accept(")")) {
      if (!macro.parameters.empty()) in_.expect(",");
      const Value name = in_.expect_name();
      if (after_default && !in_.sees("=")) fail("the parameter '{}' needs a default", name.bytes());
      after_default = in_.accept("=");
      macro.parameters.push_back(
          {name, after_default ? in_.expression() : in_.leaf(Form::literal, Value::missing(name))});
    }
  }

  void read_body(MacroDefinition& macro, std::string_view ending) {
    const ExpressionParser::Mentions before = in_.mentions;
    macro.body = scope_until(ending, false);
    const auto is_free = [&](std::string_view name) {
      return std::ranges::none_of(macro.parameters,
                                  [&](const auto& one) { return one.name.bytes() == name; });
    };
    macro.takes_varargs = in_.mentions.varargs > before.varargs && is_free("varargs");
    macro.takes_kwargs = in_.mentions.kwargs > before.kwargs && is_free("kwargs");
    macro.takes_caller = in_.mentions.caller > before.caller && is_free("caller");
  }

  ExpressionParser in_;
  bool in_loop_ = false;
  int blamed_line_ = 0;  // when an error is not about the place that the parser has reached
};

}  // namespace

Block parse(std::string_view source) { return Parser(source).run(); }

}  // namespace turing::jinja
