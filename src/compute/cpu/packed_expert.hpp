#pragma once

#include <array>

#include "compute/cpu/packed_matrix.hpp"
#include "compute/experts.hpp"

namespace turing::cpu {

enum ExpertPart : uint8_t { kGate, kUp, kDown, kExpertParts };

// Where the panels of an expert's matrices lie.
using PackedExpert = std::array<const std::byte*, kExpertParts>;

inline const MatrixSource& source_of(const ExpertSources& sources, int part) {
  return part == kGate ? sources.gate : part == kUp ? sources.up : sources.down;
}

class PackedExperts final : public ExpertLayer {
 public:
  PackedExperts(ExpertParts parts, int number) : ExpertLayer(std::move(parts)), number(number) {
    const ExpertSources first = this->parts.sources(0);
    for (int part = 0; part < kExpertParts; ++part) {
      const MatrixSource& source = source_of(first, part);
      types[part] = source.type;
      offsets[part + 1] = offsets[part] + packed_bytes(source.type, source.rows, source.columns);
    }
  }

  // One matrix of an expert.
  PackedMatrix matrix(int part, const PackedExpert& expert) const {
    return part == kDown ? PackedMatrix(types[part], width(), parts.hidden, expert[part])
                         : PackedMatrix(types[part], parts.hidden, width(), expert[part]);
  }

  const int number;  // among the layers that have experts
  std::array<ElementType, kExpertParts> types{};
  std::array<size_t, kExpertParts + 1> offsets{};       // in a slot, and then the end
  std::vector<std::unique_ptr<PackedMatrix>> resident;  // [experts, parts]; empty with a cache
};

}  // namespace turing::cpu
