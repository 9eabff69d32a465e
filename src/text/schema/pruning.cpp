#include "text/schema/pruning.hpp"

#include <algorithm>

namespace turing::schema {
namespace {

class Pruner {
 public:
  Pruner(Shapes& shapes, Grammar& grammar) : shapes_(shapes), grammar_(grammar), has_value_(shapes.size()) {}

  void run() {
    // A shape comes before those that it first refers to, so few passes are needed.
    for (bool changed = true; changed;) {
      changed = false;
      for (size_t id = shapes_.size(); id-- > 0;) {
        if (has_value_[id]) continue;
        Shape trial = shapes_[id];
        prune(trial);
        has_value_[id] = !trial.empty();
        changed |= has_value_[id];
      }
    }
    for (Shape& shape : shapes_) prune(shape);
  }

 private:
  void prune(Shape& shape) {
    grammar_.spend();
    for (ArrayShape& array : shape.arrays) prune(array);
    for (ObjectShape& object : shape.objects) prune(object);
    const auto is_impossible = [](const auto& container) { return !container.count.is_possible(); };
    std::erase_if(shape.arrays, is_impossible);
    std::erase_if(shape.objects, is_impossible);
  }

  void prune(ArrayShape& array) {
    grammar_.spend(std::ssize(array.first) + std::ssize(array.distinct));
    const auto lacks_value = [&](ShapeId id) { return !has_value_[id]; };
    const auto limit = [&](ptrdiff_t most) { array.count = array.count.within({0, static_cast<int>(most)}); };
    const auto end = std::ranges::find_if(array.first, lacks_value);
    if (end != array.first.end() || lacks_value(array.others)) limit(end - array.first.begin());
    array.first.resize(std::min<size_t>(array.first.size(), std::max(array.count.most, 0)));
    if (array.distinct.empty()) return;
    std::erase_if(array.distinct, lacks_value);
    limit(std::ssize(array.distinct));
  }

  void prune(ObjectShape& object) {
    grammar_.spend(std::ssize(object.properties));
    const auto required = [&] {
      return std::ranges::count(object.properties, true, &ObjectShape::Property::required);
    };
    const auto lacks_value = [&](const auto& member) { return !has_value_[member.value]; };
    const auto wanted = static_cast<int>(required());
    std::erase_if(object.properties, lacks_value);
    std::erase_if(object.others, lacks_value);
    const bool is_possible = required() == wanted && object.count.least <= object.most_distinct();
    object.count = object.count.within({wanted, is_possible ? grammar::kUnbounded : -1});
  }

  Shapes& shapes_;
  Grammar& grammar_;
  std::vector<bool> has_value_;
};

}  // namespace

void prune(Shapes& shapes, Grammar& grammar) { Pruner(shapes, grammar).run(); }

}  // namespace turing::schema
