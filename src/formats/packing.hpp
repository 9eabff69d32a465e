#pragma once

#include <cstddef>
#include <string>

#include "formats/matrix_source.hpp"

// Between the rows of a file and the panels of panels.hpp, without loss either way.
namespace turing {

// Rows that are packed together. Zeros pad a matrix's last panel.
inline constexpr int kPanelRows = 32;

// What files call the type's panels, such as "Q4_K.panels1". A layout that changes gets a new name.
std::string layout_name(ElementType type);

size_t panel_bytes(ElementType type, int columns);

// Of all the panels, rounded up to a multiple of 64.
size_t packed_bytes(ElementType type, int rows, int columns);

// Writes every byte of `count` panels to `out`, which is aligned for floats.
void pack_panels(const MatrixSource& source, int first_panel, int count, std::byte* out);

// The rows that were packed, byte for byte. It borrows `packed`.
MatrixSource unpack_panels(ElementType type, int rows, int columns, const std::byte* packed);

}  // namespace turing
