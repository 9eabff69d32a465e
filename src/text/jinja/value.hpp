#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/jinja/text.hpp"

namespace turing::jinja {

using Integer = __int128;  // holds JSON's signed and unsigned 64 bits alike

class Dict;
class List;
class Loop;
struct Macro;
struct Method;

// Python's types, as far as a template can tell them apart.
enum class Kind : uint8_t {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,
  list,
  tuple,
  range,
  view,       // a dict's keys(), values() or items()
  generator,  // from `map`, `select` and the like: always true, has no length, and is read once
  dict,
  name_space,
  loop,
  macro,
  method,
  function,
};

// Cheap to copy. Values own only values that are older and shallower than themselves; namespaces and
// macros, through which a cycle could run, belong to the interpreter.
class Value {
 public:
  Value() = default;  // undefined
  Value(std::same_as<bool> auto boolean) : kind_(Kind::boolean), integer_(boolean) {}
  Value(Integer integer) : kind_(Kind::integer), integer_(integer) {}
  Value(int integer) : Value(Integer{integer}) {}
  Value(size_t integer) : Value(Integer{integer}) {}
  Value(double real) : kind_(Kind::real), real_(real) {}
  Value(Text text);
  Value(TextView view) : Value(Text(view)) {}
  Value(List list, Kind kind = Kind::list);
  Value(Dict dict);
  Value(Method method);
  Value(std::shared_ptr<Loop> loop);

  static Value none();
  static Value plain(std::string_view bytes) { return Text(bytes); }
  static Value missing(const Value& name);  // undefined, and errors say what was looked for
  static Value function(const Value& name);
  static Value borrow(Dict& name_space);
  static Value borrow(Macro& macro);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integral() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_integral() || is(Kind::real); }
  bool is_indexed() const { return kind_ >= Kind::list && kind_ <= Kind::range; }
  bool has_items() const { return kind_ >= Kind::list && kind_ <= Kind::generator; }
  bool is_true() const;
  bool is_same_object(const Value& other) const { return object_ == other.object_; }
  const char* type_name() const;
  int depth() const { return depth_; }

  // Each fails, naming both types, on a value of another kind.
  Integer integer() const;
  double real() const;
  TextView text() const;
  std::string_view bytes() const { return text().bytes(); }
  const Dict& dict() const;
  void require_defined() const;
  [[noreturn]] void fail_as_not(std::string_view wanted) const;

  // For a value known to be of that kind.
  const List& items() const { return object<List>(); }
  Dict& name_space() const { return object<Dict>(); }
  Loop& loop() const { return object<Loop>(); }
  const Macro& macro() const { return object<Macro>(); }
  const Method& method() const { return object<Method>(); }
  std::string_view function_name() const { return own_text().bytes(); }

  // A string that went through `safe`: adding a plain one to it escapes that one as HTML.
  bool is_markup() const { return markup_; }
  Value with_markup(bool markup) const;
  // This string and another. A chain of these shares one buffer, so gathering text takes linear time.
  Value followed_by(const Value& tail) const;

  size_t length() const;
  // What a `for` would visit, as a value with `items()`. Drains a generator.
  Value iterate() const;
  // Takes one item from a generator, or gives undefined.
  Value next() const;

 private:
  template <class Object>
  Object& object() const {
    return *static_cast<Object*>(object_.get());
  }
  TextView own_text() const { return object<Text>().view().slice(0, integer_); }
  void hold(int depth_of_contents);

  Kind kind_ = Kind::undefined;
  bool markup_ = false;
  bool extendable_ = false;  // the buffer was made by `followed_by`, so no other thread sees it
  int depth_ = 0;
  double real_ = 0;
  Integer integer_ = 0;  // for a string, how much of the buffer is this value's
  std::shared_ptr<void> object_;
};

// The items of a list, tuple, range, view or generator.
class List {
 public:
  List() = default;
  List(std::initializer_list<Value> items);

  void add(Value item);
  void add_all(const List& other);
  void reverse();

  size_t size() const { return items_.size(); }
  bool empty() const { return items_.empty(); }
  const Value& operator[](size_t index) const { return items_[index]; }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  friend class Value;
  std::vector<Value> items_;
  size_t taken_ = 0;  // by the readers of a generator
  int depth_ = 0;
  Charge charge_;
};

// Keeps insertion order. Also holds the variables of a scope or a namespace.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  void set(const Value& key, Value value);
  const Value* find(const Value& key) const;

  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  List keys() const;
  List values() const;
  List pairs() const;

 private:
  friend class Value;
  size_t position_of(const Value& key) const;

  std::vector<Entry> entries_;
  std::unordered_multimap<size_t, size_t> positions_;  // by hash; empty while a scan is quicker
  int depth_ = 0;
  Charge charge_;
};

struct Method {
  Value self;
  Value name;
};

}  // namespace turing::jinja
