#include "base/json.hpp"

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/error.hpp"
#include "base/text.hpp"

namespace turing {
namespace {

// The library's own builder searches an ordered object for each new key, and copies its values as it grows.
class Builder final : public Json::json_sax_t {
 public:
  explicit Builder(std::string_view origin) : origin_(origin) {}

  Json take() { return std::move(values_.back()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool key(std::string& name) override { return add(std::move(name)); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool start_object(size_t /*size*/) override { return open(); }

  bool end_array() override {
    const auto first = values_.begin() + starts_.back();
    return close(Json::array_t(std::move_iterator(first), std::move_iterator(values_.end())));
  }

  // As in Python and JavaScript, a repeated key keeps its first place and its last value.
  bool end_object() override {
    Json::object_t object;
    object.reserve((values_.size() - starts_.back()) / 2);
    std::unordered_map<std::string_view, Json*> members;
    for (auto name = values_.begin() + starts_.back(); name != values_.end(); name += 2) {
      const auto& text = name->get_ref<const std::string&>();
      Json*& member = members[text];
      if (member == nullptr) member = &object.emplace_back(text, nullptr).second;
      *member = std::move(name[1]);
    }
    return close(std::move(object));
  }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const Json::exception& error) override {
    fail("{} is not valid JSON: {}", origin_, json_error_cause(error));
  }

 private:
  bool add(Json value) {
    if (++count_ > kMaxJsonValues) fail("{} holds more than {} keys and values", origin_, kMaxJsonValues);
    values_.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (starts_.size() == kMaxJsonDepth) fail("{} is nested more than {} deep", origin_, kMaxJsonDepth);
    starts_.push_back(std::ssize(values_));
    return true;
  }

  bool close(Json container) {
    values_.resize(starts_.back());
    starts_.pop_back();
    return add(std::move(container));
  }

  std::string_view origin_;
  std::vector<Json> values_;  // of all open containers; an object's keys and values alternate
  std::vector<ptrdiff_t> starts_;
  int count_ = 0;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  Builder builder(origin);
  Json::sax_parse(text, &builder);
  return builder.take();
}

std::string json_error_cause(const std::exception& error) {
  const std::string_view message = error.what();  // "[json.exception.KIND] cause"
  return printable(message.substr(message.find(' ') + 1));
}

}  // namespace turing
