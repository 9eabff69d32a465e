#pragma once

#include <optional>

#include "text/jinja/lexer.hpp"
#include "text/jinja/syntax.hpp"

namespace turing::jinja {

// Reads lexemes, and Jinja's expressions from them.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Lexeme> lexemes) : lexemes_(std::move(lexemes)) {}

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& take();
  // `spelling` is a name, a symbol or a delimiter.
  bool sees(std::string_view spelling, size_t ahead = 0) const;
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  Value expect_name();
  [[noreturn]] void fail_expecting(std::string_view wanted) const;

  Expression expression();
  // One expression, or several with commas. `for` and `if` leave out `a if b else c`.
  Expression tuple(bool with_conditional = true);
  Expression target(bool with_namespace = false);
  Expression filter(Expression subject);  // after the bar
  Expression leaf(Expression::Form form, Value value) const;

  // Jinja refuses an unknown filter or test at once, unless it stands directly under a condition.
  struct Unknown {
    int line;
    bool is_test;
    Value name;
  };
  std::vector<Unknown> unknown;

  struct Mentions {
    int varargs = 0;
    int kwargs = 0;
    int caller = 0;
  };
  Mentions mentions;

  int nesting = 0;

 private:
  using Form = Expression::Form;

  void attach(Expression& parent, Expression operand) const;
  template <class... Operands>
  Expression node(Form form, Operands... operands) const;

  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparison();
  std::optional<Operator> take_comparison();
  Expression binary(int precedence);
  Expression unary();
  Expression with_filters(Expression subject);
  Expression postfix(Expression subject);
  Expression primary();
  Expression word();
  Expression number();
  Expression collection(Form form, std::string_view closing);
  Expression subscript(Expression object);
  Expression test(Expression subject);
  Expression builtin(Expression subject, bool is_test);
  Expression with_arguments(Expression call);  // after the opening parenthesis

  std::vector<Lexeme> lexemes_;
  size_t next_ = 0;
};

}  // namespace turing::jinja
