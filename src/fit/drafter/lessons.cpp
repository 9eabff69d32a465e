#include "fit/drafter/lessons.hpp"

#include <algorithm>
#include <cmath>

#include "fit/drafter/dropout.hpp"

namespace turing::drafter {
namespace {

constexpr float kLeastTarget = 0.002F;
constexpr int kCommonTokens = 512;  // are in every sample of the head
constexpr int kNarrowOneIn = 10;    // rows, for each narrower width

}  // namespace

Lessons::Lessons(std::span<const Passage> passages, const Groundwork& ground, const Recipe& recipe,
                 Algebra& algebra)
    : ground_(ground),
      recipe_(recipe),
      algebra_(algebra),
      widths_(recipe.widths()),
      head_rows_(ground.table.count(), -1) {
  for (int row = 0; const Token token : ground.head_tokens) head_rows_[token] = row++;
  for (const Passage& passage : passages) {
    for (int index = 0; index + 1 < passage.reply_size(); ++index) roots_.push_back({&passage, index});
  }
  lesson_.depths = recipe.rows;
}

Lessons::Place Lessons::draw_root() {
  if (taken_ % roots_.size() == 0) dice_.shuffle(roots_);
  return roots_[taken_++ % roots_.size()];
}

int Lessons::column_of(int head_row, float log_share) {
  if (columns_[head_row] < 0) {
    columns_[head_row] = static_cast<int>(lesson_.head_rows.size());
    lesson_.head_rows.push_back(head_row);
    lesson_.log_shares.push_back(log_share);
  }
  return columns_[head_row];
}

// The row reads the token at `place`, and predicts the next.
void Lessons::add_row(int root, Place place) {
  const auto [passage, index] = place;
  const int size = passage->reply_size();
  const size_t width = std::min<size_t>(dice_.below(kNarrowOneIn), widths_.size() - 1);
  // The model's state at a reply's last token is not recorded.
  Lesson::Row row{root, widths_[width], {}, index + 2 < size};
  if (index + 1 < size) {
    for (const auto [token, probability] : passage->predictions[index + 1]) {
      if (head_rows_[token] >= 0 && probability > kLeastTarget)
        row.targets.push_back({column_of(head_rows_[token], 0), probability});
    }
  }
  lesson_.rows.push_back(std::move(row));
  lesson_.tokens.push_back(passage->reply(std::min(index, size - 1)));
  places_.push_back(place);
}

void Lessons::sample_head() {
  const int rows = ground_.head.count(), common = std::min(kCommonTokens, rows),
            stride = recipe_.sampled_one_in;
  for (int row = 0; row < common; ++row) column_of(row, 0);
  for (int row = common + dice_.below(stride); row < rows; row += stride)
    column_of(row, std::log(static_cast<float>(stride)));
}

std::vector<int> Lessons::recalled_at(Place root) const {
  const std::span<const Token> context = root.passage->through(root.index);
  std::vector<int> columns;
  std::vector<bool> is_listed(lesson_.head_rows.size());
  for (const Token token : context.last(std::min<size_t>(context.size(), BlockWeights::kRecalledTokens))) {
    const int column = head_rows_[token] >= 0 ? columns_[head_rows_[token]] : -1;
    if (column < 0 || is_listed[column]) continue;
    is_listed[column] = true;
    columns.push_back(column);
  }
  return columns;
}

void Lessons::read_hidden(Place place, std::span<float> to) const {
  place.passage->read_hidden(place.index, to);
  ground_.standardise(to);
}

const Lesson& Lessons::next() {
  lesson_.rows.clear();
  lesson_.tokens.clear();
  lesson_.head_rows.clear();
  lesson_.log_shares.clear();
  places_.clear();
  columns_.assign(ground_.head.count(), -1);

  const int roots = lesson_.depths.front();
  for (int root = 0; root < roots; ++root) add_row(root, draw_root());
  for (int depth = 1; depth < std::ssize(lesson_.depths); ++depth) {
    for (int root = 0; root < lesson_.depths[depth]; ++root)
      add_row(root, {places_[root].passage, places_[root].index + depth});
  }
  for (int root = 0; root < roots; ++root)
    lesson_.tokens.push_back(places_[root].passage->reply(places_[root].index - 1));
  sample_head();

  const int rows = static_cast<int>(places_.size()), width = ground_.encoder.width();
  lesson_.key = dice_.bits();
  lesson_.hidden.resize(roots, width);
  lesson_.recalled.resize(roots);
  algebra_.for_each(roots, [&](int root) {
    lesson_.recalled[root] = recalled_at(places_[root]);
    read_hidden(places_[root], lesson_.hidden[root]);
    Dropout{recipe_.hidden_dropout, lesson_.key}.apply(lesson_.hidden[root], root);
  });

  next_hidden_.resize(rows, width);
  algebra_.for_each(rows, [&](int row) {
    if (lesson_.rows[row].has_next_hidden)
      read_hidden({places_[row].passage, places_[row].index + 1}, next_hidden_[row]);
  });
  lesson_.next_hidden.resize(rows, ground_.encoder.count());
  algebra_.multiply(lesson_.next_hidden, next_hidden_, transposed(ground_.encoder));
  return lesson_;
}

}  // namespace turing::drafter
