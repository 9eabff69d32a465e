#include "text/jinja/access.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/loop.hpp"
#include "text/jinja/unicode.hpp"

namespace turing::jinja {
namespace {

TextView characters(TextView text, size_t first, size_t count) {
  const TextView rest = text.from(offset_of_character(text.bytes(), first));
  return rest.slice(0, offset_of_character(rest.bytes(), count));
}

Value get_element(const Value& sequence, Integer index) {
  const Integer length = sequence.length();
  if (index < 0) index += length;
  if (index < 0 || index >= length) return {};
  if (sequence.is_indexed()) return sequence.items()[index];
  return Value(characters(sequence.text(), index, 1)).with_markup(sequence.is_markup());
}

}  // namespace

Value get_own_attribute(const Value& object, const Value& name) {
  object.require_defined();
  if (has_method(object, name.bytes())) return Method{object, name};
  if (object.is(Kind::loop)) return object.loop().attribute(name);
  const Value* field = object.is(Kind::name_space) ? object.name_space().find(name) : nullptr;
  return field ? *field : Value::missing(name);
}

Value get_attribute(const Value& object, const Value& name) {
  if (object.is(Kind::dict) && !has_method(object, name.bytes()) && !is_mutator(object, name.bytes())) {
    const Value* entry = object.dict().find(name);
    return entry ? *entry : Value::missing(name);
  }
  return get_own_attribute(object, name);
}

Value get_item(const Value& object, const Value& key) {
  object.require_defined();
  if (object.is(Kind::dict) && !key.is(Kind::list) && !key.is(Kind::dict)) {
    if (const Value* entry = object.dict().find(key)) return *entry;
  }
  if (key.is(Kind::string)) return get_own_attribute(object, key);
  if (key.is_integral() && (object.is_indexed() || object.is(Kind::string))) {
    return get_element(object, key.integer());
  }
  return {};
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_indexed() && !object.is(Kind::string)) object.fail_as_not("a list or a string to slice");
  const Integer stride = step.is(Kind::none) ? 1 : step.integer();
  if (stride == 0) fail("a slice's step cannot be zero");
  const Integer length = object.length();
  const Integer lowest = stride > 0 ? 0 : -1;
  const Integer highest = lowest + length;
  const auto resolve = [&](const Value& bound, Integer otherwise) {
    if (bound.is(Kind::none)) return otherwise;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? length : 0), lowest, highest);
  };
  const Integer first = resolve(start, stride > 0 ? lowest : highest);
  const Integer last = resolve(stop, stride > 0 ? highest : lowest);
  if (object.is(Kind::string) && stride == 1) {
    const TextView part = characters(object.text(), first, std::max<Integer>(last - first, 0));
    return Value(part).with_markup(object.is_markup());
  }

  const Value all = object.iterate();
  List picked;
  for (Integer i = first; stride > 0 ? i < last : i > last; i += stride) picked.add(all.items()[i]);
  if (object.is_indexed()) return {std::move(picked), object.kind()};
  Text text;
  for (const Value& character : picked) text.append(character.text());
  return Value(std::move(text)).with_markup(object.is_markup());
}

void set_field(Dict& name_space, const Value& name, const Value& value) {
  if (name.bytes().starts_with('_')) fail("a namespace's names cannot start with '_'");
  name_space.set(name, value);
}

}  // namespace turing::jinja
