#include "text/schema/members.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

namespace turing::schema {
namespace {

using grammar::Grammar;
using grammar::Language;

class Arranger : public std::enable_shared_from_this<Arranger> {
 public:
  Arranger(Grammar& grammar, Members members) : grammar_(grammar), members_(std::move(members)) {}

  Language whole() { return rest_after({std::vector<bool>(members_.named.size())}); }

 private:
  struct Written {
    std::vector<bool> named;
    int others = 0;

    bool operator<(const Written& other) const {
      return std::tie(named, others) < std::tie(other.named, other.others);
    }
  };

  // Others may repeat a key, so they count once towards the least and each time towards the most.
  struct Tally {
    int named = 0;
    int others = 0;
    int missing = 0;  // of those that are required

    int distinct() const { return named + std::min(others, 1); }
  };

  bool can_finish(Tally tally) const {
    const int more = std::max(tally.missing, members_.count.least - tally.distinct());
    return members_.count.most - tally.named - tally.others >= more;
  }

  Language rest_after(Written written) {
    // Without a limit, more others change nothing, and the same state serves again.
    if (members_.count.most == grammar::kUnbounded) written.others = std::min(written.others, 1);
    if (const auto known = rests_.find(written); known != rests_.end()) return known->second;
    grammar_.spend(std::ssize(written.named));
    Tally tally{.others = written.others};
    for (size_t index = 0; index < written.named.size(); ++index) {
      tally.named += written.named[index] ? 1 : 0;
      tally.missing += !written.named[index] && members_.named[index].required ? 1 : 0;
    }
    const Language separator = tally.named + tally.others > 0 ? members_.separator : Language::kEmpty;
    const Language more = grammar_.sequence({separator, next_member(written, tally)});
    const bool may_end = tally.missing == 0 && tally.distinct() >= members_.count.least;
    return rests_[std::move(written)] = may_end ? grammar_.optional(more) : more;
  }

  Language next_member(const Written& written, Tally tally) {
    const auto before = std::make_shared<const Written>(written);
    std::vector<Language> options;
    const auto offer = [&](Language text, size_t index) {
      const auto rest = [self = shared_from_this(), before, index] {
        Written after = *before;
        index < after.named.size() ? void(after.named[index] = true) : void(++after.others);
        return self->rest_after(std::move(after));
      };
      options.push_back(grammar_.sequence({text, grammar_.deferred(rest)}));
    };
    bool has_offered_required = false;
    for (size_t index = 0; index < written.named.size(); ++index) {
      const auto [text, required] = members_.named[index];
      if (written.named[index] || (required && std::exchange(has_offered_required, members_.keeps_order)))
        continue;
      if (can_finish({tally.named + 1, tally.others, tally.missing - (required ? 1 : 0)})) offer(text, index);
    }
    if (can_finish({tally.named, tally.others + 1, tally.missing}))
      offer(members_.other, written.named.size());
    return grammar_.either(std::move(options));
  }

  Grammar& grammar_;
  Members members_;
  std::map<Written, Language> rests_;
};

}  // namespace

Language arrangements(Grammar& grammar, Members members) {
  return std::make_shared<Arranger>(grammar, std::move(members))->whole();
}

}  // namespace turing::schema
