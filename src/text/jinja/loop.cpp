#include "text/jinja/loop.hpp"

namespace turing::jinja {

Loop::Loop(Value source, Condition condition, int level)
    : source_(std::move(source)), condition_(std::move(condition)), filtered_(condition_), level_(level) {
  charge_.add(sizeof(Loop));
}

const Value* Loop::item(size_t index) {
  const List& items = source_.items();
  if (!filtered_) return index < items.size() ? &items[index] : nullptr;
  while (condition_ && accepted_.size() <= index && examined_ < items.size()) {
    const size_t position = examined_++;
    if (!condition_(items[position])) continue;
    charge_.add(sizeof(position));
    accepted_.push_back(position);
  }
  return index < accepted_.size() ? &items[accepted_[index]] : nullptr;
}

const Value* Loop::advance() {
  const Value* next = item(started_);
  if (next) ++started_;
  return next;
}

void Loop::close() { condition_ = nullptr; }

size_t Loop::length() {
  if (!filtered_) return source_.items().size();
  item(source_.items().size());
  return accepted_.size();
}

Value Loop::attribute(const Value& name) {
  const std::string_view key = name.bytes();
  if (key == "index0") return index();
  if (key == "index") return index() + 1;
  if (key == "first") return index() == 0;
  if (key == "last") return item(index() + 1) == nullptr;
  if (key == "length") return length();
  if (key == "revindex") return length() - index();
  if (key == "revindex0") return length() - index() - 1;
  if (key == "depth") return level_ + 1;
  if (key == "depth0") return level_;
  if (key == "previtem" && index() > 0) return *item(index() - 1);
  if (key == "nextitem" && item(index() + 1)) return *item(index() + 1);
  return Value::missing(name);
}

}  // namespace turing::jinja
