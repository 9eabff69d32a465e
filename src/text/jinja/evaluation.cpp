#include "base/error.hpp"
#include "text/jinja/access.hpp"
#include "text/jinja/interpreter.hpp"
#include "text/jinja/loop.hpp"

namespace turing::jinja {

using Form = Expression::Form;

Value Interpreter::evaluate(const Expression& expression, const Scope& scope) {
  const Descent descent(depth_, kMaxRecursion, "recursion");
  Budget::spend(1);
  line_ = expression.line;
  const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
  switch (expression.form) {
    case Form::literal: return expression.value;
    case Form::variable: return look_up(expression.value, scope);
    case Form::list:
    case Form::tuple:
    case Form::dict: return evaluate_collection(expression, scope);
    case Form::attribute: return get_attribute(operand(0), expression.value);
    case Form::item: {
      const Value object = operand(0);
      return get_item(object, operand(1));
    }
    case Form::slice: return evaluate_slice(expression, scope);
    case Form::call: return evaluate_call(expression, scope);
    case Form::builtin: return evaluate_builtin(expression, scope);
    case Form::negative:
    case Form::positive: {
      const Value number = operand(0);
      if (!number.is_number()) number.fail_as_not("a number after a sign");
      return apply_operator(Operator::multiply, expression.form == Form::negative ? -1 : 1, number);
    }
    case Form::negation: return !operand(0).is_true();
    case Form::conjunction:
    case Form::disjunction: {
      Value left = operand(0);
      return left.is_true() == (expression.form == Form::conjunction) ? operand(1) : std::move(left);
    }
    case Form::binary:
    case Form::comparison: return evaluate_operation(expression, scope);
    case Form::conditional: return operand(operand(0).is_true() ? 1 : 2);
    default: abort_on_broken("named and spread arguments stand only in calls");
  }
}

Value Interpreter::look_up(const Value& name, const Scope& scope) const {
  for (const Scope* level = &scope; level; level = level->outer.get()) {
    if (const Value* value = level->variables.find(name)) return *value;
  }
  if (const Value* value = globals_.find(name)) return *value;
  return is_function(name.bytes()) ? Value::function(name) : Value::missing(name);
}

Value Interpreter::evaluate_collection(const Expression& expression, const Scope& scope) {
  List items;
  for (const Expression& operand : expression.operands) items.add(evaluate(operand, scope));
  if (expression.form == Form::list) return items;
  if (expression.form == Form::tuple) return {std::move(items), Kind::tuple};
  Dict dict;
  for (size_t i = 0; i < items.size(); i += 2) dict.set(items[i], items[i + 1]);
  return dict;
}

// `a < b < c` stops at the first comparison that is false.
Value Interpreter::evaluate_operation(const Expression& expression, const Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (size_t i = 1;; ++i) {
    Value right = evaluate(expression.operands[i], scope);
    line_ = expression.line;
    Value result = apply_operator(expression.operators[i - 1], left, right);
    if (i == expression.operators.size() || !result.is_true()) return result;
    left = std::move(right);
  }
}

Value Interpreter::evaluate_slice(const Expression& expression, const Scope& scope) {
  List parts;
  for (const Expression& operand : expression.operands) parts.add(evaluate(operand, scope));
  return get_slice(parts[0], parts[1], parts[2], parts[3]);
}

Arguments Interpreter::evaluate_arguments(const Expression& expression, const Scope& scope) {
  Arguments arguments;
  for (const Expression& argument : std::span(expression.operands).subspan(1)) {
    if (argument.form == Form::named) {
      arguments.add(argument.value, evaluate(argument.operands[0], scope));
    } else if (argument.form == Form::spread) {
      const Value all = evaluate(argument.operands[0], scope).iterate();
      for (const Value& item : all.items()) arguments.add(item);
    } else if (argument.form == Form::spread_named) {
      const Value all = evaluate(argument.operands[0], scope);
      for (const Dict::Entry& entry : all.dict()) arguments.add(entry.key, entry.value);
    } else {
      arguments.add(evaluate(argument, scope));
    }
  }
  line_ = expression.line;
  return arguments;
}

Value Interpreter::evaluate_builtin(const Expression& expression, const Scope& scope) {
  if (!expression.builtin) fail_as_unknown(expression.is_test ? "test" : "filter", expression.value.bytes());
  const Value subject = evaluate(expression.operands[0], scope);
  Arguments arguments = evaluate_arguments(expression, scope);
  return expression.builtin->call(subject, arguments);
}

Value Interpreter::evaluate_callee(const Expression& expression, const Scope& scope) {
  if (expression.form != Form::attribute) return evaluate(expression, scope);
  const Value object = evaluate(expression.operands[0], scope);
  if (is_mutator(object, expression.value.bytes())) {
    fail("'{}' would change {}, which a template may not do", expression.value.bytes(), object.type_name());
  }
  return get_attribute(object, expression.value);
}

Value Interpreter::evaluate_call(const Expression& expression, const Scope& scope, const Value* caller) {
  const Value callee = evaluate_callee(expression.operands[0], scope);
  Arguments arguments = evaluate_arguments(expression, scope);
  if (caller) arguments.add(Value::plain("caller"), *caller);
  switch (callee.kind()) {
    case Kind::macro: return call_macro(callee.macro(), arguments);
    case Kind::loop: return call_loop(callee.loop(), arguments);
    case Kind::method: {
      const Value& self = callee.method().self;
      if (self.is(Kind::loop) && !self.loop().memory) self.loop().memory = &new_namespace();
      return call_method(callee.method(), arguments);
    }
    case Kind::function: {
      Value result = call_function(callee.function_name(), arguments);
      if (callee.function_name() != "namespace") return result;
      Dict& fields = new_namespace();
      for (const Dict::Entry& entry : result.dict()) set_field(fields, entry.key, entry.value);
      return Value::borrow(fields);
    }
    default: callee.fail_as_not("something to call");
  }
}

}  // namespace turing::jinja
