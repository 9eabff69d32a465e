// The operations of compaction.hpp.
#include "compute/compaction_suite.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "compute/compaction.hpp"
#include "compute/operation_suite.hpp"
#include "support/random_weights.hpp"

namespace turing {
namespace {

using Floats = std::vector<float>;
using Pieces = std::vector<RigPiece>;
using Random = std::linear_congruential_engine<uint64_t, 6364136223846793005, 1, 0>;  // quick to seed

constexpr int kSequences = 2;
constexpr int32_t kNoPage = 1 << 24;      // far outside any pool
constexpr float kEightBitWeights = 0.1F;  // for the worst number; a usual one is off by under 0.01

enum class Numbers : uint8_t {
  kRandom,
  // Queries are zeros and values are 1 or -1, so no weight is rounded: one token too many or too few shows.
  kEven,
  kRepeated,  // every third page has the same keys
};

struct Layer {
  int heads;
  int group;
  int width;
  std::vector<uint8_t> bits;  // dealt out to the bands of all parts, round and round
  int chosen = 0;             // pages; 0 for no budget
  Numbers numbers = Numbers::kRandom;
  float cap = 0;
  bool has_sinks = false;
  bool has_windows = true;
  int context = 704;
};

const std::vector<uint8_t> kEveryWidth(std::begin(codes::kBits), std::end(codes::kBits));

// One layer's cache, whose pages all start with what no sequence may see. Numbers depend only on their place.
class Cache {
 public:
  Cache(Rig& rig, const Layer& layer) : rig_(rig), layer_(layer) {
    CompactShape shape{
        {layer.heads, layer.width, kSequences * pages_each()}, {}, layer.chosen > 0, layer.group};
    for (int i = 0; !layer.bits.empty() && i < 2 * layer.heads * shape.bands(); ++i)
      shape.bits.push_back(layer.bits[i % layer.bits.size()]);
    exact_ = rig->allocate_pages(shape.kv);
    compact_ = rig->compaction().allocate_pages(shape, layer.context);
    keys_ = rig.rows(Floats(kMostRows * key_width()), key_width());
    values_ = rig.rows(Floats(kMostRows * key_width()), key_width());
    queries_ = rig.rows(Floats(kMostRows * query_width()), query_width());
    output_ = rig.rows(Floats(kMostRows * query_width()), query_width());
    const int choices = layer.heads * layer.chosen;
    if (choices > 0) chosen_ = rig.rows(Floats(kMostRows * choices), choices);
    const int rest = layer.heads * (layer.width + layer.group);
    rest_ = rig.rows(Floats(kMostRows * rest), rest);
    if (layer.has_sinks) sinks_ = rig.random_rows(1, layer.heads * layer.group, 1, 6).data;
    rig->reserve({kMostRows, kSequences, 0, layer.context});
    spoil();
  }

  // Takes one step, after others that write whatever lies before it. Returns the output.
  Floats attend(const Pieces& pieces) {
    for (const RigPiece& piece : pieces) write_until(piece.sequence, piece.first_position);
    return rig_.read(first_rows(output_, step(pieces, true)));
  }

  // Of the last step's rows. Those that skip no page keep zeros.
  Floats chosen(int rows) const { return rig_.read(first_rows(chosen_, rows)); }

  // Sequence 1 goes on from the first positions of sequence 0.
  void fork(int length) {
    write_until(0, length);
    for (int index = 0; index * kPageTokens < length; ++index) {
      rig_->copy_page(*exact_, exact_page(0, index), exact_page(1, index));
      rig_->compaction().copy_page(*compact_, page(0, index), page(1, index));
    }
    written_[1] = length;
  }

 private:
  static constexpr int kMostRows = 256;

  static Rows first_rows(Rows rows, int count) { return {rows.data, count, rows.width}; }

  int key_width() const { return layer_.heads * layer_.width; }
  int query_width() const { return layer_.group * key_width(); }
  int pages_each() const { return layer_.context / kPageTokens; }
  bool has_windows() const { return layer_.has_windows && !layer_.bits.empty(); }
  int page(int sequence, int index) const { return (pages_each() - index) * kSequences - 1 - sequence; }
  int exact_page(int sequence, int index) const {
    return has_windows() ? sequence * pages_each() + index : page(sequence, index);
  }

  void write_until(int sequence, int end) {
    while (written_[sequence] < end)
      step({{sequence, written_[sequence], std::min(end - written_[sequence], kMostRows)}}, false);
  }

  void spoil() {
    is_spoiling_ = true;
    for (int sequence = 0; sequence < kSequences; ++sequence) {
      write_until(sequence, layer_.context);
      written_[sequence] = 0;
    }
    is_spoiling_ = false;
    // A GPU stores no NaN, so its codes get theirs directly.
    for (int index = 0; index < compact_->shape.kv.pages; ++index) {
      const std::span bytes = compact_->bytes_of(index);
      if (bytes.empty()) break;
      rig_->upload(reinterpret_cast<float*>(bytes.data()),
                   Floats(bytes.size() / sizeof(float), std::bit_cast<float>(~0U)));
    }
  }

  // Queries are whole in 8 bits, and all are whole in 16-bit floats.
  void append_numbers(Floats& keys, Floats& values, Floats& queries, int sequence, int position) const {
    constexpr float kGarbage[] = {std::numeric_limits<float>::quiet_NaN(), 6e4F, -1e30F};
    const auto seeded = [&](uint64_t place) {
      return Random((place * kSequences + sequence + 1) * 0x9e3779b97f4a7c15);
    };
    const auto level = [](Random& random) { return static_cast<float>((random() >> 32) % 255) - 127; };
    const int key_place = layer_.numbers == Numbers::kRepeated ? position % (3 * kPageTokens) : position;
    Random random = seeded(position), for_keys = seeded(layer_.context + key_place);
    const bool is_even = layer_.numbers == Numbers::kEven;
    const float size = position % 5 == 0 ? 1.0F / 64 : 1.0F / 128;  // tokens differ in their scales
    for (int i = 0; i < key_width(); ++i) {
      const float value = is_even ? std::copysign(1.0F, level(random) + 0.5F) : level(random) * size;
      keys.push_back(is_spoiling_ ? kGarbage[position % 3] : level(for_keys) * size);
      values.push_back(is_spoiling_ ? kGarbage[(position + i) % 3] : value);
    }
    for (int i = 0; i < query_width(); ++i)
      queries.push_back(is_even ? 0 : (i % codes::kBandWidth == 5 ? 127 : level(random)) / 128);
  }

  // Returns its number of rows. Steps of one shape do the same, so a GPU replays them at other positions.
  int step(const Pieces& pieces, bool attends) {
    std::vector<int32_t> positions, slots, pages, window_slots, window_pages, horizons;
    std::vector<SequenceRows> sequences;
    Floats keys, values, queries;
    for (const auto& [sequence, first, count, horizon, adapter] : pieces) {
      sequences.push_back({static_cast<int>(positions.size()), count, static_cast<int>(pages.size())});
      for (int index = 0; index * kPageTokens < first + count; ++index) {
        pages.push_back(page(sequence, index));
        const bool is_behind = index > 0 && (index + 1) * kPageTokens <= first + 1 - kExactTokens;
        if (has_windows()) window_pages.push_back(is_behind ? kNoPage : exact_page(sequence, index));
      }
      for (int at = first; at < first + count; ++at) {
        const int index = at / kPageTokens, offset = at % kPageTokens;
        positions.push_back(at);
        horizons.push_back(std::max(at, horizon));
        slots.push_back(page(sequence, index) * kPageTokens + offset);
        if (has_windows()) window_slots.push_back(exact_page(sequence, index) * kPageTokens + offset);
        append_numbers(keys, values, queries, sequence, at);
      }
      written_[sequence] = first + count;
    }
    rig_->upload(keys_.data, keys);
    rig_->upload(values_.data, values);
    rig_->upload(queries_.data, queries);
    Batch batch{positions, positions, slots, sequences, pages, {}, {}, window_slots, window_pages, horizons};
    batch.program = is_spoiling_ ? 2 : attends ? 1 : 0;
    rig_->step(batch, [&](const Batch& staged) { forward(staged, attends); });
    return batch.rows();
  }

  void forward(const Batch& batch, bool attends) {
    const auto own = [&](Rows rows) { return first_rows(rows, batch.rows()); };
    Compaction& compaction = rig_->compaction();
    Batch exact = batch;
    exact.slots = compact_->shape.exact_slots(batch);
    rig_->store(*exact_, own(keys_), own(values_), exact);
    if (!is_spoiling_ || compact_->bytes_of(0).empty()) compaction.close_pages(*compact_, *exact_, batch);
    if (!attends) return;
    const float scale = 1 / std::sqrt(static_cast<float>(layer_.width));
    const PageChoice choice{own(chosen_), own(rest_), layer_.heads};
    if (layer_.chosen > 0) compaction.choose({choice, own(queries_), *compact_, scale, layer_.cap}, batch);
    compaction.attend({own(output_), own(queries_), *exact_, scale, 0, layer_.cap, sinks_}, *compact_, choice,
                      batch);
  }

  Rig& rig_;
  Layer layer_;
  std::unique_ptr<KvPages> exact_;
  std::unique_ptr<CompactPages> compact_;
  Rows keys_, values_, queries_, output_, chosen_, rest_;
  const float* sinks_ = nullptr;
  int written_[kSequences]{};
  bool is_spoiling_ = false;
};

Floats attend_compactly(Rig& rig, const Layer& layer, const std::vector<Pieces>& steps) {
  Cache cache(rig, layer);
  Floats all;
  for (const Pieces& pieces : steps) std::ranges::copy(cache.attend(pieces), std::back_inserter(all));
  return all;
}

std::vector<Pieces> one_by_one(std::initializer_list<int> positions) {
  std::vector<Pieces> steps;
  for (const int position : positions) steps.push_back({{0, position, 1}});
  return steps;
}

// A prompt beside a lone row, and then a few rows of each sequence.
const std::vector<Pieces> kMixedSteps{{{0, 140, 35}, {1, 100, 1}}, {{1, 126, 3}, {0, 289, 1}}};

TEST_P(Operations, AttendToCodesOfEveryWidth) {
  // Over two heads, seven bands give keys and values each width.
  const Layer layers[] = {{1, 2, 112, kEveryWidth},  {2, 3, 64, kEveryWidth},
                          {1, 1, 48, {8}},           {3, 1, 16, {0, 4, 3, 0, 2}},
                          {1, 11, 32, {5, 6, 2, 8}}, {1, 1, 256, {8, 8, 8, 3, 0}}};
  for (Layer layer : layers) {
    SCOPED_TRACE(layer.width);
    layer.context = 320;
    expect_as_reference(kEightBitWeights,
                        [&](Rig& rig) { return attend_compactly(rig, layer, kMixedSteps); });
  }
}

TEST_P(Operations, AttendToCodesWithCapsAndSinks) {
  for (const int chosen : {0, 2}) {
    const Layer layer{2, 2, 32, {4, 8, 5}, chosen, Numbers::kRandom, 0.7F, true, chosen > 0, 320};
    expect_as_reference(kEightBitWeights,
                        [&](Rig& rig) { return attend_compactly(rig, layer, kMixedSteps); });
  }
}

TEST_P(Operations, AttendToChosenPages) {
  const Layer layers[] = {{2, 3, 16, {}, 2}, {1, 9, 80, {}, 1, Numbers::kRandom, 0.7F, true}};
  for (Layer layer : layers) {
    layer.context = 320;
    expect_as_reference(2 * GetParam().attention_tolerance,
                        [&](Rig& rig) { return attend_compactly(rig, layer, kMixedSteps); });
  }
}

// The last band of the values has no bits, so there a token counts only while it is exact.
TEST_P(Operations, AttendToEachTokenOnceAndExactlyAtTheEnds) {
  const std::vector<Pieces> schedules[] = {
      {{{0, 0, 70}, {1, 0, 33}}, {{0, 70, 130}}, {{0, 250, 45}, {1, 62, 4}}},
      one_by_one({0,   30,  31,  32,  33,  62,  63,  64,  65,  94,  95,  96,
                  159, 160, 191, 192, 255, 256, 286, 287, 288, 289, 543, 544}),
      // These rows see as far as a later one.
      {{{0, 20, 50, 69}}, {{0, 150, 20, 165}}, {{0, 200, 90, 280}, {1, 29, 4, 32}}}};
  for (const auto& [is_coded, chosen] : {std::pair{true, 0}, {true, 2}, {false, 2}}) {
    Layer layer{1, 2, 32, {}, chosen, Numbers::kEven};
    layer.context = 576;
    if (is_coded) layer.bits = {4, 3, 5, 0};
    for (const std::vector<Pieces>& steps : schedules) {
      SCOPED_TRACE(testing::Message() << is_coded << ' ' << chosen << ' ' << &steps - schedules);
      expect_as_reference(1e-3F, [&](Rig& rig) { return attend_compactly(rig, layer, steps); });
    }
  }
}

// Far enough for a GPU's splits to take a second span.
TEST_P(Operations, AttendToALongCompactContext) {
  for (const int chosen : {0, 130}) {
    Layer layer{1, 2, 16, {5, 4}, chosen};
    layer.context = 4480;
    expect_as_reference(kEightBitWeights, [&](Rig& rig) {
      return attend_compactly(rig, layer, one_by_one({4200, 4479}));
    });
  }
}

TEST_P(Operations, ChoosePagesAndOfEqualsTheEarlier) {
  const Layer layers[] = {{2, 1, 16, {}, 1}, {1, 19, 48, {}, 7}, {2, 3, 32, {2}, 4, Numbers::kRepeated}};
  for (const Layer& layer : layers) {
    expect_as_reference(0, [&](Rig& rig) {
      Cache cache(rig, layer);
      cache.attend({{0, 300, 36}, {1, 703, 1}});
      Floats all = cache.chosen(37);
      for (const int position : {351, 352, 660}) {
        cache.attend({{0, position, 1}});
        std::ranges::copy(cache.chosen(1), std::back_inserter(all));
      }
      return all;
    });
  }
}

// The rows cross the end of a page, and with a budget the first position that skips one.
TEST_P(Operations, AttendToCompactPagesAloneAsInCompany) {
  constexpr int kFirst = 307;
  const int count = std::min(GetParam().invariant_rows - 2, 50);
  const Layer layers[] = {{2, 3, 32, kEveryWidth}, {1, 5, 16, {3, 8}, 7}, {1, 2, 16, {}, 7}};
  for (Layer layer : layers) {
    layer.context = 384;
    const auto in_chunks = [&](int size, bool has_company) {
      return run([&](Rig& rig) {
        Cache cache(rig, layer);
        Floats all;
        for (int done = 0; done < count; done += size) {
          const RigPiece own{0, kFirst + done, std::min(size, count - done)};
          const Floats output = cache.attend(has_company ? Pieces{{1, 90 + done, 2}, own} : Pieces{own});
          all.insert(all.end(), output.end() - own.count * layer.heads * layer.group * layer.width,
                     output.end());
        }
        return all;
      });
    };
    const Floats alone = in_chunks(1, false);
    EXPECT_EQ(in_chunks(7, true), alone);
    EXPECT_EQ(in_chunks(count, true), alone);
  }
}

TEST_P(Operations, CopyCompactPages) {
  expect_as_reference(kEightBitWeights, [](Rig& rig) {
    Cache cache(rig, {2, 2, 32, kEveryWidth, 2, Numbers::kRandom, 0, false, true, 320});
    cache.fork(270);
    return cache.attend({{1, 300, 3}});
  });
}

TEST_P(Operations, ChangeBases) {
  for (const auto& [rows, width] : {std::pair{1, 64}, {37, 16}, {3, 80}, {2, 256}}) {
    const auto change = [width = width](Rig& rig, int count) {
      // Three heads to a matrix, one to each, and one matrix for all.
      std::vector<BasisChange> changes;
      for (const auto& [heads, matrices] : {std::pair{6, 2}, {2, 2}, {2, 1}}) {
        const auto seed = static_cast<uint32_t>(3 * changes.size());
        changes.push_back({rig.random_rows(count, heads * width, seed),
                           rig.random_rows(matrices * width, width, seed + 1).data,
                           rig.random_rows(matrices, width, seed + 2).data, matrices});
      }
      rig.step({{0, 0, count}}, [&](const Batch&) { rig->compaction().change_basis(changes, width); });
      Floats all;
      for (const BasisChange& own : changes) std::ranges::copy(rig.read(own.rows), std::back_inserter(all));
      return all;
    };
    expect_as_reference(1e-5F, [&, rows = rows](Rig& rig) { return change(rig, rows); });
    const Floats alone = run([&](Rig&rig) { return change(rig, 1); }),
                 together = run([&, rows = rows](Rig&rig) { return change(rig, rows); });
    EXPECT_TRUE(std::equal(alone.begin(), alone.begin() + 6 * width, together.begin()));
  }
}

}  // namespace

std::vector<float> attend_to_compact_pages(Rig& rig) {
  return attend_compactly(rig, {2, 3, 32, kEveryWidth, 12}, {{{0, 440, 60}}, {{0, 600, 1}}, {{1, 400, 2}}});
}

}  // namespace turing
