#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"

// A parsed template. Names are held as string values, ready for look-ups.
namespace turing::jinja {

struct Expression {
  // Beside each form: its `value`, then its `operands`.
  enum class Form : uint8_t {
    literal,       // the value
    variable,      // the name
    list,          // -; the items
    tuple,         // -; the items
    dict,          // -; key, value, key, value...
    attribute,     // the name; object
    item,          // -; object, key
    slice,         // -; object, start, stop, step
    call,          // -; callee, arguments...
    builtin,       // a filter's or test's name; subject, arguments...
    named,         // among arguments only: the name; value
    spread,        // among arguments only: -; a list after `*`
    spread_named,  // among arguments only: -; a dict after `**`
    negative,      // -; number
    positive,      // -; number
    negation,      // -; operand of `not`
    conjunction,   // -; left, right
    disjunction,   // -; left, right
    binary,        // -; left, right, with one of `operators`
    comparison,    // -; two or more, with `operators` between them
    conditional,   // -; condition, if true, if false
  };

  Form form = Form::literal;
  bool is_test = false;
  int line = 0;
  int height = 1;
  Value value;
  std::vector<Expression> operands;
  std::vector<Operator> operators;
  const Builtin* builtin = nullptr;  // null if unknown, which is an error only when it is reached
};

struct Statement;
using Block = std::vector<Statement>;

// The variable through which a `Capture`'s filters read its body. No template can spell it.
inline constexpr std::string_view kCapturedName = "(body)";

// A target is a variable, a tuple of targets, or an attribute of a namespace.
struct Assignment {
  Expression target;
  Expression value;
};

struct Output {
  Expression value;
};

struct If {
  struct Branch {
    Expression condition;
    Block body;
  };
  std::vector<Branch> branches;
  Block otherwise;
};

struct For {
  Expression target;
  Expression source;
  std::unique_ptr<Expression> condition;
  bool is_recursive = false;
  Block body;
  Block otherwise;
};

// `{% set x %}` assigns the filtered body; `{% filter %}` and `{% generation %}` print it.
struct Capture {
  std::unique_ptr<Expression> target;
  Expression filters;
  Block body;
};

struct With {
  std::vector<Assignment> assignments;
  Block body;
};

struct MacroDefinition {
  struct Parameter {
    Value name;
    Expression otherwise;
  };
  Value name;
  std::vector<Parameter> parameters;
  // A macro accepts these only if its body mentions them.
  bool takes_varargs = false;
  bool takes_kwargs = false;
  bool takes_caller = false;
  Block body;
};

struct CallBlock {
  Expression call;
  MacroDefinition caller;
};

// How a block ended; as a statement, `break` or `continue`.
enum class Flow : uint8_t { proceed, leave_loop, next_item };

struct Statement {
  std::variant<Output, Assignment, If, For, Capture, With, MacroDefinition, CallBlock, Flow> action;
};

}  // namespace turing::jinja
