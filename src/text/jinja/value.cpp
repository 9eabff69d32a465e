#include "text/jinja/value.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "text/jinja/loop.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/unicode.hpp"

namespace turing::jinja {
namespace {

constexpr size_t kMaxScannedEntries = 16;
constexpr size_t kAllocationSteps = 4;

size_t hash(const Value& key) {
  Budget::spend(1);
  switch (key.kind()) {
    case Kind::string:
      Budget::spend_bytes(key.bytes().size());
      return std::hash<std::string_view>()(key.bytes());
    case Kind::tuple: {
      size_t combined = 0;
      for (const Value& item : key.items()) combined = combined * 31 + hash(item);
      return combined;
    }
    default: return key.is_number() ? std::hash<double>()(key.real()) : 0;
  }
}

}  // namespace

Value::Value(Text text)
    : kind_(Kind::string), integer_(text.size()), object_(std::make_shared<Text>(std::move(text))) {
  Budget::spend(kAllocationSteps);
}

Value::Value(List list, Kind kind) : kind_(kind) {
  hold(list.depth_);
  list.charge_.add(sizeof(List));
  object_ = std::make_shared<List>(std::move(list));
}

Value::Value(Dict dict) : kind_(Kind::dict) {
  hold(dict.depth_);
  dict.charge_.add(sizeof(Dict));
  object_ = std::make_shared<Dict>(std::move(dict));
}

Value::Value(Method method) : kind_(Kind::method) {
  hold(method.self.depth());
  object_ = std::make_shared<Method>(std::move(method));
}

Value::Value(std::shared_ptr<Loop> loop) : kind_(Kind::loop) {
  hold(loop->source().depth());
  object_ = std::move(loop);
}

// Comparing, printing and freeing a value all recurse.
void Value::hold(int depth_of_contents) {
  if (depth_of_contents >= kMaxValueDepth) fail("a value is nested more than {} deep", kMaxValueDepth);
  Budget::spend(kAllocationSteps);
  depth_ = depth_of_contents + 1;
}

Value Value::none() {
  Value value;
  value.kind_ = Kind::none;
  return value;
}

Value Value::missing(const Value& name) {
  Value value = name.is(Kind::string) ? name.with_markup(false) : Value();
  value.kind_ = Kind::undefined;
  return value;
}

Value Value::function(const Value& name) {
  Value value = name;
  value.kind_ = Kind::function;
  return value;
}

Value Value::borrow(Dict& name_space) {
  Value value;
  value.kind_ = Kind::name_space;
  value.object_ = {std::shared_ptr<void>(), &name_space};
  return value;
}

Value Value::borrow(Macro& macro) {
  Value value;
  value.kind_ = Kind::macro;
  value.object_ = {std::shared_ptr<void>(), &macro};
  return value;
}

bool Value::is_true() const {
  switch (kind_) {
    case Kind::undefined:
    case Kind::none: return false;
    case Kind::boolean:
    case Kind::integer:
    case Kind::string: return integer_ != 0;
    case Kind::real: return real_ != 0;
    case Kind::list:
    case Kind::tuple:
    case Kind::range:
    case Kind::view:
    case Kind::dict: return length() > 0;
    default: return true;
  }
}

const char* Value::type_name() const {
  static constexpr const char* kNames[] = {
      "undefined",   "none",    "a boolean", "an integer",  "a float",     "a string",
      "a list",      "a tuple", "a range",   "a dict view", "a generator", "a dict",
      "a namespace", "a loop",  "a macro",   "a method",    "a function"};
  return kNames[static_cast<int>(kind_)];
}

void Value::require_defined() const {
  if (!is(Kind::undefined)) return;
  if (object_) fail("'{}' is undefined", own_text().bytes());
  fail("a value is undefined");
}

void Value::fail_as_not(std::string_view wanted) const {
  require_defined();
  fail("expected {}, not {}", wanted, type_name());
}

Integer Value::integer() const {
  if (!is_integral()) fail_as_not("an integer");
  return integer_;
}

double Value::real() const {
  if (!is_number()) fail_as_not("a number");
  return is(Kind::real) ? real_ : static_cast<double>(integer_);
}

TextView Value::text() const {
  if (!is(Kind::string)) fail_as_not("a string");
  return own_text();
}

const Dict& Value::dict() const {
  if (!is(Kind::dict)) fail_as_not("a dict");
  return object<Dict>();
}

Value Value::with_markup(bool markup) const {
  Value value = *this;
  value.markup_ = markup;
  return value;
}

Value Value::followed_by(const Value& tail) const {
  const bool in_place = extendable_ && text().size() == object<Text>().size() && !is_same_object(tail);
  Value result = in_place ? with_markup(false) : Value(text());
  result.object<Text>().append(tail.text());
  result.integer_ = result.object<Text>().size();
  result.extendable_ = true;
  return result;
}

size_t Value::length() const {
  if (is(Kind::undefined)) return 0;
  if (is(Kind::string)) return count_characters(bytes());
  if (is(Kind::dict)) return dict().size();
  if (is(Kind::loop)) return loop().length();
  if (!has_items() || is(Kind::generator)) fail("{} has no length", type_name());
  return items().size();
}

Value Value::iterate() const {
  if (is(Kind::dict)) return dict().keys();
  List list;
  if (is(Kind::generator)) {
    while (items().taken_ < items().size()) list.add(next());
  } else if (has_items()) {
    return *this;
  } else if (is(Kind::string)) {
    for (size_t begin = 0, end = 0; begin < text().size(); begin = end) {
      end += character_at(bytes(), begin).size;
      list.add(text().slice(begin, end));
    }
  } else if (!is(Kind::undefined)) {
    fail("{} is not iterable", type_name());
  }
  return list;
}

Value Value::next() const {
  List& list = object<List>();
  return list.taken_ < list.size() ? list[list.taken_++] : Value();
}

List::List(std::initializer_list<Value> items) {
  for (const Value& item : items) add(item);
}

void List::add(Value item) {
  Budget::spend(1);
  charge_.add(2 * sizeof(Value));  // the vector doubles
  depth_ = std::max(depth_, item.depth());
  items_.push_back(std::move(item));
}

void List::add_all(const List& other) {
  for (const Value& item : other) add(item);
}

void List::reverse() { std::reverse(items_.begin(), items_.end()); }

size_t Dict::position_of(const Value& key) const {
  if (key.is(Kind::list) || key.is(Kind::dict) || key.is(Kind::view)) {
    fail("{} cannot be a key", key.type_name());
  }
  if (positions_.empty()) {
    // Every name and attribute is looked up here.
    const bool by_name = key.is(Kind::string);
    const std::string_view name = by_name ? key.bytes() : "";
    Budget::spend_bytes(name.size() * size() / 4);
    const auto matches = [&](const Entry& entry) {
      return by_name ? entry.key.is(Kind::string) && entry.key.bytes() == name : equal(entry.key, key);
    };
    return std::find_if(begin(), end(), matches) - begin();
  }
  for (auto [candidate, last] = positions_.equal_range(hash(key)); candidate != last; ++candidate) {
    if (equal(entries_[candidate->second].key, key)) return candidate->second;
  }
  return size();
}

const Value* Dict::find(const Value& key) const {
  const size_t position = position_of(key);
  return position < size() ? &entries_[position].value : nullptr;
}

void Dict::set(const Value& key, Value value) {
  depth_ = std::max({depth_, key.depth(), value.depth()});
  if (const size_t position = position_of(key); position < size()) {
    entries_[position].value = std::move(value);
    return;
  }
  charge_.add(2 * sizeof(Entry));
  entries_.push_back({key, std::move(value)});
  if (size() <= kMaxScannedEntries) return;
  for (size_t i = positions_.size(); i < size(); ++i) positions_.emplace(hash(entries_[i].key), i);
}

List Dict::keys() const {
  List list;
  for (const Entry& entry : entries_) list.add(entry.key);
  return list;
}

List Dict::values() const {
  List list;
  for (const Entry& entry : entries_) list.add(entry.value);
  return list;
}

List Dict::pairs() const {
  List list;
  for (const Entry& entry : entries_) list.add(Value(List{entry.key, entry.value}, Kind::tuple));
  return list;
}

}  // namespace turing::jinja
