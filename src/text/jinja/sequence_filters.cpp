#include "base/error.hpp"
#include "text/jinja/access.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/numerals.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"

// The filters on lists, dicts and whatever else can be iterated.
namespace turing::jinja {
namespace {

Value generator(List items) { return {std::move(items), Kind::generator}; }

// An `attribute` argument such as "function.name" or "calls.0"; none selects the item itself.
class Path {
 public:
  explicit Path(const Value& attribute) {
    if (attribute.is(Kind::string)) {
      for (const Value& part : split(attribute.text(), Value::plain("."), -1, Side::left)) {
        const bool is_index = part.is_true() && part.bytes().find_first_not_of("0123456789") == kNotFound;
        keys_.add(is_index ? parse_integer(part.bytes(), 10).value() : part);
      }
    } else if (!attribute.is(Kind::none)) {
      keys_.add(attribute);
    }
  }

  Value follow(Value item, const Value& otherwise = Value::none()) const {
    for (const Value& key : keys_) {
      Budget::spend(1);
      item = get_item(item, key);
      if (item.is(Kind::undefined) && !otherwise.is(Kind::none)) item = otherwise;
    }
    return item;
  }

 private:
  List keys_;
};

Path take_path(Arguments& arguments) { return Path(arguments.take("attribute", Value::none())); }
bool take_case(Arguments& arguments) { return arguments.take("case_sensitive", false).is_true(); }

Value sort_key(const Value& value, bool case_sensitive) {
  return value.is(Kind::string) && !case_sensitive ? change_case(value.text(), Case::lower) : value;
}

List reordered(const List& items, const List& keys, bool descending) {
  List sorted;
  for (const size_t index : sorted_order(keys, descending)) sorted.add(items[index]);
  return sorted;
}

List copy_of(const Value& iterable) {
  List copy;
  copy.add_all(iterable.iterate().items());
  return copy;
}

Value length(const Value& value, Arguments&) { return value.length(); }

Value first(const Value& value, Arguments&) {
  if (value.is(Kind::generator)) return value.next();
  const Value all = value.iterate();
  return all.is_true() ? all.items()[0] : Value();
}

Value last(const Value& value, Arguments&) {
  if (value.is(Kind::generator)) fail("a generator has no last item");
  const Value all = value.iterate();
  return all.is_true() ? all.items()[all.length() - 1] : Value();
}

Value reverse(const Value& value, Arguments&) {
  if (value.is(Kind::string)) return get_slice(value, Value::none(), Value::none(), -1);
  List items = copy_of(value);
  items.reverse();
  return {std::move(items), value.is(Kind::generator) ? Kind::list : Kind::generator};
}

Value items(const Value& value, Arguments&) {
  return generator(value.is(Kind::undefined) ? List() : value.dict().pairs());
}

Value join(const Value& value, Arguments& arguments) {
  const Value separator = to_string(arguments.take("d", Text()));
  const Path path = take_path(arguments);
  const Value all = value.iterate();
  Text joined;
  for (size_t i = 0; i < all.length(); ++i) {
    if (i > 0) joined.append(separator.text());
    joined.append(to_string(path.follow(all.items()[i])).text());
  }
  return joined;
}

Value sort(const Value& value, Arguments& arguments) {
  const bool descending = arguments.take("reverse", false).is_true();
  const bool case_sensitive = take_case(arguments);
  const Value attribute = arguments.take("attribute", Value::none());
  const List attributes = attribute.is(Kind::string)
                              ? split(attribute.text(), Value::plain(","), -1, Side::left)
                              : List{attribute};
  const std::vector<Path> paths(attributes.begin(), attributes.end());
  const Value all = value.iterate();
  List keys;
  for (const Value& item : all.items()) {
    List key;
    for (const Path& path : paths) key.add(sort_key(path.follow(item), case_sensitive));
    keys.add(std::move(key));
  }
  return reordered(all.items(), keys, descending);
}

Value dictsort(const Value& value, Arguments& arguments) {
  const bool case_sensitive = take_case(arguments);
  const Value by = arguments.take("by", Value::plain("key"));
  const bool descending = arguments.take("reverse", false).is_true();
  if (by.bytes() != "key" && by.bytes() != "value") fail("'dictsort' sorts by 'key' or 'value'");
  List keys;
  for (const Dict::Entry& entry : value.dict()) {
    keys.add(sort_key(by.bytes() == "key" ? entry.key : entry.value, case_sensitive));
  }
  return reordered(value.dict().pairs(), keys, descending);
}

Value unique(const Value& value, Arguments& arguments) {
  const bool case_sensitive = take_case(arguments);
  const Path path = take_path(arguments);
  Dict firsts;
  for (const Value& item : copy_of(value)) {
    const Value key = sort_key(path.follow(item), case_sensitive);
    if (!firsts.find(key)) firsts.set(key, item);
  }
  return generator(firsts.values());
}

template <bool greatest>
Value extreme(const Value& value, Arguments& arguments) {
  const bool case_sensitive = take_case(arguments);
  const Path path = take_path(arguments);
  const Value all = value.iterate();
  Value best;
  Value best_key;
  for (size_t i = 0; i < all.length(); ++i) {
    Value key = sort_key(path.follow(all.items()[i]), case_sensitive);
    if (i > 0 && !(greatest ? less(best_key, key) : less(key, best_key))) continue;
    best = all.items()[i];
    best_key = std::move(key);
  }
  return best;
}

Value sum(const Value& value, Arguments& arguments) {
  const Path path = take_path(arguments);
  Value total = arguments.take("start", 0);
  if (total.is(Kind::string)) fail("'sum' cannot add strings");
  for (const Value& item : copy_of(value)) total = apply_operator(Operator::add, total, path.follow(item));
  return total;
}

Value batch(const Value& value, Arguments& arguments) {
  const size_t size = to_size(arguments.take("linecount"));
  const Value filler = arguments.take("fill_with", Value::none());
  if (size == 0) fail("'batch' needs a positive size");
  const Value all = value.iterate();
  List batches;
  for (size_t next = 0; next < all.length();) {
    List group;
    while (group.size() < size && next < all.length()) group.add(all.items()[next++]);
    while (group.size() < size && !filler.is(Kind::none)) group.add(filler);
    batches.add(std::move(group));
  }
  return generator(std::move(batches));
}

// The filter or test that `map` or `select` names, with the arguments that follow its name.
class Application {
 public:
  Application(const Builtin* builtin, Arguments& arguments)
      : builtin_(builtin), positional_(arguments.take_positional()), named_(arguments.take_named()) {}

  Value operator()(const Value& item) const {
    Arguments arguments = Arguments::of(positional_, named_);
    return builtin_->call(item, arguments);
  }

 private:
  const Builtin* builtin_;
  List positional_;
  Dict named_;
};

// Jinja reads a false value, even none, as empty here, and then looks at no argument.
Value nothing(Arguments& arguments) {
  arguments.take_positional();
  arguments.take_named();
  return generator({});
}

Value map(const Value& value, Arguments& arguments) {
  if (!value.is_true()) return nothing(arguments);
  List results;
  if (const Value* name = arguments.find("")) {
    const Builtin* filter = find_filter(name->bytes());
    if (!filter) fail_as_unknown("filter", name->bytes());
    // A character iterates as itself, so the value's depth would not end this recursion.
    if (filter->function == map && value.is(Kind::string)) fail("'map' cannot map a string's characters");
    const Application apply(filter, arguments);
    for (const Value& item : copy_of(value)) results.add(apply(item));
  } else {
    const Path path(arguments.take("attribute"));
    const Value otherwise = arguments.take("default", Value::none());
    for (const Value& item : copy_of(value)) results.add(path.follow(item, otherwise));
  }
  return generator(std::move(results));
}

template <bool wanted, bool by_attribute>
Value select(const Value& value, Arguments& arguments) {
  if (!value.is_true()) return nothing(arguments);
  const Path path(by_attribute ? arguments.take("attribute") : Value::none());
  const Value* name = arguments.find("");
  const Builtin* test = name ? find_test(name->bytes()) : nullptr;
  if (name && !test) fail_as_unknown("test", name->bytes());
  const Application passes(test, arguments);
  List kept;
  for (const Value& item : copy_of(value)) {
    const Value subject = path.follow(item);
    if ((test ? passes(subject) : subject).is_true() == wanted) kept.add(item);
  }
  return generator(std::move(kept));
}

constexpr Builtin kSequenceFilters[] = {
    {"length", length},
    {"count", length},
    {"list", [](const Value& value, Arguments&) -> Value { return copy_of(value); }},
    {"first", first},
    {"last", last},
    {"reverse", reverse},
    {"items", items},
    {"join", join},
    {"sort", sort},
    {"dictsort", dictsort},
    {"unique", unique},
    {"min", extreme<false>},
    {"max", extreme<true>},
    {"sum", sum},
    {"batch", batch},
    {"map", map},
    {"select", select<true, false>},
    {"reject", select<false, false>},
    {"selectattr", select<true, true>},
    {"rejectattr", select<false, true>},
};

}  // namespace

const Builtin* find_sequence_filter(std::string_view name) { return find_builtin(kSequenceFilters, name); }

}  // namespace turing::jinja
