#include "text/jinja/operators.hpp"

#include <algorithm>
#include <cmath>
#include <compare>
#include <numeric>

#include "base/error.hpp"
#include "text/jinja/formatting.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"

namespace turing::jinja {
namespace {

// Results stay well inside Integer, so that negation and index arithmetic cannot overflow.
constexpr Integer kIntegerBound = Integer{1} << 120;

[[noreturn]] void fail_on_size() { fail("an integer needs more than 120 bits"); }

Integer bounded(Integer value) {
  if (value >= kIntegerBound || value <= -kIntegerBound) fail_on_size();
  return value;
}

Integer product(Integer left, Integer right) {
  Integer result;
  if (__builtin_mul_overflow(left, right, &result)) fail_on_size();
  return bounded(result);
}

Integer power(Integer base, Integer exponent) {
  if (exponent == 0) return 1;
  const Integer root = power(base, exponent / 2);
  return product(product(root, root), exponent % 2 ? base : 1);
}

// The remainder takes the divisor's sign.
template <class Number>
Number floor_remainder(Number truncated, Number divisor) {
  return truncated != 0 && (truncated < 0) != (divisor < 0) ? truncated + divisor : truncated;
}

Integer integer_arithmetic(Operator op, Integer left, Integer right) {
  switch (op) {
    case Operator::add: return bounded(left + right);
    case Operator::subtract: return bounded(left - right);
    case Operator::multiply: return product(left, right);
    case Operator::floor_divide: return (left - floor_remainder(left % right, right)) / right;
    case Operator::modulo: return floor_remainder(left % right, right);
    default: return power(left, right);
  }
}

double real_arithmetic(Operator op, double left, double right) {
  switch (op) {
    case Operator::add: return left + right;
    case Operator::subtract: return left - right;
    case Operator::multiply: return left * right;
    case Operator::divide: return left / right;
    case Operator::floor_divide:
      return std::round((left - floor_remainder(std::fmod(left, right), right)) / right);
    case Operator::modulo: return std::copysign(floor_remainder(std::fmod(left, right), right), right);
    default: {
      const double result = std::pow(left, right);
      if (!std::isfinite(result)) fail("{} ** {} is not a finite real number", left, right);
      return result;
    }
  }
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  const bool divides = op == Operator::divide || op == Operator::floor_divide || op == Operator::modulo;
  if (divides && right.real() == 0) fail("division by zero");
  const bool is_fractional = op == Operator::divide || (op == Operator::power && right.real() < 0);
  if (left.is_integral() && right.is_integral() && !is_fractional) {
    return integer_arithmetic(op, left.integer(), right.integer());
  }
  return real_arithmetic(op, left.real(), right.real());
}

bool is_list_or_tuple(const Value& value) { return value.is(Kind::list) || value.is(Kind::tuple); }
bool is_repeatable(const Value& value) { return value.is(Kind::string) || is_list_or_tuple(value); }

Value join_sequences(const Value& left, const Value& right) {
  if (left.is_markup() || right.is_markup()) {
    return escape_html(left).followed_by(escape_html(right)).with_markup(true);
  }
  if (left.is(Kind::string)) return left.followed_by(right);
  List joined;
  joined.add_all(left.items());
  joined.add_all(right.items());
  return {std::move(joined), left.kind()};
}

Value repeat(const Value& sequence, const Value& count) {
  const size_t times = sequence.is_true() ? to_size(count) : 0;
  if (sequence.is(Kind::string)) {
    Text text;
    text.append_repeated(sequence.text(), times);
    return Value(std::move(text)).with_markup(sequence.is_markup());
  }
  List list;
  for (size_t i = 0; i < times; ++i) list.add_all(sequence.items());
  return {std::move(list), sequence.kind()};
}

std::partial_ordering compare(const Value& left, const Value& right) {
  Budget::spend(1);
  if (left.is_integral() && right.is_integral()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.real() <=> right.real();
  if (left.is(Kind::string) && right.is(Kind::string)) {
    Budget::spend_bytes(std::min(left.bytes().size(), right.bytes().size()));
    return left.bytes() <=> right.bytes();
  }
  if (left.kind() == right.kind() && is_list_or_tuple(left)) {
    const List& a = left.items();
    const List& b = right.items();
    const auto [in_a, in_b] = std::mismatch(a.begin(), a.end(), b.begin(), b.end(), equal);
    return in_a != a.end() && in_b != b.end() ? compare(*in_a, *in_b) : a.size() <=> b.size();
  }
  left.require_defined();
  right.require_defined();
  fail("cannot order {} and {}", left.type_name(), right.type_name());
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::string)) return find_first(container.bytes(), item.bytes()) != kNotFound;
  if (container.is(Kind::dict)) return container.dict().find(item) != nullptr;
  const Value all = container.iterate();
  return std::any_of(all.items().begin(), all.items().end(),
                     [&](const Value& candidate) { return equal(candidate, item); });
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  Budget::spend(1);
  if (left.is_number() && right.is_number()) return std::is_eq(compare(left, right));
  if (left.kind() != right.kind()) return false;
  switch (left.kind()) {
    case Kind::undefined:
    case Kind::none: return true;
    case Kind::string: return left.bytes().size() == right.bytes().size() && std::is_eq(compare(left, right));
    case Kind::list:
    case Kind::tuple:
    case Kind::range:
      return std::equal(left.items().begin(), left.items().end(), right.items().begin(), right.items().end(),
                        equal);
    case Kind::view: fail("comparing dict views is not supported");
    case Kind::dict:
      return left.length() == right.length() &&
             std::all_of(left.dict().begin(), left.dict().end(), [&](const Dict::Entry& entry) {
               const Value* other = right.dict().find(entry.key);
               return other && equal(entry.value, *other);
             });
    default: return left.is_same_object(right);
  }
}

bool less(const Value& left, const Value& right) { return std::is_lt(compare(left, right)); }

Integer truncate(double real) {
  if (!(std::abs(real) < static_cast<double>(kIntegerBound))) fail_on_size();
  return static_cast<Integer>(real);
}

Value apply_operator(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::concatenate: return to_string(left).followed_by(to_string(right));
    case Operator::equal: return equal(left, right);
    case Operator::not_equal: return !equal(left, right);
    case Operator::less: return less(left, right);
    case Operator::less_or_equal: return std::is_lteq(compare(left, right));
    case Operator::greater: return std::is_gt(compare(left, right));
    case Operator::greater_or_equal: return std::is_gteq(compare(left, right));
    case Operator::in: return contains(right, left);
    case Operator::not_in: return !contains(right, left);
    default: break;
  }
  if (left.is_number() && right.is_number()) return arithmetic(op, left, right);
  if (op == Operator::add && left.kind() == right.kind() && is_repeatable(left)) {
    return join_sequences(left, right);
  }
  if (op == Operator::multiply && is_repeatable(left) && right.is_integral()) return repeat(left, right);
  if (op == Operator::multiply && is_repeatable(right) && left.is_integral()) return repeat(right, left);
  if (op == Operator::modulo && left.is(Kind::string)) return format_with_percent(left, right);
  left.require_defined();
  right.require_defined();
  static constexpr const char* kSymbols[] = {"+", "-", "*", "/", "//", "%", "**"};
  fail("cannot apply '{}' to {} and {}", kSymbols[static_cast<int>(op)], left.type_name(), right.type_name());
}

std::vector<size_t> sorted_order(const List& keys, bool descending) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    const std::partial_ordering ordering = compare(keys[a], keys[b]);
    if (ordering == std::partial_ordering::unordered) fail("cannot sort a NaN");
    return descending ? std::is_gt(ordering) : std::is_lt(ordering);
  });
  return order;
}

}  // namespace turing::jinja
