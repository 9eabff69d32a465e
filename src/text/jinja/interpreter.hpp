#pragma once

#include <deque>

#include "text/jinja/syntax.hpp"

namespace turing::jinja {

// The template has one scope, and so does each macro call and each turn of a loop; `if` has none.
struct Scope {
  std::shared_ptr<const Scope> outer;
  Dict variables;
};

// A macro, or the body of a recursive loop, with the scope that it was written in.
struct Macro {
  const MacroDefinition* definition;
  const For* loop;
  std::shared_ptr<Scope> scope;
};

// One render. Statements are in interpreter.cpp and expressions in evaluation.cpp.
class Interpreter {
 public:
  // `line` follows the evaluation, so that an error can be placed.
  Interpreter(const Dict& globals, int& line) : globals_(globals), line_(line) {}

  Text render(const Block& body);

 private:
  using ScopePointer = std::shared_ptr<Scope>;

  // Where a block's variables and text go.
  struct Frame {
    ScopePointer scope;
    Text& out;
  };

  Flow run(const Block& block, const Frame& frame);
  Flow run(const Output& output, const Frame& frame);
  Flow run(const Assignment& assignment, const Frame& frame);
  Flow run(const If& choice, const Frame& frame);
  Flow run(const For& loop, const Frame& frame);
  Flow run(const Capture& capture, const Frame& frame);
  Flow run(const With& with, const Frame& frame);
  Flow run(const MacroDefinition& definition, const Frame& frame);
  Flow run(const CallBlock& block, const Frame& frame);
  Flow run(Flow jump, const Frame&) { return jump; }

  Flow run_loop(const For& statement, const Value& source, int level, const Frame& frame);
  void assign(const Expression& target, const Value& value, Scope& scope);
  Value call_macro(const Macro& macro, Arguments& arguments);
  Value call_loop(const Loop& loop, Arguments& arguments);

  Value evaluate(const Expression& expression, const Scope& scope);
  Value look_up(const Value& name, const Scope& scope) const;
  Value evaluate_collection(const Expression& expression, const Scope& scope);
  Value evaluate_operation(const Expression& expression, const Scope& scope);
  Value evaluate_slice(const Expression& expression, const Scope& scope);
  Value evaluate_builtin(const Expression& expression, const Scope& scope);
  Value evaluate_callee(const Expression& expression, const Scope& scope);
  Value evaluate_call(const Expression& expression, const Scope& scope, const Value* caller = nullptr);
  Arguments evaluate_arguments(const Expression& expression, const Scope& scope);

  Macro& adopt(Macro macro);
  Dict& new_namespace();

  const Dict& globals_;
  int& line_;
  // Values only point at these, so whatever cycle a template ties through them is freed with the render.
  std::deque<Macro> macros_;
  std::deque<Dict> namespaces_;
  Charge charge_;
  const Value loop_name_ = Value::plain("loop");
  int depth_ = 0;
};

}  // namespace turing::jinja
