#include "server/model_card.hpp"

#include <algorithm>
#include <mutex>

#include "runtime/model_files.hpp"
#include "server/disclosure.hpp"

namespace turing::server {
namespace {

// Reads one model at a time, so that a crowd of requests cannot fill the memory with vocabularies.
template <class Value>
class Memo {
 public:
  // `read` may give nothing, and is then asked again next time.
  template <class Read>
  std::optional<Value> get(const ListedModel& model, const Read& read) {
    const std::scoped_lock lock(mutex_);
    Entry& entry = entries_[model.path];
    if (!entry.value || entry.bytes != model.bytes || entry.modified != model.modified) {
      entry = {model.bytes, model.modified, read()};
    }
    return entry.value;
  }

 private:
  struct Entry {
    uint64_t bytes = 0;
    std::chrono::system_clock::time_point modified;
    std::optional<Value> value;
  };

  std::mutex mutex_;
  std::map<std::filesystem::path, Entry> entries_;
};

ModelHeader read_header(const ModelName& model) {
  try {
    const std::unique_ptr<Checkpoint> checkpoint = hub::open(model.path, "", model.projector);
    ModelHeader header{describe_model(*checkpoint)};
    std::map<std::string, int64_t> counts;
    for (const auto& [name, tensor] : checkpoint->tensors()) {
      counts[tensor.stored.type_name] += tensor.stored.elements();
    }
    header.commonest_type =
        std::ranges::max_element(counts, {}, [](const auto& c) { return c.second; })->first;
    return header;
  } catch (const Error&) {
    return {};  // one broken model must not hide the others
  }
}

}  // namespace

ModelHeader header_of(const ListedModel& model, Clock::time_point deadline) {
  static Memo<ModelHeader> headers;
  const auto read = [&] {
    return Clock::now() < deadline ? std::optional(read_header(model)) : std::nullopt;
  };
  if (std::optional<ModelHeader> header = headers.get(model, read)) return *std::move(header);
  return {};
}

ModelCard card_of(const ListedModel& model) {
  static Memo<ModelCard> cards;
  const auto read = [&] {
    const ModelFiles files = open_model(model.path.string(), "", {}, model.projector);
    return ModelCard{files.info, files.defaults, files.preset, files.text.chat_template,
                     files.text.infill.has_value()};
  };
  try {
    return cards.get(model, read).value();
  } catch (const Error& error) {
    fail("cannot read {}: {}", model.name, without_folders(error.what()));
  }
}

}  // namespace turing::server
