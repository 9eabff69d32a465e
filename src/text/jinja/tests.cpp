#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"

// What may follow `is`.
namespace turing::jinja {
namespace {

template <Kind... kinds>
Value is_one_of(const Value& value, Arguments&) {
  return (value.is(kinds) || ...);
}

template <Operator op>
Value relation(const Value& value, Arguments& arguments) {
  return apply_operator(op, value, arguments.take("other"));
}

template <bool wanted>
Value is_boolean(const Value& value, Arguments&) {
  return value.is(Kind::boolean) && value.is_true() == wanted;
}

bool leaves(const Value& value, const Value& divisor, int remainder) {
  return equal(apply_operator(Operator::modulo, value, divisor), remainder);
}

Value is_same(const Value& value, Arguments& arguments) {
  const Value other = arguments.take("other");
  return value.kind() == other.kind() && value.is_same_object(other) && equal(value, other);
}

Value is_iterable(const Value& value, Arguments& arguments) {
  return value.has_items() ||
         is_one_of<Kind::undefined, Kind::string, Kind::dict, Kind::loop>(value, arguments).is_true();
}

constexpr Builtin kTests[] = {
    {"defined", [](const Value& value, Arguments&) -> Value { return !value.is(Kind::undefined); }},
    {"undefined", is_one_of<Kind::undefined>},
    {"none", is_one_of<Kind::none>},
    {"boolean", is_one_of<Kind::boolean>},
    {"true", is_boolean<true>},
    {"false", is_boolean<false>},
    {"integer", is_one_of<Kind::integer>},
    {"float", is_one_of<Kind::real>},
    {"number", is_one_of<Kind::boolean, Kind::integer, Kind::real>},
    {"string", is_one_of<Kind::string>},
    {"mapping", is_one_of<Kind::dict>},
    {"sequence", is_one_of<Kind::undefined, Kind::string, Kind::list, Kind::tuple, Kind::range, Kind::dict>},
    {"iterable", is_iterable},
    {"callable", is_one_of<Kind::undefined, Kind::loop, Kind::macro, Kind::method, Kind::function>},
    {"escaped", [](const Value& value, Arguments&) -> Value { return value.is_markup(); }},
    {"lower", [](const Value& value, Arguments&) -> Value { return is_all_lower(to_string(value).bytes()); }},
    {"upper", [](const Value& value, Arguments&) -> Value { return is_all_upper(to_string(value).bytes()); }},
    {"even", [](const Value& value, Arguments&) -> Value { return leaves(value, 2, 0); }},
    {"odd", [](const Value& value, Arguments&) -> Value { return leaves(value, 2, 1); }},
    {"divisibleby",
     [](const Value& value, Arguments& arguments) -> Value {
       return leaves(value, arguments.take("num"), 0);
     }},
    {"filter", [](const Value& name, Arguments&) -> Value { return find_filter(name.bytes()) != nullptr; }},
    {"test", [](const Value& name, Arguments&) -> Value { return find_test(name.bytes()) != nullptr; }},
    {"sameas", is_same},
    {"in", relation<Operator::in>},
    {"==", relation<Operator::equal>},
    {"eq", relation<Operator::equal>},
    {"equalto", relation<Operator::equal>},
    {"!=", relation<Operator::not_equal>},
    {"ne", relation<Operator::not_equal>},
    {"<", relation<Operator::less>},
    {"lt", relation<Operator::less>},
    {"lessthan", relation<Operator::less>},
    {"<=", relation<Operator::less_or_equal>},
    {"le", relation<Operator::less_or_equal>},
    {">", relation<Operator::greater>},
    {"gt", relation<Operator::greater>},
    {"greaterthan", relation<Operator::greater>},
    {">=", relation<Operator::greater_or_equal>},
    {"ge", relation<Operator::greater_or_equal>},
};

}  // namespace

const Builtin* find_test(std::string_view name) { return find_builtin(kTests, name); }

}  // namespace turing::jinja
