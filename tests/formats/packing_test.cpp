#include "formats/packing.hpp"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <vector>

#include "formats/blocks.hpp"

namespace turing {
namespace {

using Bytes = std::vector<std::byte>;

// Any bytes, in two panels, the second of them short.
struct Sample {
  explicit Sample(ElementType type)
      : type(type), columns(is_quantised(type) ? 3 * info(type).block_size : 41) {
    std::mt19937 random(1);
    stored.resize(kRows * stored_bytes(type, columns));
    for (std::byte& byte : stored) byte = static_cast<std::byte>(random());
  }

  Bytes pack(std::byte filling) const {
    const size_t row_bytes = stored_bytes(type, columns);
    const MatrixSource source{type, kRows, columns, [&](int first, int count, std::byte* out) {
                                std::copy_n(stored.data() + first * row_bytes, count * row_bytes, out);
                              }};
    Bytes packed(2 * panel_bytes(type, columns), filling);
    pack_panels(source, 0, 1, packed.data());
    pack_panels(source, 1, 1, packed.data() + panel_bytes(type, columns));
    return packed;
  }

  static constexpr int kRows = 45;
  ElementType type;
  int columns;
  Bytes stored;
};

TEST(Packing, GivesBackEveryByte) {
  for (const ElementInfo& element : kElementTypes) {
    SCOPED_TRACE(element.name);
    with_block(element.type, [&]<class Block>() { EXPECT_EQ(sizeof(Block), element.block_bytes); });
    const Sample sample(element.type);
    const Bytes packed = sample.pack(std::byte{0});
    EXPECT_TRUE(packed == sample.pack(std::byte{0xff})) << "some bytes were not written";
    EXPECT_EQ(packed_bytes(element.type, Sample::kRows, sample.columns), packed.size());

    const MatrixSource source = unpack_panels(element.type, Sample::kRows, sample.columns, packed.data());
    Bytes restored(source.bytes(), std::byte{0xff});
    source.read(0, 7, restored.data());
    source.read(7, Sample::kRows - 7, restored.data() + 7 * source.row_bytes());
    EXPECT_TRUE(restored == sample.stored);
  }
}

// Files hold these bytes. If one of them changes, its layout needs a new name.
TEST(Packing, KeepsEachNamedLayout) {
  const std::map<std::string, uint32_t> kHashes = {
      {"BF16.panels1", 0x45685a17},   {"F16.panels1", 0x45685a17},    {"F32.panels1", 0x949953fa},
      {"F8_G64.panels1", 0xea88f2bf}, {"IQ4_NL.panels1", 0x8f77b8b8}, {"IQ4_XS.panels1", 0xbfe273af},
      {"MXFP4.panels1", 0x8c82f6f0},  {"Q2_K.panels1", 0x0735e509},   {"Q3_K.panels1", 0xd289ce2d},
      {"Q4_0.panels1", 0x8f77b8b8},   {"Q4_1.panels1", 0x1aa78022},   {"Q4_K.panels1", 0x86904dea},
      {"Q5_0.panels1", 0xd9cb3c34},   {"Q5_1.panels1", 0xeac37205},   {"Q5_K.panels1", 0x6f6cf532},
      {"Q6_K.panels1", 0x7e8830e2},   {"Q8_0.panels1", 0xc006672a},   {"U4_G128.panels1", 0xc8fa8d71},
      {"U4_G32.panels1", 0xa11fec52}, {"U8_G32.panels1", 0x53013a9c},
  };
  std::map<std::string, uint32_t> hashes;
  for (const ElementInfo& element : kElementTypes) {
    uint32_t& hash = hashes[layout_name(element.type)];
    for (const std::byte byte : Sample(element.type).pack(std::byte{0}))
      hash = hash * 16777619 + static_cast<uint32_t>(byte);
  }
  EXPECT_EQ(hashes, kHashes);
}

}  // namespace
}  // namespace turing
