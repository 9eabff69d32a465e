#include "text/jinja/expression_parser.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "text/jinja/numerals.hpp"

namespace turing::jinja {
namespace {

using Type = Lexeme::Type;

struct Infix {
  std::string_view spelling;
  Operator op;
  int precedence = 0;
};

constexpr int kTightestPrecedence = 3;
constexpr Infix kArithmetic[] = {
    {"+", Operator::add, 0},      {"-", Operator::subtract, 0}, {"~", Operator::concatenate, 1},
    {"*", Operator::multiply, 2}, {"/", Operator::divide, 2},   {"//", Operator::floor_divide, 2},
    {"%", Operator::modulo, 2},   {"**", Operator::power, 3},
};
constexpr Infix kComparisons[] = {
    {"==", Operator::equal},  {"!=", Operator::not_equal},
    {"<", Operator::less},    {"<=", Operator::less_or_equal},
    {">", Operator::greater}, {">=", Operator::greater_or_equal},
    {"in", Operator::in},
};

bool is_assignable(const Expression& target) {
  if (target.form == Expression::Form::tuple) return std::ranges::all_of(target.operands, is_assignable);
  return target.form == Expression::Form::variable;
}

}  // namespace

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::take() {
  const Lexeme& lexeme = peek();
  ++next_;
  return lexeme;
}

bool ExpressionParser::sees(std::string_view spelling, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return lexeme.type != Type::text && lexeme.type != Type::string && lexeme.text == spelling;
}

bool ExpressionParser::accept(std::string_view spelling) {
  if (!sees(spelling)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view spelling) {
  if (!accept(spelling)) fail_expecting(fmt::format("'{}'", spelling));
}

Value ExpressionParser::expect_name() {
  if (peek().type != Type::name) fail_expecting("a name");
  return Value::plain(take().text);
}

void ExpressionParser::fail_expecting(std::string_view wanted) const {
  if (peek().type == Type::end) fail("expected {}, but the template ends", wanted);
  fail("expected {}, not '{}'", wanted, peek().text);
}

Expression ExpressionParser::leaf(Form form, Value value) const {
  return {.form = form, .line = peek().line, .value = std::move(value)};
}

// Evaluating and freeing an expression recurse, and a long chain of operators is a tall tree.
void ExpressionParser::attach(Expression& parent, Expression operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxExpressionHeight) fail("an expression is more than {} deep", kMaxExpressionHeight);
  parent.operands.push_back(std::move(operand));
}

template <class... Operands>
Expression ExpressionParser::node(Form form, Operands... operands) const {
  Expression parent = leaf(form, {});
  (attach(parent, std::move(operands)), ...);
  return parent;
}

Expression ExpressionParser::tuple(bool with_conditional) {
  const auto element = [&] { return with_conditional ? expression() : disjunction(); };
  Expression first = element();
  if (!sees(",")) return first;
  Expression result = node(Form::tuple, std::move(first));
  while (accept(",") && !sees(")") && !sees("}}") && !sees("%}")) attach(result, element());
  return result;
}

Expression ExpressionParser::target(bool with_namespace) {
  Expression targets = node(Form::tuple);
  do {
    Expression one = primary();
    if (!is_assignable(one)) fail("only names can be assigned to");
    if (with_namespace && one.form == Form::variable && accept(".")) {
      one = node(Form::attribute, std::move(one));
      one.value = expect_name();
    }
    attach(targets, std::move(one));
  } while (accept(","));
  return std::move(targets.operands.size() == 1 ? targets.operands[0] : targets);
}

Expression ExpressionParser::expression() {
  const Descent descent(nesting, kMaxNesting, "nesting");
  const size_t known = unknown.size();
  Expression result = disjunction();
  while (accept("if")) {
    Expression condition = disjunction();
    Expression otherwise = accept("else") ? expression() : leaf(Form::literal, {});
    result = node(Form::conditional, std::move(condition), std::move(result), std::move(otherwise));
    unknown.resize(known);
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  Expression left = conjunction();
  while (accept("or")) left = node(Form::disjunction, std::move(left), conjunction());
  return left;
}

Expression ExpressionParser::conjunction() {
  Expression left = negation();
  while (accept("and")) left = node(Form::conjunction, std::move(left), negation());
  return left;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Descent descent(nesting, kMaxNesting, "nesting");
  return node(Form::negation, negation());
}

std::optional<Operator> ExpressionParser::take_comparison() {
  for (const Infix& infix : kComparisons) {
    if (accept(infix.spelling)) return infix.op;
  }
  if (sees("in", 1) && accept("not") && accept("in")) return Operator::not_in;
  return std::nullopt;
}

Expression ExpressionParser::comparison() {
  Expression first = binary(0);
  std::optional<Operator> op = take_comparison();
  if (!op) return first;
  Expression chain = node(Form::comparison, std::move(first));
  for (; op; op = take_comparison()) {
    chain.operators.push_back(*op);
    attach(chain, binary(0));
  }
  return chain;
}

// Unlike Python's, Jinja's `**` groups to the left, and binds looser than a sign.
Expression ExpressionParser::binary(int precedence) {
  if (precedence > kTightestPrecedence) return with_filters(unary());
  Expression left = binary(precedence + 1);
  while (true) {
    const auto* infix = std::ranges::find_if(kArithmetic, [&](const Infix& candidate) {
      return candidate.precedence == precedence && sees(candidate.spelling);
    });
    if (infix == std::end(kArithmetic)) return left;
    take();
    left = node(Form::binary, std::move(left), binary(precedence + 1));
    left.operators = {infix->op};
  }
}

Expression ExpressionParser::unary() {
  if (!sees("-") && !sees("+")) return postfix(primary());
  const Descent descent(nesting, kMaxNesting, "nesting");
  const Form form = take().text == "-" ? Form::negative : Form::positive;
  return node(form, unary());
}

Expression ExpressionParser::with_filters(Expression subject) {
  while (true) {
    if (accept("|")) {
      subject = filter(std::move(subject));
    } else if (accept("is")) {
      subject = accept("not") ? node(Form::negation, test(std::move(subject))) : test(std::move(subject));
    } else if (accept("(")) {
      subject = with_arguments(node(Form::call, std::move(subject)));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::postfix(Expression subject) {
  while (true) {
    if (accept("[")) {
      subject = subscript(std::move(subject));
    } else if (accept("(")) {
      subject = with_arguments(node(Form::call, std::move(subject)));
    } else if (!accept(".")) {
      return subject;
    } else if (peek().type == Type::integer) {
      subject = node(Form::item, std::move(subject), number());
    } else {
      subject = node(Form::attribute, std::move(subject));
      subject.value = expect_name();
    }
  }
}

Expression ExpressionParser::primary() {
  if (peek().type == Type::name) return word();
  if (peek().type == Type::integer || peek().type == Type::real) return number();
  if (peek().type == Type::string) {
    Text text;
    while (peek().type == Type::string) text.append(take().text);
    return leaf(Form::literal, std::move(text));
  }
  if (accept("[")) return collection(Form::list, "]");
  if (accept("{")) return collection(Form::dict, "}");
  if (!accept("(")) fail_expecting("an expression");
  Expression inner = sees(")") ? node(Form::tuple) : tuple();
  expect(")");
  return inner;
}

Expression ExpressionParser::word() {
  const std::string& name = take().text;
  if (name == "true" || name == "True") return leaf(Form::literal, true);
  if (name == "false" || name == "False") return leaf(Form::literal, false);
  if (name == "none" || name == "None") return leaf(Form::literal, Value::none());
  mentions.varargs += name == "varargs";
  mentions.kwargs += name == "kwargs";
  mentions.caller += name == "caller";
  return leaf(Form::variable, Value::plain(name));
}

Expression ExpressionParser::number() {
  const Lexeme& lexeme = take();
  if (lexeme.type == Type::real) return leaf(Form::literal, parse_real(lexeme.text).value());
  const std::optional<Integer> integer = parse_integer(lexeme.text, 0);
  if (!integer) fail("'{}' is not a number", lexeme.text);
  return leaf(Form::literal, *integer);
}

Expression ExpressionParser::collection(Form form, std::string_view closing) {
  Expression result = node(form);
  while (!sees(closing)) {
    attach(result, expression());
    if (form == Form::dict) {
      expect(":");
      attach(result, expression());
    }
    if (!accept(",")) break;
  }
  expect(closing);
  return result;
}

Expression ExpressionParser::subscript(Expression object) {
  const auto bound = [&] { return sees(":") || sees("]") ? leaf(Form::literal, Value::none()) : tuple(); };
  if (sees("]")) fail_expecting("a subscript");
  Expression result = node(Form::item, std::move(object), bound());
  if (accept(":")) {
    result.form = Form::slice;
    attach(result, bound());
    accept(":");
    attach(result, bound());
  }
  expect("]");
  return result;
}

Expression ExpressionParser::builtin(Expression subject, bool is_test) {
  Expression result = node(Form::builtin, std::move(subject));
  result.value = expect_name();
  result.is_test = is_test;
  result.builtin = is_test ? find_test(result.value.bytes()) : find_filter(result.value.bytes());
  if (!result.builtin) unknown.push_back({result.line, is_test, result.value});
  return result;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression result = builtin(std::move(subject), false);
  return accept("(") ? with_arguments(std::move(result)) : std::move(result);
}

// One argument needs no parentheses: `x is divisibleby 3`.
Expression ExpressionParser::test(Expression subject) {
  Expression result = builtin(std::move(subject), true);
  if (accept("(")) return with_arguments(std::move(result));
  const bool is_operand = peek().type >= Type::name && peek().type <= Type::real;
  if (sees("is")) fail("tests cannot be chained");
  if ((is_operand && !sees("else") && !sees("or") && !sees("and")) || sees("[") || sees("{")) {
    attach(result, postfix(primary()));
  }
  return result;
}

Expression ExpressionParser::with_arguments(Expression call) {
  bool after_named = false;
  while (!sees(")")) {
    if (accept("*")) {
      attach(call, node(Form::spread, expression()));
    } else if (accept("**")) {
      attach(call, node(Form::spread_named, expression()));
    } else if (peek().type == Type::name && sees("=", 1)) {
      Expression argument = leaf(Form::named, expect_name());
      take();
      attach(argument, expression());
      attach(call, std::move(argument));
      after_named = true;
    } else {
      if (after_named) fail("a positional argument follows a named one");
      attach(call, expression());
    }
    if (!accept(",")) break;
  }
  expect(")");
  return call;
}

}  // namespace turing::jinja
