#include "text/jinja/interpreter.hpp"

#include "base/error.hpp"
#include "text/jinja/access.hpp"
#include "text/jinja/loop.hpp"
#include "text/jinja/printing.hpp"

namespace turing::jinja {
namespace {

std::shared_ptr<Scope> scope_within(std::shared_ptr<const Scope> outer) {
  Budget::spend(4);
  return std::make_shared<Scope>(Scope{std::move(outer)});
}

}  // namespace

Text Interpreter::render(const Block& body) {
  Text out;
  run(body, {scope_within(nullptr), out});
  return out;
}

Macro& Interpreter::adopt(Macro macro) {
  charge_.add(sizeof(Macro) + sizeof(Scope));
  return macros_.emplace_back(std::move(macro));
}

Dict& Interpreter::new_namespace() {
  charge_.add(sizeof(Dict));
  return namespaces_.emplace_back();
}

Flow Interpreter::run(const Block& block, const Frame& frame) {
  const Descent descent(depth_, kMaxRecursion, "recursion");
  for (const Statement& statement : block) {
    Budget::spend(1);
    const Flow flow = std::visit([&](const auto& action) { return run(action, frame); }, statement.action);
    if (flow != Flow::proceed) return flow;
  }
  return Flow::proceed;
}

Flow Interpreter::run(const Output& output, const Frame& frame) {
  frame.out.append(to_string(evaluate(output.value, *frame.scope)).text());
  return Flow::proceed;
}

Flow Interpreter::run(const Assignment& assignment, const Frame& frame) {
  assign(assignment.target, evaluate(assignment.value, *frame.scope), *frame.scope);
  return Flow::proceed;
}

void Interpreter::assign(const Expression& target, const Value& value, Scope& scope) {
  if (target.form == Expression::Form::variable) return scope.variables.set(target.value, value);
  if (target.form == Expression::Form::attribute) {
    const Value owner = evaluate(target.operands[0], scope);
    if (!owner.is(Kind::name_space)) owner.fail_as_not("a namespace");
    return set_field(owner.name_space(), target.value, value);
  }
  const Value parts = value.iterate();
  if (parts.length() != target.operands.size()) {
    fail("cannot unpack {} values into {} names", parts.length(), target.operands.size());
  }
  for (size_t i = 0; i < parts.length(); ++i) assign(target.operands[i], parts.items()[i], scope);
}

Flow Interpreter::run(const If& choice, const Frame& frame) {
  for (const If::Branch& branch : choice.branches) {
    if (evaluate(branch.condition, *frame.scope).is_true()) return run(branch.body, frame);
  }
  return run(choice.otherwise, frame);
}

Flow Interpreter::run(const For& loop, const Frame& frame) {
  return run_loop(loop, evaluate(loop.source, *frame.scope), 0, frame);
}

Flow Interpreter::run_loop(const For& statement, const Value& source, int level, const Frame& frame) {
  const auto scope_for = [&](const Value& item) {
    ScopePointer scope = scope_within(frame.scope);
    assign(statement.target, item, *scope);
    return scope;
  };
  Loop::Condition condition;
  if (statement.condition) {
    condition = [&](const Value& item) { return evaluate(*statement.condition, *scope_for(item)).is_true(); };
  }
  const auto loop = std::make_shared<Loop>(source.iterate(), std::move(condition), level);
  if (statement.is_recursive) loop->recursion = &adopt(Macro{nullptr, &statement, frame.scope});

  // As in Jinja, `else` runs unless some turn reached the end of the body.
  bool completed_a_turn = false;
  const Value loop_variable(loop);
  while (const Value* item = loop->advance()) {
    const Frame turn{scope_for(*item), frame.out};
    turn.scope->variables.set(loop_name_, loop_variable);
    const Flow flow = run(statement.body, turn);
    if (flow == Flow::leave_loop) break;
    completed_a_turn |= flow == Flow::proceed;
  }
  loop->close();
  return completed_a_turn ? Flow::proceed : run(statement.otherwise, {scope_within(frame.scope), frame.out});
}

Value Interpreter::call_loop(const Loop& loop, Arguments& arguments) {
  if (!loop.recursion) fail("only a loop marked 'recursive' can be called");
  const Value source = arguments.take("iterable");
  arguments.finish("loop");
  Text out;
  run_loop(*loop.recursion->loop, source, loop.level() + 1, {loop.recursion->scope, out});
  return out;
}

Flow Interpreter::run(const Capture& capture, const Frame& frame) {
  Text text;
  const Frame inner{scope_within(frame.scope), text};
  if (const Flow flow = run(capture.body, inner); flow != Flow::proceed) return flow;
  inner.scope->variables.set(Value::plain(kCapturedName), std::move(text));
  const Value value = evaluate(capture.filters, *inner.scope);
  if (capture.target) {
    assign(*capture.target, value, *frame.scope);
  } else {
    frame.out.append(value.text());
  }
  return Flow::proceed;
}

Flow Interpreter::run(const With& with, const Frame& frame) {
  const Frame inner{scope_within(frame.scope), frame.out};
  for (const Assignment& assignment : with.assignments) {
    assign(assignment.target, evaluate(assignment.value, *frame.scope), *inner.scope);
  }
  return run(with.body, inner);
}

Flow Interpreter::run(const MacroDefinition& definition, const Frame& frame) {
  frame.scope->variables.set(definition.name, Value::borrow(adopt(Macro{&definition, nullptr, frame.scope})));
  return Flow::proceed;
}

Flow Interpreter::run(const CallBlock& block, const Frame& frame) {
  const Value caller = Value::borrow(adopt(Macro{&block.caller, nullptr, frame.scope}));
  frame.out.append(evaluate_call(block.call, *frame.scope, &caller).text());
  return Flow::proceed;
}

Value Interpreter::call_macro(const Macro& macro, Arguments& arguments) {
  const MacroDefinition& definition = *macro.definition;
  Text out;
  const Frame frame{scope_within(macro.scope), out};
  Dict& variables = frame.scope->variables;
  for (const MacroDefinition::Parameter& parameter : definition.parameters) {
    const Value* given = arguments.find(parameter.name.bytes());
    variables.set(parameter.name, given ? *given : evaluate(parameter.otherwise, *frame.scope));
  }
  if (definition.takes_caller) {
    const Value name = Value::plain("caller");
    const Value* caller = arguments.find_named(name.bytes());
    variables.set(name, caller ? *caller : Value::missing(name));
  }
  if (definition.takes_varargs)
    variables.set(Value::plain("varargs"), {arguments.take_positional(), Kind::tuple});
  if (definition.takes_kwargs) variables.set(Value::plain("kwargs"), arguments.take_named());
  arguments.finish(definition.name.bytes());
  run(definition.body, frame);
  return out;
}

}  // namespace turing::jinja
