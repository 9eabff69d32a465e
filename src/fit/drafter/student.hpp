#pragma once

#include <vector>

#include "fit/drafter/dropout.hpp"
#include "fit/drafter/lessons.hpp"
#include "fit/drafter/parameters.hpp"

namespace turing::drafter {

// The network of `BlockNetwork` in floats, with its gradients.
class Student {
 public:
  // It borrows all three.
  Student(const Groundwork& ground, const Recipe& recipe, Algebra& algebra);

  // Returns the loss, summed over the rows, and leaves each parameter its gradient.
  double study(const Lesson& lesson);
  // By that share of the full rates.
  void update(float share);

  // With matrices of `type`, where their shapes allow it. Its trials are yet to be made.
  BlockWeights weights(ElementType type) const;

  std::vector<Dense*> dense();
  std::vector<Sparse*> sparse() { return {&table_, &head_, &head_bias_}; }

 private:
  // Rows with a mean square of 1, and what each was multiplied by.
  struct Normed {
    Array rows;
    std::vector<float> scales;
  };

  // Activations are [the lesson's rows, features], and `d_` marks the loss's gradient by them.
  struct Layer {
    Dense gate_up, down;  // the gate's rows, and then the others
    Dropout dropout;      // of the gated units
    Normed input;
    Array units, sigmoids, gated;
    Array d_units, d_output;
  };

  // One depth's rows.
  struct Span {
    int first, count;
    Rows of(const Array& array) const { return array.rows(first, count); }
  };

  void resize(int rows);
  void drop_features(Array& tokens, const Lesson& lesson);
  void forward(const Lesson& lesson);
  void forward_layers(Span span);
  double read_out(const Lesson& lesson);
  double cross_entropy(const Lesson& lesson, int row);
  double regress(const Lesson& lesson);
  void backward(const Lesson& lesson);
  void backward_layers(Span span);
  void normalize(Normed& to, Span span);
  void add_norm_gradient(const Normed& normed, Span span, const Array& d_normed);

  const Groundwork& ground_;
  const Recipe& recipe_;
  const BlockShape& shape_;
  Algebra& algebra_;

  Dense from_hidden_, from_previous_, from_token_, from_parent_, to_head_;
  Dense to_next_hidden_;  // only teaches
  Dense recall_;          // one for each doubling of a token's place in the head
  std::vector<Layer> layers_;
  Sparse table_, head_, head_bias_;

  std::vector<Span> spans_;
  Normed output_;
  Array state_, projected_, logits_, next_hidden_;  // the last two turn into their gradients
  Array d_state_, d_output_, d_projected_, d_gated_, d_normed_;
};

}  // namespace turing::drafter
