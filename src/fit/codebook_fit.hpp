#pragma once

#include <span>

#include "engine/parcels/cold_code.hpp"

// Both take pairs of coordinates whose mean square is about 1, in no order, and rate the books on them.
namespace turing {

// Each starts as a disc of the hexagonal lattice, which Lloyd's algorithm then moves to the samples.
RatedBooks fit_hexagonal_books(std::span<const pairs::Point> samples);

// Each rounds the two coordinates apart, to evenly spaced levels with the best step. With an odd number of
// bits, the first coordinate has one more.
RatedBooks fit_scalar_books(std::span<const pairs::Point> samples);

}  // namespace turing
