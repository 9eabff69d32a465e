#pragma once

#include "text/schema/shapes.hpp"

namespace turing::schema {

// Removes what no finite value can satisfy, so that a reply cannot start on it.
void prune(Shapes& shapes, Grammar& grammar);

}  // namespace turing::schema
