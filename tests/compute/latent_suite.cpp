// The operations of latent.hpp and streams.hpp.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "compute/latent.hpp"
#include "compute/operation_suite.hpp"
#include "compute/rig.hpp"
#include "compute/streams.hpp"
#include "support/random_weights.hpp"

namespace turing {
namespace {

using Floats = std::vector<float>;
using Pieces = std::vector<RigPiece>;

constexpr int kEntryPages = Rig::kLimits.context / kPageTokens * Rig::kLimits.sequences;

int rows_in(const Pieces& pieces) {
  int rows = 0;
  for (const RigPiece& piece : pieces) rows += piece.count;
  return rows;
}

// A row's numbers depend only on its place. Coarse ones are multiples of a quarter, so that sums of their
// products are exact and often equal.
Rows rows_for(Rig& rig, const Pieces& pieces, int width, uint32_t seed, bool coarse = false) {
  Floats values = random_floats(static_cast<size_t>(rows_in(pieces)) * width, seed, 1);
  for (float& value : values) value = coarse ? std::round(4 * value) / 4 : value;
  return rig.rows(values, width);
}

struct Filled {
  // With the entries of the first 600 positions of sequence 0, and the first 40 of sequence 1.
  Filled(Rig& rig, int width, int span, bool coarse = false)
      : pages(rig->latent().allocate_pages({width, span, kEntryPages})) {
    const Pieces pieces{{1, 0, 40}, {0, 0, 600}};
    const Rows front = rows_for(rig, pieces, width - 3, span, coarse),
               back = rows_for(rig, pieces, 3, 99, coarse);
    rig.step(pieces, [&](const Batch& batch) { rig->latent().store(*pages, front, back, batch); });
  }

  std::unique_ptr<EntryPages> pages;
};

// Its rows lie on both sides of pages' and chunks' ends.
const Pieces kQueried{{0, 595, 2}, {1, 0, 8}, {0, 126, 3}};

struct AttendCase {
  int heads;
  int width;
  int value_width;
  int window = 0;
  int span = 0;    // of a second kind of entry
  int budget = 0;  // with which those are chosen; without them, runs of 5 of the first are
};

Floats attend(Rig& rig, const AttendCase& test, const Pieces& pieces) {
  const int count = rows_in(pieces), span = test.span > 0 ? test.span : 5;
  rig->latent().reserve_selection(Rig::kLimits.context);
  const Filled first(rig, test.width, 1), keys(rig, 12, span, true);
  std::optional<Filled> second;
  const Rows queries = rows_for(rig, pieces, test.heads * test.width, 2);
  const Rows output = rig.random_rows(count, test.heads * test.value_width, 3);
  const SelectArgs choosing{rig.random_rows(count, std::max(test.budget, 1), 4),
                            rows_for(rig, pieces, 24, 5, true), rows_for(rig, pieces, 2, 6, true),
                            *keys.pages};
  AttendEntriesArgs args{output, queries, {{first.pages.get(), {test.window}}}, 0.9F};
  if (test.span > 0) {
    args.sources[1].cache = second.emplace(rig, test.width, span).pages.get();
    args.sinks = rig.random_rows(1, test.heads, 7, 4).data;
  }
  if (test.budget > 0) args.sources[test.span > 0].sight = {0, choosing.chosen, test.span > 0 ? 1 : span};
  rig.step(pieces, [&](const Batch& batch) {
    if (test.budget > 0) rig->latent().select(choosing, batch);
    rig->latent().attend(args, batch);
  });
  return rig.read(output);
}

constexpr AttendCase kAttendCases[] = {{35, 21, 19},        {1, 270, 260},        {5, 24, 24, 70, 3},
                                       {5, 24, 24, 9, 128}, {3, 16, 16, 9, 4, 7}, {3, 16, 8, 0, 0, 30}};

TEST_P(Operations, AttendToEntries) {
  for (const AttendCase& test : kAttendCases) {
    SCOPED_TRACE(&test - kAttendCases);
    expect_as_reference(std::max(1e-4F, 2 * GetParam().float_tolerance),
                        [&](Rig& rig) { return attend(rig, test, kQueried); });
  }
}

// In a step this large a GPU cuts no row's entries, and finds their addresses in several turns.
TEST_P(Operations, AttendToEntriesFromManyRows) {
  expect_as_reference(std::max(1e-4F, 2 * GetParam().float_tolerance), [](Rig& rig) {
    return attend(rig, {2, 8, 8}, {{1, 0, 32}, {0, 599, 1}});
  });
}

// A lone row's segments go to different threads.
TEST_P(Operations, AttendToEntriesAloneAsInCompany) {
  for (const AttendCase& test : {kAttendCases[0], kAttendCases[2], kAttendCases[5]}) {
    const Floats together = run([&](Rig& rig) { return attend(rig, test, kQueried); });
    const Floats alone = run([&](Rig& rig) { return attend(rig, test, {{0, 595, 1}}); });
    EXPECT_EQ(std::memcmp(alone.data(), together.data(), alone.size() * sizeof(float)), 0) << test.heads;
  }
}

TEST_P(Operations, SelectEntriesAndOfEqualsTheEarlier) {
  for (const int heads : {1, 37}) {
    expect_as_reference(0, [&](Rig& rig) {
      const Pieces pieces{{0, 597, 3}, {1, 0, 33}};
      rig->latent().reserve_selection(Rig::kLimits.context);
      const Filled keys(rig, 11, 1, true);
      const SelectArgs args{rig.random_rows(rows_in(pieces), heads == 1 ? 400 : 29, 1),
                            rows_for(rig, pieces, heads * 11, 2, true), rows_for(rig, pieces, heads, 3, true),
                            *keys.pages};
      rig.step(pieces, [&](const Batch& batch) { rig->latent().select(args, batch); });
      return rig.read(args.chosen);
    });
  }
}

TEST_P(Operations, PoolChunks) {
  for (const auto& [span, overlaps] : {std::pair{4, true}, {3, true}, {128, false}, {1, false}}) {
    expect_as_reference(2e-5F, [span = span, overlaps = overlaps](Rig& rig) {
      const int width = 21, gates = overlaps ? 2 * width : width;
      const Filled members(rig, 2 * gates, 1);
      const PoolArgs args{rig.random_rows(rows_in(kQueried), width, 1), *members.pages,
                          rig.random_rows(span, gates, 2, 3).data, span, overlaps};
      rig.step(kQueried, [&](const Batch& batch) { rig->latent().pool(args, batch); });
      return rig.read(args.output);
    });
  }
}

TEST_P(Operations, CopyAPageOfEntries) {
  const auto attend_at = [](int sequence) {
    return run([=](Rig& rig) {
      const Filled entries(rig, 19, 4);
      rig->latent().copy_page(*entries.pages, Rig::page_of(1, 0), Rig::page_of(2, 0));
      const AttendEntriesArgs args{
          rig.random_rows(1, 19, 1), rig.random_rows(1, 19, 2), {{entries.pages.get()}}, 1};
      rig.step({{sequence, 31, 1}}, [&](const Batch& batch) { rig->latent().attend(args, batch); });
      return rig.read(args.output);
    });
  };
  EXPECT_EQ(attend_at(2), attend_at(1));
  EXPECT_NE(attend_at(0), attend_at(1));
}

TEST_P(Operations, TurnTheEndsOfHeads) {
  for (const bool is_usual : {true, false}) {
    expect_as_reference(1e-5F, [&](Rig& rig) {
      const Rows rows = rig.random_rows(rows_in(kQueried), 3 * 17, 1);
      const Turning turning{{rig.random_rows(1, 5, 2).data, 5, 1.2F}, is_usual, is_usual ? 0 : 3, !is_usual};
      rig.step(kQueried, [&](const Batch& batch) { rig->latent().turn(rows, 17, turning, batch); });
      return rig.read(rows);
    });
  }
}

// Each group must get what its rows of the whole matrix would.
TEST_P(Operations, MultiplyGroups) {
  for (const ElementInfo& element : kElementTypes) {
    SCOPED_TRACE(element.name);
    const bool is_float = element.block_size == 1;
    expect_as_reference(is_float ? 2 * GetParam().float_tolerance : 0.05F, [&](Rig& rig) {
      const int groups = 2, rows = element.block_size == 1 ? 96 : 32, columns = is_float ? 150 : 256,
                rest = 5;
      const int tokens = element.type == ElementType::kF32 ? 50 : 3;
      const Linear linear = rig.random_linear(element.type, groups * rows, columns, 1);
      const Rows input = rig.random_rows(tokens, groups * (columns + rest), 2);
      const Rows output = rig.random_rows(tokens, groups * (rows + rest), 3);
      rig.step({{0, 0, tokens}},
               [&](const Batch&) { rig->latent().multiply_groups(output, input, *linear.matrix, groups); });
      return rig.read(output);
    });
  }
}

TEST_P(Operations, MixStreams) {
  for (const auto& [count, rounds] : {std::pair{4, 20}, {3, 1}, {kMaxStreams, 2}}) {
    expect_as_reference(1e-5F, [count = count, rounds = rounds](Rig& rig) {
      const int rows = 3, width = 300;
      StreamMixing mixing{count, rig.rows({0.5F, 2, 3}, 3).data, nullptr, 0.01F, rounds};
      mixing.bias = rig.random_rows(1, mixing.logit_count(), 1).data;
      const Rows streams = rig.random_rows(rows, count * width, 2),
                 results = rig.random_rows(2 * rows, width, 3);
      const Rows first{results.data, rows, width}, second{results.row(rows), rows, width};
      const Rows logits = rig.random_rows(rows, mixing.logit_count(), 4);
      rig.step({{0, 0, rows}}, [&](const Batch&) {
        Streams& operations = rig->latent().streams();
        operations.spread(streams, first);
        operations.write(streams, second, logits, mixing);
        operations.read(first, streams, logits, mixing);
        operations.write(streams, first, logits, mixing);
        operations.read(second, streams, {}, {count});
      });
      Floats all = rig.read(streams);
      for (const float value : rig.read(results)) all.push_back(value);
      return all;
    });
  }
}

}  // namespace
}  // namespace turing
