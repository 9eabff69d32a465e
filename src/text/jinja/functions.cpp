#include <chrono>
#include <ctime>

#include "base/error.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"

namespace turing::jinja {
namespace {

Value range(const Value&, Arguments& arguments) {
  const List bounds = arguments.take_positional();
  if (bounds.empty() || bounds.size() > 3) fail("'range' takes one to three arguments");
  const Integer start = bounds.size() > 1 ? bounds[0].integer() : 0;
  const Integer stop = bounds[bounds.size() > 1 ? 1 : 0].integer();
  const Integer step = bounds.size() > 2 ? bounds[2].integer() : 1;
  if (step == 0) fail("a range's step cannot be zero");
  List numbers;
  for (Integer i = start; step > 0 ? i < stop : i > stop; i += step) {
    if (numbers.size() == kMaxRange) fail("a range is longer than {}", kMaxRange);
    numbers.add(i);
  }
  return {std::move(numbers), Kind::range};
}

Value dict(const Value&, Arguments& arguments) {
  const List positional = arguments.take_positional();
  if (positional.size() > 1) fail("a dict is made from one positional argument at most");
  Dict result;
  for (const Value& source : positional) {
    source.require_defined();
    const Value pairs = source.is(Kind::dict) ? source.dict().pairs() : source.iterate();
    for (const Value& entry : pairs.items()) {
      const Value pair = entry.iterate();
      if (pair.length() != 2) fail("a dict is made from pairs");
      result.set(pair.items()[0], pair.items()[1]);
    }
  }
  for (const Dict::Entry& entry : arguments.take_named()) result.set(entry.key, entry.value);
  return result;
}

Value raise_exception(const Value&, Arguments& arguments) {
  fail("{}", to_string(arguments.take("message")).bytes());
}

// Python's `datetime.now()` is local time without a zone, and knows microseconds.
Text format_time(TextView directive, std::chrono::system_clock::time_point now) {
  const std::string pattern(directive.bytes());
  if (pattern == "%z" || pattern == "%Z") return {};
  if (pattern == "%f") {
    return Text(fmt::format("{:06}", now.time_since_epoch() / std::chrono::microseconds(1) % 1'000'000));
  }
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&seconds, &local);
  char buffer[128];
  const size_t size = std::strftime(buffer, sizeof(buffer), pattern.c_str(), &local);
  if (size == 0) fail("the time format '{}' is not supported", pattern);
  Budget::spend(size);
  return Text({buffer, size}, directive.is_quoted(0));
}

Value strftime_now(const Value&, Arguments& arguments) {
  const Value format = arguments.take("format");
  const auto now = std::chrono::system_clock::now();
  TextView rest = format.text();
  Text out;
  for (size_t begin; (begin = find_first(rest.bytes(), "%")) != kNotFound;) {
    const size_t letter = rest.bytes().find_first_not_of("-_^#0123456789EO", begin + 1);
    if (letter == kNotFound || (rest.bytes()[letter] & 0x80)) break;
    out.append(rest.slice(0, begin));
    out.append(format_time(rest.slice(begin, letter + 1), now).view());
    rest = rest.from(letter + 1);
  }
  out.append(rest);
  return out;
}

constexpr Builtin kFunctions[] = {
    {"range", range},
    {"dict", dict},
    {"namespace", dict},
    {"raise_exception", raise_exception},
    {"strftime_now", strftime_now},
    {"cycler", nullptr},
    {"joiner", nullptr},
    {"lipsum", nullptr},
};

}  // namespace

void fail_as_unknown(std::string_view sort, std::string_view name) {
  fail("the {} '{}' is not supported", sort, name);
}

bool is_function(std::string_view name) { return find_builtin(kFunctions, name) != nullptr; }

Value call_function(std::string_view name, Arguments& arguments) {
  const Builtin* builtin = find_builtin(kFunctions, name);
  if (!builtin->function) fail_as_unknown("function", name);
  return builtin->call({}, arguments);
}

}  // namespace turing::jinja
