#pragma once

#include <span>
#include <vector>

#include "fit/drafter/dice.hpp"
#include "fit/drafter/groundwork.hpp"
#include "fit/drafter/recipe.hpp"

namespace turing::drafter {

// One step of the fit: roots in the text, each followed for a few tokens. Its rows lie depth by depth, and
// the nth row of a depth is the child of the nth of the one before.
struct Lesson {
  struct Target {
    int column;
    float probability;
  };
  struct Row {
    int root;
    int width;                    // of the head that reads it out
    std::vector<Target> targets;  // none past the end of a reply
    bool has_next_hidden;
  };

  uint64_t key = 0;         // of its dropouts
  std::vector<int> depths;  // their numbers of rows
  std::vector<Row> rows;
  Array hidden;               // [roots, the model's width], standardised
  std::vector<Token> tokens;  // each row's, and then the one before each root
  Array next_hidden;          // [rows, rank] the model's own, encoded

  // The softmax is over a sample of the head, in which one token may stand for several.
  std::vector<int> head_rows;              // by column
  std::vector<float> log_shares;           // by column: of how many it stands for
  std::vector<std::vector<int>> recalled;  // by root: the columns that its context holds
};

// Goes through the text again and again, in shuffled orders. It borrows all that it is given.
class Lessons {
 public:
  Lessons(std::span<const Passage> passages, const Groundwork& ground, const Recipe& recipe,
          Algebra& algebra);

  int roots() const { return static_cast<int>(roots_.size()); }
  // Valid until the next.
  const Lesson& next();

 private:
  struct Place {
    const Passage* passage;
    int index;  // in its reply
  };

  Place draw_root();
  void add_row(int root, Place place);
  void read_hidden(Place place, std::span<float> to) const;
  int column_of(int head_row, float log_share);
  void sample_head();
  std::vector<int> recalled_at(Place root) const;

  const Groundwork& ground_;
  const Recipe& recipe_;
  Algebra& algebra_;
  std::vector<int> widths_;
  std::vector<int> head_rows_;  // by token, or -1
  std::vector<Place> roots_;
  size_t taken_ = 0;
  Dice dice_{1};

  Lesson lesson_;
  std::vector<Place> places_;  // by row
  std::vector<int> columns_;   // by head row, or -1
  Array next_hidden_;
};

}  // namespace turing::drafter
