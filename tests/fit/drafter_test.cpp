#include <gmock/gmock.h>

#include <cmath>
#include <cstring>

#include "compute/reference/reference_backend.hpp"
#include "fit/drafter/fit.hpp"
#include "fit/drafter/student.hpp"
#include "fit/drafter/subspace.hpp"
#include "models/block_network.hpp"

namespace turing::drafter {
namespace {

constexpr int kWidth = 72, kVocabulary = 90;

Array random_array(int count, int width, Dice& dice) {
  Array array(count, width);
  for (float& value : array.values()) value = dice.centred();
  return array;
}

MatrixSource source_of(const Array& rows) {
  return {ElementType::kF32, rows.count(), rows.width(), [rows](int first, int count, std::byte* out) {
            std::memcpy(out, rows[first].data(), sizeof(float) * count * rows.width());
          }};
}

// Each token is followed by one of two, and only the hidden state before it says which. So a root's child can
// be known, and any other node's is one of two.
class Drafting : public testing::Test {
 protected:
  Passage write(int size) {
    Passage passage{{1, 2, dice.below(kVocabulary)}, 2, {Prediction{}}};
    for (int index = 0; index < size; ++index) {
      const int turn = dice.below(2);
      Array hidden = random_array(1, kWidth, dice);
      std::fill_n(hidden[0].begin(), 8, turn == 1 ? 1 : -1);
      const float length = std::sqrt(dot(hidden[0], hidden[0]) / kWidth);
      for (const float value : hidden[0]) passage.hidden.push_back(to_half(value / length));
      const Token next = (passage.tokens.back() * 7 + 1 + turn * 31) % kVocabulary;
      passage.tokens.push_back(next);
      passage.predictions.push_back({{{next, 0.8F}, {dice.below(kVocabulary), 0.1F}}});
    }
    passage.hidden.resize(passage.hidden.size() + kWidth);
    return passage;
  }

  // So that no matrix is still zeros.
  static void warm_up(Student& student, Lessons& lessons) {
    for (int step = 0; step < 12; ++step) {
      student.study(lessons.next());
      student.update(2);
    }
  }

  Dice dice{5};
  Algebra algebra{1};
  TokenWeights model{source_of(random_array(kVocabulary, kWidth, dice)),
                     source_of(random_array(kVocabulary, kWidth, dice)), std::vector<float>(kWidth, 1)};
  Recipe recipe{.shape = {.rank = 64, .state = 48, .hidden = 40, .layers = 2, .head_tokens = 80},
                .rows = {9, 5, 3}};
  std::vector<Passage> passages{write(30), write(2), write(40)};
};

TEST(Algebra, MultipliesAnyShapesEitherWayRound) {
  Dice dice(1);
  Algebra algebra(2);
  for (const auto [rows, depth, columns] : {std::array{1, 1, 1}, {7, 64, 33}, {19, 549, 70}}) {
    for (const int turns : {0, 1, 2, 3}) {
      const bool left_turns = (turns & 1) != 0, right_turns = (turns & 2) != 0;
      const Array left = left_turns ? random_array(depth, rows, dice) : random_array(rows, depth, dice);
      const Array right =
          right_turns ? random_array(columns, depth, dice) : random_array(depth, columns, dice);
      const Array before = random_array(rows, columns, dice);
      Array output = before;
      algebra.multiply(output, {left, left_turns}, {right, right_turns},
                       turns < 2 ? Write::kAdd : Write::kReplace);
      for (int i = 0; i < rows; ++i) {
        for (int j = i % 3; j < columns; j += 3) {
          double sum = turns < 2 ? before[i][j] : 0;
          for (int k = 0; k < depth; ++k)
            sum += (left_turns ? left[k][i] : left[i][k]) * (right_turns ? right[j][k] : right[k][j]);
          ASSERT_NEAR(output[i][j], sum, 1e-3);
        }
      }
    }
  }
}

TEST(Subspace, RanksDirectionsByWeightsAndActivationsTogether) {
  Algebra algebra(1);
  Array rows(4, 4), covariance(4, 4);
  const float weights[] = {8, 1, 3, 0}, deviations[] = {0.125F, 2, 2, 9};
  for (int i = 0; i < 4; ++i) {
    rows[i][i] = weights[i];
    covariance[i][i] = deviations[i] * deviations[i];
  }
  const Subspace space = find_subspace(rows, &covariance, 4, algebra);
  for (int rank = 0; const int axis : {2, 1, 0}) {
    EXPECT_NEAR(std::abs(space.encoder[rank][axis]), 1 / deviations[axis], 1e-3);
    EXPECT_NEAR(std::abs(space.decoder[rank++][axis]), deviations[axis], 1e-3);
  }
  EXPECT_THAT(std::vector(space.encoder[3].begin(), space.encoder[3].end()), testing::Each(0));
}

TEST_F(Drafting, GradientsAreTheSlopesOfTheLoss) {
  const Groundwork ground = lay_groundwork(passages, model, recipe.shape, algebra);
  Lessons lessons(passages, ground, recipe, algebra);
  Student student(ground, recipe, algebra);
  warm_up(student, lessons);
  const Lesson& lesson = lessons.next();

  // Along the gradient, and then along that with a random half of its numbers.
  const auto check = [&](Array& values, Array gradient) {
    for (int round = 0; round < 2; ++round) {
      const float slope = std::sqrt(dot(gradient.values(), gradient.values())), step = 0.02F;
      const auto loss_after = [&](float distance) {
        add_scaled(values.values(), distance / slope, gradient.values());
        return student.study(lesson);
      };
      const double above = loss_after(step), below = loss_after(-2 * step);
      loss_after(step);
      EXPECT_NEAR((above - below) / (2 * step), slope, 0.01 * slope);
      for (float& value : gradient.values()) value *= static_cast<float>(dice.below(2));
    }
  };
  student.study(lesson);
  for (Dense* matrix : student.dense()) check(matrix->values, matrix->gradient);
  for (Sparse* table : student.sparse()) {
    Array whole(table->values.count(), table->values.width());
    for (int index = 0; const int row : table->used_rows) add_scaled(whole[row], 1, table->gradient[index++]);
    check(table->values, whole);
  }
}

TEST_F(Drafting, TheBackEndsNetworkHasTheStudentsLossAtEachWidth) {
  recipe.hidden_dropout = recipe.token_dropout = recipe.unit_dropout = recipe.regression = 0;
  const Groundwork ground = lay_groundwork(passages, model, recipe.shape, algebra);
  Lessons lessons(passages, ground, recipe, algebra);
  Student student(ground, recipe, algebra);
  warm_up(student, lessons);
  Lesson lesson = lessons.next();
  ASSERT_EQ(lesson.head_rows.size(), recipe.shape.head_tokens);

  for (const int width : {32, 64}) {
    const auto backend = make_reference_backend();
    BlockNetwork network(student.weights(ElementType::kF32), *backend, width);
    backend->reserve({1, 1, 1, 1});
    double loss = 0;
    const auto add_loss = [&](int row, std::span<const float> logits) {
      lesson.rows[row].width = width;
      double mass = 0;
      for (const float logit : logits) mass += std::exp(logit);
      for (const auto [column, probability] : lesson.rows[row].targets)
        loss += probability * (std::log(mass) - logits[lesson.head_rows[column]]);
    };
    for (int root = 0; root < lesson.depths[0]; ++root) {
      std::vector<float> hidden(kWidth);
      for (int i = 0; i < kWidth; ++i)
        hidden[i] = 30 * (lesson.hidden[root][i] - ground.hidden_shift[i]) / ground.hidden_scale[i];
      std::vector<Token> context{-7};
      for (const int column : lesson.recalled[root])
        context.push_back(ground.head_tokens[lesson.head_rows[column]]);
      context.insert(context.end(), {lesson.tokens[lesson.rows.size() + root], lesson.tokens[root]});
      add_loss(root, network.read_root(hidden, context));
      for (int depth = 1, row = root; depth < 3 && root < lesson.depths[depth]; ++depth) {
        row += lesson.depths[depth - 1];
        network.read_child(depth + 8, depth - 1, 0);  // a sibling must change nothing
        add_loss(row, network.read_child(depth, depth - 1, lesson.tokens[row]));
      }
    }
    EXPECT_NEAR(student.study(lesson), loss, 2e-4 * loss);
  }
}

// The best three drafts are the known child and both of its own, which give 3 tokens a pass.
TEST_F(Drafting, AFitLearnsWhatTheStateAndTheTokensTellAndNoMore) {
  recipe.shape = {.rank = 64, .state = 96, .hidden = 128, .layers = 1, .head_tokens = kVocabulary};
  recipe.rows = {32, 16, 8};
  recipe.epochs = 4;
  Corpus corpus{{}, {write(150), write(150)}};
  for (int index = 0; index < 60; ++index) corpus.training.push_back(write(100));
  const BlockWeights weights = fit_drafter(corpus, model, recipe, 1, [](double) {});
  EXPECT_NEAR(weights.trials.back().tokens_per_pass, 2.9, 0.2);
  EXPECT_GT(weights.trials.front().tokens_per_pass, 2.4);
}

}  // namespace
}  // namespace turing::drafter
